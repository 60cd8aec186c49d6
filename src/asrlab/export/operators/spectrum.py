"""The Fourier transform as two matrix products, since ONNX's own DFT runs slowly."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.export.tensors import TracedTensors
from asrlab.nn.tracing import Tensors, loop_over


def rfft(tensors: TracedTensors, x: Tensor, n: int | None = None) -> Tensor:
    """Stand in for `torch.fft.rfft` on (batch, frames, samples).

    Returns (batch, frames, n // 2 + 1, 2): real and imaginary parts, as `view_as_real` gives them.
    This is one Cooley-Tukey split, n = rows * columns. Sample `j * columns + c` reaches bin
    `r + rows * k` by a transform over j, and then one over c.
    """
    size = int(x.shape[-1])
    n = n or size
    x = F.pad(x, (0, n - size))
    rows = max(divisor for divisor in range(1, math.isqrt(n) + 1) if n % divisor == 0)
    columns = n // rows
    bin_count = n // 2 + 1

    r = torch.arange(rows).unsqueeze(1)
    j = torch.arange(rows)
    k = torch.arange(columns // 2 + 1)
    c = torch.arange(columns)
    # With `c` traced, the runtime computes the larger table on loading, and no graph stores it.
    tensors.bind(c, tensors.value(c))
    over_j = torch.stack(_roots_of_unity(r * j, rows), dim=1).reshape(2 * rows, rows)
    cos, sin = _roots_of_unity((r + rows * k).unsqueeze(2) * c, n)
    # A complex product as a real matrix, with one such matrix for each r.
    over_c = torch.cat([cos, -sin, sin, cos], dim=2).reshape(rows, -1, 2 * columns)

    def transform_clip(_: Tensors, clip: Tensors) -> tuple[Tensors, Tensor]:
        """Take one clip's (frames, n) samples to (frames, 2 * bins). The loop has no state."""
        halfway = over_j @ clip[0].t().reshape(rows, -1)
        bins = over_c @ halfway.reshape(rows, 2 * columns, -1)
        in_order = bins.reshape(rows, columns // 2 + 1, -1).transpose(0, 1).reshape(-1, x.shape[1])
        return (), in_order[: 2 * bin_count].t()

    _, parts = loop_over(transform_clip, (), (x,), 0)  # one clip fits a processor's cache
    return parts.reshape(*x.shape[:2], bin_count, 2)


def _roots_of_unity(powers: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """Return the real and imaginary parts of exp(-2 pi i * powers / n)."""
    angles = (powers % n).float() * (-2 * math.pi / n)
    return angles.cos(), angles.sin()
