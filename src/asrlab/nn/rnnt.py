"""The exact RNN-T loss in plain tensor operations, so it runs wherever torch does."""

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.nn.ctc import Tokens


def rnnt_loss(logits: Tensor, lengths: Tensor, targets: Tokens) -> Tensor:
    """(batch,) negative log-likelihoods from logits (batch, time, tokens + 1, units), blank 0."""
    emitted = F.pad(targets.ids, (0, 1))
    wanted = torch.stack([torch.zeros_like(emitted), emitted], dim=2).unsqueeze(1)
    arcs = logits.float().log_softmax(dim=3).gather(3, wanted.expand(-1, logits.shape[1], -1, -1))
    return -lattice_log_likelihood(arcs[..., 0], arcs[..., 1], lengths, targets.lengths)


def lattice_log_likelihood(blank: Tensor, emit: Tensor, frames: Tensor, tokens: Tensor) -> Tensor:
    """Sum over paths, given each node's two arcs as (batch, time, tokens + 1) log-probabilities.

    Along time, a row of the lattice is a running sum: with W[t] the blanks up to t,
    alpha[t, u] = W[t] + logcumsumexp(alpha[., u-1] + emit[., u-1] - W)[t]. So the loop is over
    tokens only. W is subtracted and added back, which needs float64 on long clips.
    """
    waits = F.pad(blank.double().cumsum(dim=1), (0, 0, 1, 0))
    before = waits[:, :-1]
    steps = (before + emit.double())[..., :-1] - before[..., 1:]
    rows = [torch.zeros_like(before[..., 0])]  # alpha - W
    for step in steps.unbind(dim=2):
        rows.append((rows[-1] + step).logcumsumexp(dim=1))
    clips = torch.arange(len(blank), device=blank.device)
    ends = torch.stack(rows, dim=2)[clips, frames - 1, tokens]
    return (ends + waits[clips, frames, tokens]).float()
