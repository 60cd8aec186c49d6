"""The few torch functions that ONNX lacks, or has for fixed sizes only, in terms that it has."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from asrlab.export.loops import trace_scan
from asrlab.nn.tracing import Tensors, scan


class Portable(TorchFunctionMode):
    """While this is entered, the functions below take the place of torch's own."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is scan:
            with self:  # torch leaves a mode while it asks it, and the step needs it again
                return trace_scan(*args)
        return _REPLACEMENTS.get(func, func)(*args, **kwargs or {})


def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    """Gathers the largest blocks that windows are made of, which is quicker than single values."""
    block, count = math.gcd(size, step), (x.shape[dim] - size) // step + 1
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    blocks = x.narrow(dim, 0, (count - 1) * step + size).reshape(*before, -1, block, *after)
    index = torch.arange(count).unsqueeze(1) * (step // block) + torch.arange(size // block)
    windows = blocks.index_select(dim, index.flatten()).reshape(*before, count, size, *after)
    return windows.movedim(dim + 1, -1) if after else windows


def _rfft(x: Tensor, n: int | None = None) -> Tensor:
    """Of (batch, frames, samples), as real and imaginary parts. ONNX's own DFT runs slowly.

    This is one Cooley-Tukey split into matrix products: sample `j * columns + c` goes to bin
    `r + rows * k` by a transform over j, and then for each r by one over c.
    """
    size, n = int(x.shape[-1]), n or int(x.shape[-1])
    rows = max(d for d in range(1, math.isqrt(n) + 1) if n % d == 0)
    columns = n // rows
    x = F.pad(x, (0, n - size)) if n > size else x
    # By starting from a traced size, the tables are computed by the runtime and not stored.
    r, c = torch.arange(rows).unsqueeze(1), torch.arange(x.shape[-1] // rows)
    first = torch.stack(_roots(r * torch.arange(rows), rows), dim=1).reshape(2 * rows, rows)
    cos, sin = _roots((r + rows * torch.arange(columns // 2 + 1)).unsqueeze(2) * c, n)
    second = torch.cat([cos, -sin, sin, cos], dim=2).reshape(rows, -1, 2 * columns)

    def transform(_: Tensors, clip: Tensors) -> tuple[Tensors, Tensor]:
        bins = second @ (first @ clip[0].t().reshape(rows, -1)).reshape(rows, 2 * columns, -1)
        bins = bins.reshape(rows, columns // 2 + 1, -1).transpose(0, 1).reshape(-1, x.shape[1])
        return (), bins[: n // 2 * 2 + 2].t()

    _, parts = trace_scan(transform, (), (x,), 0)  # clip by clip, which fits a processor's cache
    return parts.reshape(*x.shape[:2], n // 2 + 1, 2)


def _roots(powers: Tensor, n: int) -> tuple[Tensor, Tensor]:
    angles = (powers % n).float() * (-2 * math.pi / n)
    return angles.cos(), angles.sin()


def _layer_norm(x: Tensor, shape: Sequence[int], **options: Any) -> Tensor:
    if isinstance(shape[0], int):
        return F.layer_norm(x, shape, **options)
    centred = x - x.mean(dim=-1, keepdim=True)
    result: Tensor = centred / (centred.square().mean(dim=-1, keepdim=True) + options["eps"]).sqrt()
    return result


def _argsort(x: Tensor, dim: int, stable: bool) -> Tensor:
    """ONNX sorts stably, but not bytes."""
    return x.long().argsort(dim=dim)


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _split_once(x: Tensor, indices: Sequence[int], dim: int) -> tuple[Tensor, Tensor]:
    (index,), before = indices, (slice(None),) * dim
    return x[(*before, slice(index))], x[(*before, slice(index, None))]


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    Tensor.unfold: _unfold,
    Tensor.argsort: _argsort,
    Tensor.unflatten: _unflatten,
    Tensor.tensor_split: _split_once,
    F.layer_norm: _layer_norm,
    torch.fft.rfft: _rfft,
    torch.view_as_real: lambda parts: parts,
}
