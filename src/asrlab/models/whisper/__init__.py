"""Whisper, from `transformers`: an encoder of 30 s windows, and a decoder of text and times."""
