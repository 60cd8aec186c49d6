"""A toy family that trains on two augmented views of each clip."""
