"""The parts of the search `lexicon`. They need numba, so import them late."""
