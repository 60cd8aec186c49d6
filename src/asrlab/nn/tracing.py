"""Sizes and loops that stay variable when a model is exported to ONNX.

The exporter traces a model: it runs the model on one example and records each tensor operation.
Python's own `int`, `len`, `max`, `if` and `for` are not recorded, so a size that passed through
them would be fixed at its value in the example. During a trace each size of `x.shape` that can
vary is a 0-d tensor, and the functions here keep it one. Outside a trace they are plain Python.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

Tensors = tuple[Tensor, ...]
# The body of a loop: (state, this step's slice of each input) -> (next state, this step's output).
Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensor]]


class _ThreadState(threading.local):
    is_tracing = False


_THREAD = _ThreadState()


@contextmanager
def tracing() -> Iterator[None]:
    """Tell the model's code that an export records what this thread does in the block."""
    _THREAD.is_tracing = True
    try:
        yield
    finally:
        _THREAD.is_tracing = False


def is_tracing() -> bool:
    """Return whether an export is recording the operations."""
    return not torch.compiler.is_compiling() and _THREAD.is_tracing


def is_tracing_or_compiling() -> bool:
    """Return whether operations are being recorded, so that code must not branch on the data."""
    return torch.compiler.is_compiling() or _THREAD.is_tracing


def as_size(value: Tensor) -> int:
    """Return `int(value)` of a 0-d tensor. A trace gets the tensor, which serves as a size too."""
    if is_tracing():
        return cast(int, value)
    return int(value)


def at_least(size: int | Tensor, least: int) -> int:
    """Return `max(size, least)` in a way that a trace records."""
    if isinstance(size, Tensor):
        return as_size(size.clamp(min=least))
    return max(size, least)


def full_length(x: Tensor, device: torch.device | str, rows: int = 1) -> Tensor:
    """Return the time size of (batch, time, ...) as the (rows,) lengths of unpadded clips."""
    return torch.ones(rows, dtype=torch.long, device=device) * x.shape[1]


def pad_time(x: Tensor, least: int) -> Tensor:
    """Add zeros to the end of (batch, time, ...) until it is at least `least` steps long."""
    later_axes = (0, 0) * (x.ndim - 2)
    return F.pad(x, (*later_axes, 0, at_least(least - x.shape[1], 0)))


def loop_over(step: Step, state: Tensors, inputs: Tensors, dim: int) -> tuple[Tensors, Tensor]:
    """Call `step` on each slice of `inputs` along `dim`, passing `state` from call to call.

    Returns the last state, and the steps' outputs stacked along `dim`. No shape may change from
    one step to the next. An export turns the loop into one ONNX Scan node, of any length.
    """
    if has_torch_function(inputs):  # the exporter's TorchFunctionMode is active and takes over
        result: tuple[Tensors, Tensor] = handle_torch_function(
            loop_over, inputs, step, state, inputs, dim
        )
        return result
    outputs = []
    for slices in zip(*(x.unbind(dim) for x in inputs), strict=True):
        state, output = step(state, slices)
        outputs.append(output)
    return state, torch.stack(outputs, dim=dim)
