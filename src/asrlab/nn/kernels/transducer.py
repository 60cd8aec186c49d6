"""The forward-backward recursion over a transducer's lattice, as one Triton kernel.

The lattice has a node for each frame t and each number of tokens u emitted so far. A blank leads
to (t + 1, u) and a token to (t, u + 1), so the nodes of a diagonal t + u need only the diagonal
before it, and are computed side by side.

Scores add up in float64. Those of a pruned lattice can reach millions, and in float32 their
rounding errors would overflow the occupancies.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from asrlab.nn.kernels.logspace import launch_sizes, log_add, shift_up


@triton.jit(do_not_specialize=["max_frames", "max_nodes"])
def recursion_kernel(
    blank_scores: tl.tensor,  # (batch, max_frames, max_nodes): the blank that leaves each node
    token_scores: tl.tensor,  # the same shape: the token that leaves each node
    frame_counts: tl.tensor,  # (batch,)
    token_counts: tl.tensor,  # (batch,)
    scores: tl.tensor,  # out: (batch, 2, max_frames + 1, max_nodes) in float64, and -inf at first
    max_frames: int,
    max_nodes: int,
    BLOCK: tl.constexpr,
) -> None:
    """Compute alpha (direction 0) or beta (direction 1) for the nodes of one clip.

    Paths run from (0, 0) to (T, U), a node after the last frame that only a blank can enter. Beta
    is alpha on the lattice turned round, where an arc's score lies at the node that it enters.
    """
    clip = tl.program_id(0).to(tl.int64)
    direction = tl.program_id(1)
    is_backward = direction == 1
    # A count beyond the padding must not lead outside the tensors.
    frame_count = tl.minimum(tl.load(frame_counts + clip), max_frames)
    token_count = tl.minimum(tl.load(token_counts + clip), max_nodes - 1)
    clip_arcs = clip * max_frames * max_nodes
    clip_scores = scores + (2 * clip + direction) * (max_frames + 1) * max_nodes

    tokens_passed = tl.arange(0, BLOCK)  # counted from this direction's start, like the frames
    nodes = tl.where(is_backward, token_count - tokens_passed, tokens_passed)
    token_arc_nodes = tl.where(is_backward, nodes, nodes - 1)
    diagonal_scores = tl.full([BLOCK], -float("inf"), tl.float64)
    diagonal = 0
    while diagonal <= frame_count + token_count:
        frames_passed = diagonal - tokens_passed
        frames = tl.where(is_backward, frame_count - frames_passed, frames_passed)
        is_real = (tokens_passed <= token_count) & (frames >= 0) & (frames <= frame_count)

        blank_arc_frames = tl.where(is_backward, frames, frames - 1)
        blank_arcs = blank_scores + clip_arcs + blank_arc_frames * max_nodes + nodes
        blank = tl.load(blank_arcs, is_real & (frames_passed > 0), other=-float("inf"))
        has_token_arc = is_real & (tokens_passed > 0) & (frames < frame_count)
        token_arcs = token_scores + clip_arcs + frames * max_nodes + token_arc_nodes
        token = tl.load(token_arcs, has_token_arc, other=-float("inf"))

        by_blank = diagonal_scores + blank
        by_token = shift_up(diagonal_scores, tokens_passed, 1) + token
        is_start = (tokens_passed == 0) & (diagonal == 0)
        diagonal_scores = tl.where(is_start, 0.0, log_add(by_blank, by_token))
        # No arc leaves the nodes after the last frame, so their alpha stays -inf.
        is_stored = is_real & (is_backward | (frames < frame_count))
        tl.store(clip_scores + frames * max_nodes + nodes, diagonal_scores, mask=is_stored)
        diagonal += 1


def forward_backward(
    blank_scores: Tensor, token_scores: Tensor, frame_counts: Tensor, token_counts: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the (batch,) log-likelihoods, and the occupancies of the blank and the token arcs.

    Scores and occupancies are (batch, frames, tokens + 1). Arcs in the padding have no occupancy.
    """
    batch, max_frames, max_nodes = blank_scores.shape
    blank_scores = blank_scores.float().contiguous()
    token_scores = token_scores.float().contiguous()
    shape = (batch, 2, max_frames + 1, max_nodes)
    scores = blank_scores.new_full(shape, -torch.inf, dtype=torch.float64)
    with torch.cuda.device(scores.device):  # Triton launches on the current device
        recursion_kernel[batch, 2](
            blank_scores,
            token_scores,
            frame_counts.long().contiguous(),
            token_counts.long().contiguous(),
            scores,
            max_frames,
            max_nodes,
            **launch_sizes(max_nodes),
        )
    alpha, beta = scores.unbind(1)
    totals = beta[:, :1, :1]
    finite_totals = totals.masked_fill(totals.isneginf(), 0.0)  # a clip may have no path
    before = alpha[:, :-1] - finite_totals
    after_blank = beta[:, 1:]
    after_token = F.pad(beta[:, :-1, 1:], (0, 1), value=-torch.inf)
    blank_occupancy = (before + blank_scores + after_blank).float().exp()
    token_occupancy = (before + token_scores + after_token).float().exp()
    return totals.flatten().float(), blank_occupancy, token_occupancy
