"""A toy family whose encoder and vocabulary come from a fetched checkpoint."""
