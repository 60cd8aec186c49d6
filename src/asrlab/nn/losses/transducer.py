"""The transducer (RNN-T) loss, exact and pruned (Kuang et al., 2022).

Both sum over the paths of a lattice with a node (t, u) for each frame t and each number u of tokens
emitted so far. Two arcs leave a node: the blank, and the next token. Losses are in nats.

`torchaudio.functional.rnnt_loss` is not used. It cannot prune, and gives no arc occupancies to
prune by. For the exact loss it is several times slower on a CPU, sums in float32, and refuses
bfloat16 logits and a batch that is padded beyond its longest clip or text.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.nn.kernels.guard import KernelGuard
from asrlab.nn.losses.ctc import Tokens
from asrlab.nn.losses.lattice import Arcs, lattice_loss
from asrlab.nn.special_ids import BLANK_ID

_PRUNED_LOG_PROB = -1e4  # of an arc outside the band; finite, because sums of blanks are subtracted
_NORMALISER_OFFSET = 1e-30  # keeps the logarithm finite if a softmax's denominator underflows


def rnnt_loss(logits: Tensor, lengths: Tensor, targets: Tokens) -> Tensor:
    """Return each clip's negative log-likelihood, (batch,).

    `logits` (batch, time, tokens + 1, units) are the joint network's at every node, and `lengths`
    (batch,) counts frames.
    """
    next_ids = _next_ids(targets).unsqueeze(1).expand(logits.shape[:3])
    loss, _ = lattice_loss(_arc_log_probs(logits, next_ids), lengths, targets.lengths)
    return loss


def pruned_rnnt_loss(
    join: Callable[[Tensor, Tensor], Tensor],
    inputs: tuple[Tensor, Tensor],
    simple_logits: tuple[Tensor, Tensor],
    lengths: Tensor,
    targets: Tokens,
    band: int,
) -> tuple[Tensor, Tensor]:
    """Return the pruned loss and the simple joint's loss, each (batch,).

    The simple joint only adds the two `simple_logits`: the encoder's (batch, time, units) and the
    predictor's (batch, tokens + 1, units). That is cheap at every node, and shows which `band`
    consecutive values of u matter in each frame. The full joint network, `join`, runs only there.
    Its `inputs` are encoder frames (batch, time, width) and predictor outputs (batch, tokens + 1,
    width). A text with over `band - 1` tokens a frame does not fit, and its pruned loss is zero.
    """
    frames, predictions = inputs
    next_ids = _next_ids(targets)
    simple_arcs = _simple_arc_log_probs(*simple_logits, next_ids)
    simple_loss, occupancy = lattice_loss(simple_arcs, lengths, targets.lengths)

    batch, positions = next_ids.shape
    band = min(band, positions)
    starts = _band_starts(occupancy, lengths, targets.lengths, band)
    in_band = starts.unsqueeze(2) + torch.arange(band, device=starts.device)  # (batch, time, band)
    clip_offsets = torch.arange(batch, device=starts.device).view(-1, 1, 1) * positions
    flat_index = (clip_offsets + in_band).flatten()  # into (batch x positions)
    band_predictions = _select_rows(predictions.flatten(0, 1), flat_index)
    band_predictions = band_predictions.unflatten(0, in_band.shape)
    band_ids = next_ids.flatten()[flat_index].view(in_band.shape)
    band_arcs = _arc_log_probs(join(frames.unsqueeze(2), band_predictions), band_ids)

    all_pruned = torch.full_like(simple_arcs.blank, _PRUNED_LOG_PROB)
    arcs = Arcs(
        all_pruned.scatter(2, in_band, band_arcs.blank),
        all_pruned.scatter(2, in_band, band_arcs.token),
    )
    pruned_loss, _ = lattice_loss(arcs, lengths, targets.lengths)
    fits = targets.lengths <= lengths * (band - 1)
    return pruned_loss * fits, simple_loss


def _next_ids(targets: Tokens) -> Tensor:
    """Return the token that follows each u, (batch, tokens + 1). Past a text it is padding."""
    return F.pad(targets.ids, (0, 1))


def _arc_log_probs(logits: Tensor, next_ids: Tensor) -> Arcs:
    """Return the log-probabilities of the blank and of the next token at some nodes.

    `logits` is (batch, time, nodes, units). `next_ids` and the results are (batch, time, nodes).
    """
    if _GUARD.allows(logits.device):
        return _kernel_arc_log_probs(logits, next_ids)
    return _plain_arc_log_probs(logits, next_ids)


def _kernel_arc_log_probs(logits: Tensor, next_ids: Tensor) -> Arcs:
    from asrlab.nn.kernels.arcs import arc_log_probs

    return Arcs(*arc_log_probs(logits, next_ids, BLANK_ID).unbind(0))


def _plain_arc_log_probs(logits: Tensor, next_ids: Tensor) -> Arcs:
    blank_and_next = F.pad(next_ids.unsqueeze(3), (1, 0), value=BLANK_ID)
    log_probs = logits.float().log_softmax(dim=3)
    return Arcs(*log_probs.gather(3, blank_and_next).unbind(3))


def _example(device: torch.device) -> tuple[list[Tensor], list[Tensor]]:
    """Return some nodes' arcs and their gradient by the kernels on `device`, and plainly.

    There are more nodes and more units than the kernels hold at once.
    """
    generator = torch.Generator().manual_seed(0)
    logits = (3 * torch.randn(1, 2, 3, 600, generator=generator)).requires_grad_()
    next_ids = torch.tensor([[[1, 599, BLANK_ID], [300, 512, 511]]])
    plain_arcs = _plain_arc_log_probs(logits, next_ids)
    device_logits = logits.detach().to(device).requires_grad_()
    arcs = _kernel_arc_log_probs(device_logits, next_ids.to(device))
    (plain_gradient,) = torch.autograd.grad((plain_arcs.blank * plain_arcs.token).sum(), logits)
    (gradient,) = torch.autograd.grad((arcs.blank * arcs.token).sum(), device_logits)
    return [*arcs, gradient], [*plain_arcs, plain_gradient]


_GUARD = KernelGuard("transducer softmax", _example)


def _simple_arc_log_probs(acoustic: Tensor, language: Tensor, next_ids: Tensor) -> Arcs:
    """Return the arcs' log-probabilities when the logits at (t, u) are acoustic[t] + language[u].

    `acoustic` is (batch, time, units), `language` (batch, tokens + 1, units), and `next_ids`
    (batch, tokens + 1). The softmax denominators of all nodes are one matrix product, so no tensor
    of (batch, time, tokens + 1, units) is made.
    """
    acoustic = _subtract_max(acoustic)
    language = _subtract_max(language)
    with torch.autocast(acoustic.device.type, enabled=False):
        denominators = acoustic.exp() @ language.exp().mT
        log_denominators = (denominators + _NORMALISER_OFFSET).log()
    blank_logits = acoustic[..., BLANK_ID].unsqueeze(2) + language[..., BLANK_ID].unsqueeze(1)
    acoustic_of_next = _select_units(acoustic, next_ids)
    blank = blank_logits - log_denominators
    language_of_next = language.gather(2, next_ids.unsqueeze(2)).mT
    token = acoustic_of_next + language_of_next - log_denominators
    return Arcs(blank, token)


def _select_rows(table: Tensor, index: Tensor) -> Tensor:
    """Return `table[index]`, with a gradient that repeats exactly even if rows are taken twice.

    On a GPU, the gradients of `index_select` and `gather` add with atomics, and that of indexing
    sorts first. On a CPU it is the gradient of indexing that adds with atomics.
    """
    if table.is_cuda:
        return table[index]
    return table.index_select(0, index)


def _select_units(logits: Tensor, ids: Tensor) -> Tensor:
    """Return (batch, time, units) logits at (batch, n) ids, as (batch, time, n).

    Its gradient repeats exactly, in the way of `_select_rows`.
    """
    batch, time, _ = logits.shape
    if logits.is_cuda:
        clips = torch.arange(batch, device=ids.device).unsqueeze(1)
        return logits.mT[clips, ids].mT
    return logits.gather(2, ids.unsqueeze(1).expand(-1, time, -1))


def _subtract_max(logits: Tensor) -> Tensor:
    """Shift (batch, steps, units) logits so that `exp` cannot overflow. Their softmax is kept."""
    return logits.float() - logits.detach().amax(dim=2, keepdim=True)


def _band_starts(occupancy: Arcs, frame_counts: Tensor, token_counts: Tensor, band: int) -> Tensor:
    """Return the lowest u of each frame's band, (batch, time).

    `occupancy` is the probability that a path takes each arc. Each frame first gets the band that
    the most paths stay in. The bands are then moved so that a whole path fits: they start at 0, end
    with the text, never go down, and overlap from one frame to the next.
    """
    # A path stays in a band if it leaves the frame from there, and did not come in from below.
    leaving_from_band = occupancy.blank.unfold(2, band, 1).sum(dim=3)
    entering_from_below = F.pad(occupancy.token, (1, 0))[..., : leaving_from_band.shape[2]]
    starts = (leaving_from_band - entering_from_below).argmax(dim=2)

    times = torch.arange(starts.shape[1], device=starts.device)
    fastest_rise = times * (band - 1)  # the starts of bands that overlap by one node only
    last_start = (token_counts + 1 - band).clamp(min=0).unsqueeze(1)
    starts = starts.minimum(last_start).minimum(fastest_rise)
    is_at_end = times >= frame_counts.unsqueeze(1) - 1
    starts = torch.where(is_at_end, last_start, starts)
    starts = starts.cummax(dim=1).values
    # Going back from the end, raise each band until it overlaps the next one.
    lags = starts - fastest_rise
    lags = lags.flip(1).cummax(dim=1).values.flip(1)
    return lags + fastest_rise
