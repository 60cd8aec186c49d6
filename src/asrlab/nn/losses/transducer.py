"""The RNN-T loss, exact and pruned, in plain tensor operations, so it runs wherever torch does.

A lattice has a node for each frame t and each number of tokens u given so far. Two arcs leave a
node: the blank, to the next frame, and the next token. Both are (batch, time, tokens + 1).
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.nn.losses.ctc import Tokens

_CLOSED = -1e4  # an arc that pruning removed; finite, because blanks are summed along time


def rnnt_loss(logits: Tensor, lengths: Tensor, targets: Tokens) -> Tensor:
    """(batch,) negative log-likelihoods from logits (batch, time, tokens + 1, units), blank 0."""
    wanted = F.pad(targets.ids, (0, 1)).unsqueeze(1).expand(logits.shape[:3])
    return lattice_loss(*_arcs(logits, wanted), lengths, targets.lengths)[0]


def pruned_rnnt_loss(
    join: Callable[[Tensor, Tensor], Tensor],
    inputs: tuple[Tensor, Tensor],
    simple_logits: tuple[Tensor, Tensor],
    lengths: Tensor,
    targets: Tokens,
    band: int,
) -> tuple[Tensor, Tensor]:
    """The loss of `join` within a band of nodes, and that of the simple joint that finds the band.

    `inputs` are frames (batch, time, width) and predictions (batch, tokens + 1, width). The simple
    joint adds their `simple_logits` (Kuang et al., 2022). A text that the band cannot cover, with
    over `band - 1` tokens a frame, counts as zero.
    """
    (frames, predictions), wanted = inputs, F.pad(targets.ids, (0, 1))
    arcs = _additive_arcs(*simple_logits, wanted)
    simple, blank_use, emit_use = lattice_loss(*arcs, lengths, targets.lengths)
    band = min(band, wanted.shape[1])
    starts = _band_starts(blank_use, emit_use, lengths, targets.lengths, band)
    nodes = starts.unsqueeze(2) + torch.arange(band, device=starts.device)
    first_rows = torch.arange(len(nodes), device=nodes.device).view(-1, 1, 1) * wanted.shape[1]
    rows = (first_rows + nodes).flatten()
    chosen = predictions.flatten(0, 1).index_select(0, rows).unflatten(0, nodes.shape)
    inside = _arcs(join(frames.unsqueeze(2), chosen), wanted.flatten()[rows].view(nodes.shape))
    blank, emit = (torch.full_like(arcs[0], _CLOSED).scatter(2, nodes, arc) for arc in inside)
    pruned = lattice_loss(blank, emit, lengths, targets.lengths)[0]
    return pruned * (targets.lengths <= lengths * (band - 1)), simple


def _arcs(logits: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    pairs = F.pad(wanted.unsqueeze(3), (1, 0))
    blank, emit = logits.float().log_softmax(dim=3).gather(3, pairs).unbind(3)
    return blank, emit


def _additive_arcs(sound: Tensor, text: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Of the logits sound[t] + text[u], whose normalisers are one matrix product."""
    sound, text = (x.float() - x.detach().amax(dim=2, keepdim=True) for x in (sound, text))
    with torch.autocast(sound.device.type, enabled=False):
        totals = (sound.exp() @ text.exp().mT + 1e-30).log()
    blank = sound[..., :1] + text[..., 0].unsqueeze(1)
    emit = sound.gather(2, wanted.unsqueeze(1).expand(totals.shape))
    return blank - totals, emit + text.gather(2, wanted.unsqueeze(2)).mT - totals


def _band_starts(blank: Tensor, emit: Tensor, frames: Tensor, tokens: Tensor, band: int) -> Tensor:
    """(batch, time): the first node of the band that most paths stay in, given each arc's use.

    The bands then move so that they start at 0, end with the text, never go back, and overlap.
    """
    inside = blank.unfold(2, band, 1).sum(dim=3)
    starts = (inside - F.pad(emit, (1, 0))[..., : inside.shape[2]]).argmax(dim=2)
    climb = torch.arange(blank.shape[1], device=blank.device) * (band - 1)
    last = (tokens + 1 - band).clamp(min=0).unsqueeze(1)
    at_end = torch.arange(blank.shape[1], device=blank.device) >= frames.unsqueeze(1) - 1
    starts = torch.where(at_end, last, starts.minimum(last).minimum(climb)).cummax(dim=1).values
    return (starts - climb).flip(1).cummax(dim=1).values.flip(1) + climb


def lattice_loss(
    blank: Tensor, emit: Tensor, frames: Tensor, tokens: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Minus the log of the sum over paths, and the share of that sum which uses each arc.

    Those shares are also minus the gradient, so autograd need not follow the recursion.
    """
    with torch.no_grad():
        total, blank_use, emit_use = _forward_backward(blank, emit, frames, tokens)
    linear = (blank_use * blank + emit_use * emit).sum(dim=(1, 2))
    return (linear.detach() - linear) - total, blank_use, emit_use


def _forward_backward(
    blank: Tensor, emit: Tensor, frames: Tensor, tokens: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Along time, a row of the lattice is a running sum, so the loop is over tokens only.

    With W[t] a row's blanks before t, alpha[t, u] - W[t] is the logcumsumexp of what enters the
    row, and beta + W the same from the other end. Taking W out and in needs float64.
    """
    clips, size = torch.arange(len(blank), device=blank.device), blank.shape[1]
    waits = F.pad(blank.permute(2, 0, 1).double().cumsum(dim=2), (1, 0))  # (row, batch, time + 1)
    whole_wait = waits[tokens, clips, frames]
    rows = torch.arange(len(waits), device=blank.device).view(-1, 1, 1)
    heard = torch.arange(size, device=blank.device) < frames.unsqueeze(1)
    steps = (waits[..., :-1] + emit.permute(2, 0, 1))[:-1] - waits[1:, :, :-1]
    steps = steps.masked_fill(~heard | (rows[:-1] >= tokens.unsqueeze(1)), -torch.inf)
    exits = torch.where(heard & (rows == tokens.unsqueeze(1)), whole_wait.unsqueeze(1), -torch.inf)

    ahead = torch.zeros_like(exits)  # alpha - W
    for row, step in enumerate(steps):
        torch.logcumsumexp(ahead[row] + step, dim=1, out=ahead[row + 1])
    back, reversed_steps = exits.flip(2), steps.flip(2)  # beta + W, with time reversed
    for row in reversed(range(len(steps))):
        onward = (back[row + 1] + reversed_steps[row]).logcumsumexp(dim=1)
        torch.maximum(back[row], onward, out=back[row])  # a row is the last one, or leads on
    back = back.flip(2)
    total = back[0, :, :1]
    node_use = (ahead + back - total).exp()
    emit_use = F.pad((ahead[:-1] + steps + back[1:] - total).exp(), (0, 0, 0, 0, 0, 1))
    blank_use, emit_use = (use.permute(1, 2, 0).float() for use in (node_use - emit_use, emit_use))
    return total[:, 0].float(), blank_use, emit_use
