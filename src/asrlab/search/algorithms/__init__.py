"""The algorithms that searches are made of. Most of them need numba, so import them late."""
