"""Jasper, and with separable convolutions QuartzNet: stacked 1-D convolutions under CTC."""
