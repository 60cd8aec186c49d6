"""Shallow fusion with a language model and hotwords. It needs numba, so import it late."""
