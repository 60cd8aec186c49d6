"""The few torch functions that ONNX lacks, or has for fixed sizes only, in terms that it has."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from asrlab.core.sizes import scan
from asrlab.inference.export.loops import trace_scan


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
    """As real and imaginary parts on a last axis, by a product, which beats ONNX's DFT."""
    size, n = int(x.shape[-1]), n or int(x.shape[-1])
    # By starting from a traced size, the table is computed by the runtime and not stored.
    turns = torch.arange(x.shape[-1]).unsqueeze(1) * torch.arange(n // 2 + 1) % n
    angles = turns.float() * (-2 * math.pi / n)
    table = torch.stack([angles.cos(), angles.sin()], dim=2).reshape(size, -1)
    return (x @ table).reshape(*x.shape[:-1], n // 2 + 1, 2)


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
