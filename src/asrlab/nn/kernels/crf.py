"""The denominator of CTC-CRF as two Triton kernels: the forward and the backward recursion.

`nn/crf_graph.py` explains histories, contexts and states. A program runs one clip. Scores are
float32 probabilities, rescaled at each frame, and no state is dropped. A frame's states may be more
than a block of threads holds, so they pass to the next frame through memory, behind a barrier.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from asrlab.nn.crf_graph import DenominatorGraph
from asrlab.nn.masks import valid_mask

_LARGEST_BLOCK = 2048  # histories at a time
_WARP_THREADS = 32
_MOST_WARPS = 16
_CAP = tl.constexpr(1e30)  # on a backward score; the forward one would be below its inverse
# Triton would otherwise compile anew whenever one of these is 1, or a multiple of 16.
_SIZES = ["max_frames", "units", "contexts", "blank"]


@triton.jit(do_not_specialize=_SIZES)
def forward_kernel(
    probs: tl.tensor,  # (batch, max_frames, units)
    frame_counts: tl.tensor,  # (batch,)
    arcs: tl.tensor,  # (histories, units)
    repeats: tl.tensor,  # (histories,)
    ends: tl.tensor,  # (histories,)
    states: tl.tensor,  # (batch, 2, 2, histories): tokens and blanks, for even and odd times
    alphas: tl.tensor,  # out: (batch, max_frames, histories), of the token states
    scales: tl.tensor,  # out: (batch, max_frames + 1), and 1 at first
    max_frames: int,
    units: int,
    contexts: int,
    blank: int,
    BLOCK: tl.constexpr,
) -> None:
    """Run the forward recursion from the scores that `states` has for time 0.

    A frame's scores are stored as they are, with their sum in `scales`, and the next frame divides
    by that. The entry after the last frame's is the rescaled score of all paths with their ends.
    """
    clip = tl.program_id(0).to(tl.int64)
    frame_count = tl.minimum(tl.load(frame_counts + clip), max_frames)
    histories = contexts * units
    factor = tl.full((), 1.0, tl.float32)
    ending = tl.full((), 1.0, tl.float32)
    frame = 0
    while frame < frame_count:
        old = states + (2 * clip + frame % 2) * 2 * histories
        new = states + (2 * clip + 1 - frame % 2) * 2 * histories
        emitted = probs + (clip * max_frames + frame) * units
        sums = tl.zeros((BLOCK,), tl.float32)
        ending_sums = tl.zeros((BLOCK,), tl.float32)
        first = 0
        while first < histories:
            history = first + tl.arange(0, BLOCK)
            is_real = history < histories
            entering = _entering(old, arcs, repeats, history, is_real, units, contexts)
            token = tl.load(old + history, is_real, other=0.0)
            either = token + tl.load(old + histories + history, is_real, other=0.0)
            new_token = (token + entering) * factor * tl.load(emitted + history % units)
            new_blank = either * factor * tl.load(emitted + blank)
            tl.store(new + history, new_token, is_real)
            tl.store(new + histories + history, new_blank, is_real)
            tl.store(alphas + (clip * max_frames + frame) * histories + history, new_token, is_real)
            sums += new_token + new_blank
            ending_sums += (new_token + new_blank) * tl.load(ends + history, is_real, other=0.0)
            first += BLOCK
        scale = tl.sum(sums, 0)
        tl.store(scales + clip * (max_frames + 1) + frame, scale)
        factor = 1.0 / scale
        ending = tl.sum(ending_sums, 0) * factor
        tl.debug_barrier()
        frame += 1
    tl.store(scales + clip * (max_frames + 1) + frame_count, ending)


@triton.jit
def _entering(
    old: tl.tensor,
    arcs: tl.tensor,
    repeats: tl.tensor,
    history: tl.tensor,
    is_real: tl.tensor,
    units: int,
    contexts: int,
) -> tl.tensor:
    """Return the score of the paths that arcs bring from the `old` states to each `history`."""
    histories = contexts * units
    context = history // units
    unit = history % units
    total = tl.zeros(history.shape, tl.float32)
    oldest = 0
    while oldest < units:
        source = oldest * contexts + context
        token = tl.load(old + source, is_real, other=0.0)
        blank = tl.load(old + histories + source, is_real, other=0.0)
        arc = tl.load(arcs + oldest * histories + history, is_real, other=0.0)
        repeat = tl.load(repeats + source, is_real & (source % units == unit), other=0.0)
        total += (token + blank) * arc + blank * repeat
        oldest += 1
    return total


@triton.jit(do_not_specialize=_SIZES)
def backward_kernel(
    probs: tl.tensor,
    frame_counts: tl.tensor,
    reversed_arcs: tl.tensor,  # (units, histories)
    repeats: tl.tensor,
    ends: tl.tensor,
    states: tl.tensor,  # scratch space, of the forward kernel's shape
    alphas: tl.tensor,  # in: the forward kernel's; out: each token state's share of all paths
    scales: tl.tensor,
    max_frames: int,
    units: int,
    contexts: int,
    blank: int,
    BLOCK: tl.constexpr,
) -> None:
    """Run the backward recursion, with the forward one's scales.

    `states` holds the score of the rest of the clip, with the frame at which a path comes there.
    """
    clip = tl.program_id(0).to(tl.int64)
    frame_count = tl.minimum(tl.load(frame_counts + clip), max_frames)
    histories = contexts * units
    final = tl.load(scales + clip * (max_frames + 1) + frame_count)
    frame = frame_count - 1
    while frame >= 0:
        later = states + (2 * clip + frame % 2) * 2 * histories
        new = states + (2 * clip + 1 - frame % 2) * 2 * histories
        emitted = probs + (clip * max_frames + frame) * units
        shares = alphas + (clip * max_frames + frame) * histories
        factor = 1.0 / tl.load(scales + clip * (max_frames + 1) + frame)
        first = 0
        while first < histories:
            history = first + tl.arange(0, BLOCK)
            is_real = history < histories
            if frame == frame_count - 1:
                token_beta = tl.load(ends + history, is_real, other=0.0) / final
                blank_beta = token_beta
            else:
                token_beta, blank_beta = _betas(
                    later, reversed_arcs, repeats, history, is_real, units, contexts
                )
            alpha = tl.load(shares + history, is_real, other=0.0) * factor
            tl.store(shares + history, alpha * token_beta, is_real)
            token_prob = tl.load(emitted + history % units) * factor
            blank_prob = tl.load(emitted + blank) * factor
            # A state that no path reaches must not overflow, for 0 times infinity is NaN.
            tl.store(new + history, tl.where(alpha > 0, token_beta * token_prob, 0.0), is_real)
            tl.store(new + histories + history, tl.minimum(blank_beta * blank_prob, _CAP), is_real)
            first += BLOCK
        tl.debug_barrier()
        frame -= 1


@triton.jit
def _betas(
    later: tl.tensor,
    reversed_arcs: tl.tensor,
    repeats: tl.tensor,
    history: tl.tensor,
    is_real: tl.tensor,
    units: int,
    contexts: int,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the score of the later frames for the token and the blank state of each `history`."""
    histories = contexts * units
    row = later + history % contexts * units
    leaving = tl.load(later + histories + history, is_real, other=0.0)
    unit = 0
    while unit < units:
        arc = tl.load(reversed_arcs + unit * histories + history, is_real, other=0.0)
        leaving += arc * tl.load(row + unit)
        unit += 1
    staying = tl.load(later + history, is_real, other=0.0)
    repeating = tl.load(repeats + history, is_real, other=0.0) * tl.load(row + history % units)
    return leaving + staying, leaving + repeating


