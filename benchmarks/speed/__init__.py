"""`make bench`: each hot path beside a peer, in the same process and on the same threads."""
