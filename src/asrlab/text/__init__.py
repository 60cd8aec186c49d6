"""Text clean-up, vocabularies and pronunciations."""
