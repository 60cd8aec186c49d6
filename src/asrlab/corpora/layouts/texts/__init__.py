"""Reading transcripts without their audio, as `score` does, and pairing those of two files."""
