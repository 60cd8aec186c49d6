"""Conformer-CTC: straight to text, or to phones and through a non-autoregressive translator."""
