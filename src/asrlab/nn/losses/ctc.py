"""The connectionist temporal classification (CTC) loss, and CTC's best path."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.nn.kernels.guard import KernelGuard
from asrlab.nn.special_ids import BLANK_ID


class Tokens(NamedTuple):
    """A padded batch of token sequences."""

    ids: Tensor  # (batch, longest), padded with 0
    lengths: Tensor  # (batch,): the tokens that are not padding

    def to(self, device: torch.device | str) -> "Tokens":
        """Return the same tokens on `device`."""
        return Tokens(self.ids.to(device), self.lengths.to(device))


def frames_needed(tokens: Sequence[int]) -> int:
    """Return the fewest frames in which CTC can emit `tokens`.

    That is one for each token, and one for the blank between equal neighbours.
    """
    repeats = sum(left == right for left, right in pairwise(tokens))
    return len(tokens) + repeats


def ctc_loss(
    log_probs: Tensor, lengths: Tensor, targets: Tokens, blank_id: int = BLANK_ID
) -> Tensor:
    """Return the CTC loss in nats, summed over each clip and averaged over the batch.

    `log_probs` is (batch, time, units), and `lengths` (batch,) counts frames. A clip with too few
    frames for its target counts as zero. On a GPU this is a Triton kernel, which does not wait for
    the device, and whose gradient repeats exactly.
    """
    total = None
    if log_probs.is_cpu and log_probs.dtype == torch.float32:
        from asrlab.nn.losses.ctc_cpu import ctc_total  # a GPU host may lack numba

        total = ctc_total(log_probs, lengths, targets.ids, targets.lengths, blank_id)
    elif _GUARD.allows(log_probs.device, targets.ids.shape[1]):
        total = _kernel_total(log_probs, lengths, targets, blank_id)
    if total is None:
        total = _plain_total(log_probs, lengths, targets, blank_id)
    return total / len(lengths)


def _kernel_total(log_probs: Tensor, lengths: Tensor, targets: Tokens, blank_id: int) -> Tensor:
    """Return the sum of the clips' losses, by the Triton kernels."""
    from asrlab.nn.kernels.ctc import ctc_losses

    device = log_probs.device
    targets = targets.to(device)
    return ctc_losses(log_probs, lengths.to(device), targets.ids, targets.lengths, blank_id).sum()


def _plain_total(log_probs: Tensor, lengths: Tensor, targets: Tokens, blank_id: int) -> Tensor:
    """Return the sum of the clips' losses, by PyTorch's own CTC."""
    if log_probs.is_cuda and torch.are_deterministic_algorithms_enabled():
        # torch has no deterministic CTC gradient on a GPU.
        cpu_total = _plain_total(log_probs.cpu(), lengths.cpu(), targets.to("cpu"), blank_id)
        return cpu_total.to(log_probs.device)
    return F.ctc_loss(
        log_probs.transpose(0, 1),
        targets.ids,
        lengths,
        targets.lengths,
        blank=blank_id,
        reduction="sum",
        zero_infinity=True,
    )


def _example(device: torch.device) -> tuple[list[Tensor], list[Tensor]]:
    """Return a batch's loss and gradient by the kernels on `device`, and by the plain form.

    The first target has repeats, and more states than one warp has threads. The second is empty,
    and the third does not fit its clip.
    """
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(3, 21, 5, generator=generator, requires_grad=True)
    lengths = torch.tensor([21, 2, 1])
    ids = torch.tensor([1, 2, 3, 4, 2, 1] * 3).expand(3, -1)
    targets = Tokens(ids, torch.tensor([18, 0, 2]))
    plain_total = _plain_total(logits.log_softmax(dim=2), lengths, targets, BLANK_ID)
    device_logits = logits.detach().to(device).requires_grad_()
    total = _kernel_total(device_logits.log_softmax(dim=2), lengths, targets, BLANK_ID)
    return (
        [total, *torch.autograd.grad(total, device_logits)],
        [plain_total, *torch.autograd.grad(plain_total, logits)],
    )


_GUARD = KernelGuard("CTC", _example)


def best_path(log_probs: Tensor, valid: Tensor, blank_id: int = BLANK_ID) -> tuple[Tensor, Tensor]:
    """Decode (batch, time, units) greedily. `valid` (batch, time) is true on real frames.

    Returns each frame's likeliest id, and a mask that is true where a token starts: where the id
    is neither the blank nor a repeat. Both are (batch, time).
    """
    ids = log_probs.argmax(dim=2)
    previous_ids = F.pad(ids[:, :-1], (1, 0), value=blank_id)
    starts_token = valid & (ids != blank_id) & (ids != previous_ids)
    return ids, starts_token


def move_to_front(keep: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices that gather each row's kept frames at its front, and how many those are.

    `keep` is a (batch, time) mask. The indices are (batch, time) and preserve the order of the
    kept frames. The counts are (batch,).
    """
    is_dropped = (~keep).byte()
    return is_dropped.argsort(dim=1, stable=True), keep.sum(dim=1)