def launch_sizes(histories: int) -> dict[str, int]:
    """Return the `BLOCK` and `num_warps` of both kernels."""
    block = min(_LARGEST_BLOCK, max(_WARP_THREADS, triton.next_power_of_2(histories)))
    return {"BLOCK": block, "num_warps": min(_MOST_WARPS, block // _WARP_THREADS)}


def forward_backward(
    graph: DenominatorGraph, probs: Tensor, frame_counts: Tensor, needs_gradient: bool
) -> tuple[Tensor, Tensor]:
    """Return the log denominators (batch,) of `probs` (batch, frames, units), and the occupancies.

    Each clip has at least one frame. Without `needs_gradient`, the occupancies are zero.
    """
    batch, max_frames, units = probs.shape
    histories = len(graph.ends)
    contexts = histories // units
    frame_counts = frame_counts.long().contiguous()
    states = probs.new_zeros(batch, 2, 2, histories)
    states[:, 0, 1, graph.start].fill_(1)
    alphas = probs.new_zeros(batch, max_frames, contexts, units)
    scales = probs.new_ones(batch, max_frames + 1)
    shared = (graph.repeats, graph.ends, states, alphas, scales)
    sizes = (max_frames, units, contexts, graph.blank_id)
    launch = launch_sizes(histories)
    with torch.cuda.device(probs.device):  # Triton launches on the current device
        forward_kernel[(batch,)](probs, frame_counts, graph.arcs, *shared, *sizes, **launch)
        totals = scales.log().sum(dim=1)
        if not needs_gradient:
            return totals, torch.zeros_like(probs)
        arcs = graph.reversed_arcs
        backward_kernel[(batch,)](probs, frame_counts, arcs, *shared, *sizes, **launch)
    occupancy = alphas.sum(dim=2)
    is_real = valid_mask(frame_counts, max_frames)
    occupancy[:, :, graph.blank_id] = is_real.float() - occupancy.sum(dim=2)
    return totals, occupancy
