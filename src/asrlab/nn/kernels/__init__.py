"""Triton kernels for the sequence losses. They use no atomics, so their results repeat.

Only `guard` imports without Triton. The losses import the others once a tensor is on a GPU.
"""
