"""Sizes and loops that an export can follow.

While a model is traced, each entry of `x.shape` is a tensor. Python's `int`, `len`, `max`, `if` and
`for` would fix it at its value in the example, so layers use these in their place.
"""

from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

Tensors = tuple[Tensor, ...]
Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensor]]

_is_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]


def is_recorded() -> bool:
    """Whether a compiler or an export is following, which rules out paths chosen by the data."""
    return torch.compiler.is_compiling() or _is_tracing()


def as_size(value: Tensor) -> int:
    return cast(int, value) if _is_tracing() else int(value)


def at_least(size: int | Tensor, least: int) -> int:
    if isinstance(size, Tensor):
        return as_size(size.clamp(min=least))
    return max(size, least)


def full_length(x: Tensor, device: torch.device | str) -> Tensor:
    """(1,): the length of a (batch, time, ...) tensor's rows, with any padding."""
    return torch.ones(1, dtype=torch.long, device=device) * x.shape[1]


def pad_time(x: Tensor, least: int) -> Tensor:
    """(batch, time, ...) with zeros at the end, if it is shorter than `least`."""
    return F.pad(x, (0, 0) * (x.ndim - 2) + (0, at_least(least - x.shape[1], 0)))


def scan(step: Step, state: Tensors, inputs: Tensors, dim: int) -> tuple[Tensors, Tensor]:
    """Run `step(state, slices)` along `dim` of `inputs`. Gives the last state, and the outputs
    stacked along `dim`. No shape may change from one step to the next."""
    if has_torch_function(inputs):  # an export, which makes it one loop of any length
        result: tuple[Tensors, Tensor] = handle_torch_function(
            scan, inputs, step, state, inputs, dim
        )
        return result
    outputs = []
    for slices in zip(*(x.unbind(dim) for x in inputs), strict=True):
        state, output = step(state, slices)
        outputs.append(output)
    return state, torch.stack(outputs, dim=dim)
