"""Replacements for the few torch functions that ONNX lacks, or has only for fixed sizes.

Each is written in operations that export well, and covers the ways in which our models call it.
During a trace, an entry of `x.shape` is a 0-d tensor, and `int` fixes it at the example's value.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from asrlab.export.loops import trace_loop
from asrlab.nn.tracing import Tensors, loop_over


class PortableOperators(TorchFunctionMode):
    """A context in which the functions of this module take the place of torch's own."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is loop_over:
            with self:  # torch suspends the mode during this method, but the loop's step needs it
                return trace_loop(*args)
        replacement = _REPLACEMENTS.get(func, func)
        return replacement(*args, **(kwargs or {}))


def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    """Replace `Tensor.unfold`: windows of `size` values, `step` apart along `dim`, on a last axis.

    It gathers the largest blocks that all windows are made of, which is quicker than single values.
    """
    block_size = math.gcd(size, step)
    window_count = (x.shape[dim] - size) // step + 1
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    covered = x.narrow(dim, 0, (window_count - 1) * step + size)
    blocks = covered.reshape(*before, -1, block_size, *after)
    first_blocks = torch.arange(window_count).unsqueeze(1) * (step // block_size)
    index = first_blocks + torch.arange(size // block_size)  # (windows, blocks in a window)
    windows = blocks.index_select(dim, index.flatten()).reshape(*before, window_count, size, *after)
    if after:
        return windows.movedim(dim + 1, -1)
    return windows


def _rfft(x: Tensor, n: int | None = None) -> Tensor:
    """Replace `torch.fft.rfft` on (batch, frames, samples), since ONNX's own DFT runs slowly.

    Returns (batch, frames, n // 2 + 1, 2): real and imaginary parts, as `view_as_real` gives them.
    This is one Cooley-Tukey split, n = rows * columns, into two matrix products. Sample
    `j * columns + c` reaches bin `r + rows * k` by a transform over j, and then one over c.
    """
    size = int(x.shape[-1])
    n = n or size
    if n > size:
        x = F.pad(x, (0, n - size))
    rows = max(divisor for divisor in range(1, math.isqrt(n) + 1) if n % divisor == 0)
    columns = n // rows
    bin_count = n // 2 + 1

    r = torch.arange(rows).unsqueeze(1)
    j = torch.arange(rows)
    k = torch.arange(columns // 2 + 1)
    # This size is traced, so the runtime computes the larger table and the graph does not store it.
    c = torch.arange(x.shape[-1] // rows)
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

    _, parts = trace_loop(transform_clip, (), (x,), 0)  # one clip fits a processor's cache
    return parts.reshape(*x.shape[:2], bin_count, 2)


def _roots_of_unity(powers: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """Return the real and imaginary parts of exp(-2 pi i * powers / n)."""
    angles = (powers % n).float() * (-2 * math.pi / n)
    return angles.cos(), angles.sin()


def _layer_norm(x: Tensor, shape: Sequence[int], **options: Any) -> Tensor:
    """Replace `F.layer_norm` where the last axis has a traced size, as a waveform's has."""
    if isinstance(shape[0], int):
        return F.layer_norm(x, shape, **options)
    centred = x - x.mean(dim=-1, keepdim=True)
    variance = centred.square().mean(dim=-1, keepdim=True)
    normalised: Tensor = centred / (variance + options["eps"]).sqrt()
    return normalised


def _argsort(x: Tensor, dim: int, stable: bool) -> Tensor:
    """Replace `Tensor.argsort`. ONNX always sorts stably, but cannot sort bytes."""
    return x.long().argsort(dim=dim)


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Replace `Tensor.unflatten`, keeping the sizes of the other axes variable."""
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _split_once(x: Tensor, indices: Sequence[int], dim: int) -> tuple[Tensor, Tensor]:
    """Replace `Tensor.tensor_split` at a single index."""
    (index,) = indices
    earlier_axes = (slice(None),) * dim
    return x[(*earlier_axes, slice(index))], x[(*earlier_axes, slice(index, None))]


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    Tensor.unfold: _unfold,
    Tensor.argsort: _argsort,
    Tensor.unflatten: _unflatten,
    Tensor.tensor_split: _split_once,
    F.layer_norm: _layer_norm,
    torch.fft.rfft: _rfft,
    torch.view_as_real: lambda parts: parts,  # `_rfft` gives real and imaginary parts already
}
