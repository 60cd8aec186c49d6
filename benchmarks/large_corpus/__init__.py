"""How time and memory grow with a corpus in shards, and how fast shards are loaded."""
