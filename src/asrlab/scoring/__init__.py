"""Error rates and the transcript files they are computed from."""
