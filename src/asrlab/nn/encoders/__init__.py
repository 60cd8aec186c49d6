"""Acoustic encoders, one to a folder. The folder's name is a value of `encoder.kind`."""
