"""Triton kernels for the lattices of the sequence losses. No atomics, so their results repeat."""
