"""The forward-backward algorithm on a transducer's lattice.

The lattice has a node (t, u) for each frame t and each number u of tokens emitted so far. Two arcs
leave a node: the blank, to (t + 1, u), and the next token, to (t, u + 1). A path starts at (0, 0),
and ends with the blank of the last frame, after all tokens. A row is all nodes with the same u.

On a GPU it is a Triton kernel. The plain form in this file takes a few operations for each row.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.nn.kernels.guard import KernelGuard
from asrlab.nn.masks import valid_mask


class Arcs(NamedTuple):
    """A value for each of the two arcs that leave each node, as (batch, time, tokens + 1)."""

    blank: Tensor
    token: Tensor


def lattice_loss(
    log_probs: Arcs, frame_counts: Tensor, token_counts: Tensor
) -> tuple[Tensor, Arcs]:
    """Return each clip's negative log-likelihood over all paths, (batch,), and the arcs' occupancy.

    An arc's occupancy is the posterior probability that a path takes it. The counts are (batch,).
    A clip with tokens but no frames has no path: its loss is infinite, and its gradient zero.
    """
    forward_backward = _plain_forward_backward
    if _GUARD.allows(log_probs.blank.device, log_probs.blank.shape[2] - 1):
        forward_backward = _kernel_forward_backward
    with torch.no_grad():
        log_likelihood, occupancy = forward_backward(log_probs, frame_counts, token_counts)
    # The gradient of the log-likelihood by an arc's log-probability is that arc's occupancy. The
    # surrogate has the same gradient, so autograd need not follow the recursion.
    weighted = occupancy.blank * log_probs.blank + occupancy.token * log_probs.token
    surrogate = weighted.sum(dim=(1, 2))
    zero_with_gradient = surrogate.detach() - surrogate
    return zero_with_gradient - log_likelihood, occupancy


def _kernel_forward_backward(
    log_probs: Arcs, frame_counts: Tensor, token_counts: Tensor
) -> tuple[Tensor, Arcs]:
    """Return what `_plain_forward_backward` does, by the Triton kernel."""
    from asrlab.nn.kernels.transducer import forward_backward

    log_likelihood, blank, token = forward_backward(*log_probs, frame_counts, token_counts)
    return log_likelihood, Arcs(blank, token)


def _example(device: torch.device) -> tuple[list[Tensor], list[Tensor]]:
    """Return a batch's log-likelihoods and occupancies by the kernel on `device`, and plainly.

    The first text has more rows than one warp has threads. The second is empty.
    """
    generator = torch.Generator().manual_seed(0)
    log_probs = -torch.rand(2, 2, 3, 35, generator=generator)
    counts = torch.tensor([[3, 2], [34, 0]])
    plain_total, plain_occupancy = _plain_forward_backward(Arcs(*log_probs), *counts)
    total, occupancy = _kernel_forward_backward(Arcs(*log_probs.to(device)), *counts.to(device))
    return [total, *occupancy], [plain_total, *plain_occupancy]


_GUARD = KernelGuard("transducer lattice", _example)


def _plain_forward_backward(
    log_probs: Arcs, frame_counts: Tensor, token_counts: Tensor
) -> tuple[Tensor, Arcs]:
    """Return each clip's log-likelihood, (batch,), and the occupancy of each arc.

    Within a row a path takes only blanks. Let W[u, t] be the sum of row u's blank log-probabilities
    before frame t. Then the forward variable alpha - W is a `logcumsumexp` along time of what
    enters the row, and the backward variable beta + W likewise from the other end, so the loops are
    over rows only. W grows large and cancels out, which is why this works in float64.

    Tensors in here are (rows, batch, time).
    """
    batch, frames, rows = log_probs.blank.shape
    device = log_probs.blank.device
    blank_sums = log_probs.blank.permute(2, 0, 1).double().cumsum(dim=2)
    blank_sums = F.pad(blank_sums, (1, 0))  # W, with one more frame for the sum of a whole row
    row_numbers = torch.arange(rows, device=device).view(-1, 1, 1)
    last_rows = token_counts.unsqueeze(1)
    is_real_frame = valid_mask(frame_counts, frames)

    # Taking the token at (t, u) adds W[u, t] + token[u, t] - W[u + 1, t] to alpha - W.
    leaving = blank_sums[..., :-1] + log_probs.token.permute(2, 0, 1)
    transitions = leaving[:-1] - blank_sums[1:, :, :-1]
    is_padding = ~is_real_frame | (row_numbers[:-1] >= last_rows)
    transitions = transitions.masked_fill(is_padding, -torch.inf)

    # In a clip's last row only blanks remain, so beta + W is the sum of all that row's blanks.
    last_row_sums = blank_sums[token_counts, torch.arange(batch, device=device), frame_counts]
    in_last_row = is_real_frame & (row_numbers == last_rows)
    exits = torch.where(in_last_row, last_row_sums.unsqueeze(1), -torch.inf)

    alpha = _forward_variables(transitions)  # alpha - W
    beta = _backward_variables(transitions, exits)  # beta + W
    log_likelihood = beta[0, :, 0]  # at node (0, 0), where W is 0
    has_no_frames = frame_counts == 0
    normaliser = log_likelihood.masked_fill(has_no_frames, 0.0).unsqueeze(1)
    node_occupancy = (alpha + beta - normaliser).exp()
    token_occupancy = (alpha[:-1] + transitions + beta[1:] - normaliser).exp()
    token_occupancy = F.pad(token_occupancy, (0, 0, 0, 0, 0, 1))  # no token leaves the top row
    blank_occupancy = node_occupancy - token_occupancy
    occupancy = Arcs(
        blank_occupancy.permute(1, 2, 0).float(), token_occupancy.permute(1, 2, 0).float()
    )
    is_empty = has_no_frames & (token_counts == 0)  # its one path has no arcs
    return log_likelihood.masked_fill(is_empty, 0.0).float(), occupancy


def _forward_variables(transitions: Tensor) -> Tensor:
    """Return the log-sum over the paths from the start to each node, (rows, batch, time).

    `transitions` (rows - 1, batch, time) are the log-weights of moving up a row. Moving along a row
    has weight 1.
    """
    alpha = transitions.new_zeros(len(transitions) + 1, *transitions.shape[1:])
    for row, transition in enumerate(transitions):
        torch.logcumsumexp(alpha[row] + transition, dim=1, out=alpha[row + 1])
    return alpha


def _backward_variables(transitions: Tensor, exits: Tensor) -> Tensor:
    """Return the log-sum over the paths from each node to the end, (rows, batch, time).

    `transitions` are as in `_forward_variables`. `exits` has the result for each clip's last row,
    and -inf in its other rows.
    """
    beta = exits.flip(2)  # with time reversed, a cumulative sum starts at the end
    transitions = transitions.flip(2)
    for row in reversed(range(len(transitions))):
        through_next_row = (beta[row + 1] + transitions[row]).logcumsumexp(dim=1)
        # A row is either a clip's last or leads to the next, so one of these two is -inf.
        torch.maximum(beta[row], through_next_row, out=beta[row])
    return beta.flip(2)
