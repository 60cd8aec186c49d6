"""The ways in which people keep audio and transcripts, each read into utterances."""
