"""The log-probabilities of a transducer's arcs, as two Triton kernels: forward, and the gradient.

The joint network's logits are the largest tensor of a step, and the lattice needs two entries of
each node's log-softmax. These kernels read the logits in their own precision, and keep no copy.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

_TILE = 2048  # logits that a program holds at once
_MOST_TILE_UNITS = 512


@triton.jit(do_not_specialize=["node_count", "blank"])
def log_prob_kernel(
    logits: tl.tensor,  # (node_count, UNITS)
    next_ids: tl.tensor,  # (node_count,)
    normalisers: tl.tensor,  # out: (node_count,) logarithms of the softmax's denominators
    log_probs: tl.tensor,  # out: (2, node_count), of the blank and of the next token
    node_count: int,
    blank: int,
    UNITS: tl.constexpr,
    TILE_NODES: tl.constexpr,
    TILE_UNITS: tl.constexpr,
) -> None:
    """Compute both arcs of `TILE_NODES` nodes, in one pass over their logits."""
    nodes = tl.program_id(0).to(tl.int64) * TILE_NODES + tl.arange(0, TILE_NODES)
    is_real = nodes < node_count
    rows = logits + nodes * UNITS
    largest = tl.full([TILE_NODES], -1e30, tl.float32)  # finite, since it is subtracted
    denominator = tl.full([TILE_NODES], 0.0, tl.float32)  # of the softmax of logits - largest
    for first_unit in range(0, UNITS, TILE_UNITS):
        units = first_unit + tl.arange(0, TILE_UNITS)[None, :]
        in_tile = is_real[:, None] & (units < UNITS)
        tile = tl.load(rows[:, None] + units, mask=in_tile).to(tl.float32)
        tile = tl.where(in_tile, tile, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(tile, 1))
        denominator *= tl.exp(largest - new_largest)
        denominator += tl.sum(tl.exp(tile - new_largest[:, None]), 1)
        largest = new_largest
    normaliser = largest + tl.log(tl.where(is_real, denominator, 1.0))

    ids = tl.load(next_ids + nodes, mask=is_real, other=0)
    blank_logit = tl.load(rows + blank, mask=is_real).to(tl.float32)
    token_logit = tl.load(rows + ids, mask=is_real).to(tl.float32)
    tl.store(normalisers + nodes, normaliser, mask=is_real)
    tl.store(log_probs + nodes, blank_logit - normaliser, mask=is_real)
    tl.store(log_probs + node_count + nodes, token_logit - normaliser, mask=is_real)


@triton.jit(do_not_specialize=["node_count", "blank"])
def gradient_kernel(
    logits: tl.tensor,
    next_ids: tl.tensor,
    normalisers: tl.tensor,
    arc_gradients: tl.tensor,  # like `log_probs`
    gradients: tl.tensor,  # out: like `logits`
    node_count: int,
    blank: int,
    UNITS: tl.constexpr,
    TILE_NODES: tl.constexpr,
    TILE_UNITS: tl.constexpr,
) -> None:
    """Compute the gradient of the logits of `TILE_NODES` nodes."""
    nodes = tl.program_id(0).to(tl.int64) * TILE_NODES + tl.arange(0, TILE_NODES)[:, None]
    is_real = nodes < node_count
    ids = tl.load(next_ids + nodes, mask=is_real)
    normaliser = tl.load(normalisers + nodes, mask=is_real)
    blank_gradient = tl.load(arc_gradients + nodes, mask=is_real)
    token_gradient = tl.load(arc_gradients + node_count + nodes, mask=is_real)
    for first_unit in range(0, UNITS, TILE_UNITS):
        units = first_unit + tl.arange(0, TILE_UNITS)[None, :]
        in_tile = is_real & (units < UNITS)
        offsets = nodes * UNITS + units
        tile = tl.load(logits + offsets, mask=in_tile).to(tl.float32)
        gradient = -(blank_gradient + token_gradient) * tl.exp(tile - normaliser)
        gradient += tl.where(units == blank, blank_gradient, 0.0)
        gradient += tl.where(units == ids, token_gradient, 0.0)
        tl.store(gradients + offsets, gradient, mask=in_tile)


def tile_sizes(units: int) -> dict[str, int]:
    """Return the kernels' constants for a vocabulary of `units`."""
    tile_units = min(triton.next_power_of_2(units), _MOST_TILE_UNITS)
    return {"UNITS": units, "TILE_NODES": _TILE // tile_units, "TILE_UNITS": tile_units}


def _launch(kernel: Any, logits: Tensor, *others: Tensor, blank: int) -> None:
    """Run one of the two kernels on all nodes of `logits`."""
    sizes = tile_sizes(logits.shape[-1])
    node_count = logits.shape[:-1].numel()
    programs = triton.cdiv(node_count, sizes["TILE_NODES"])
    with torch.cuda.device(logits.device):  # Triton launches on the current device
        kernel[(programs,)](logits, *others, node_count, blank, **sizes)


class _ArcLogProbs(torch.autograd.Function):
    """Launches the kernels. All tensors are contiguous."""

    @staticmethod
    def forward(context: Any, logits: Tensor, next_ids: Tensor, blank: int) -> Tensor:
        normalisers = logits.new_empty(next_ids.shape, dtype=torch.float32)
        log_probs = normalisers.new_empty(2, *next_ids.shape)
        _launch(log_prob_kernel, logits, next_ids, normalisers, log_probs, blank=blank)
        context.save_for_backward(logits, next_ids, normalisers)
        context.blank = blank
        return log_probs

    @staticmethod
    @once_differentiable
    def backward(context: Any, arc_gradients: Tensor) -> tuple[Tensor | None, ...]:
        logits, next_ids, normalisers = context.saved_tensors
        gradients = torch.empty_like(logits)
        others = (next_ids, normalisers, arc_gradients.contiguous(), gradients)
        _launch(gradient_kernel, logits, *others, blank=context.blank)
        return gradients, None, None


def arc_log_probs(logits: Tensor, next_ids: Tensor, blank: int) -> Tensor:
    """Return the log-softmax of `logits` (..., units) at the blank and at `next_ids` (...).

    The result is (2, ...), in float32.
    """
    log_probs: Tensor = _ArcLogProbs.apply(logits.contiguous(), next_ids.long().contiguous(), blank)
    return log_probs
