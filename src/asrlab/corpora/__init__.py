"""Corpus importers, one per file. A file's name is the value of the `corpus` param."""
