"""Searches over numpy arrays. Each entry of the param `decoders` is one file of this package."""
