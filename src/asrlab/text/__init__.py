"""Text normalisation, vocabularies and pronunciations."""
