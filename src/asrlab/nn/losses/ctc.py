"""The CTC loss and its best path. The blank is id 0."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Output


class Tokens(NamedTuple):
    ids: Tensor  # (batch, longest), padded with 0
    lengths: Tensor  # (batch,)


def frames_needed(tokens: Sequence[int]) -> int:
    """CTC needs a frame for each token, and a blank between equal neighbours."""
    return len(tokens) + sum(a == b for a, b in pairwise(tokens))


def ctc_loss(log_probs: Tensor, lengths: Tensor, targets: Tokens) -> Tensor:
    """Summed over each clip, averaged over the batch. A target that cannot fit counts as zero."""
    if log_probs.is_cuda and torch.are_deterministic_algorithms_enabled():  # CUDA's gradient varies
        on_cpu = Tokens(targets.ids.cpu(), targets.lengths.cpu())
        return ctc_loss(log_probs.cpu(), lengths.cpu(), on_cpu).to(log_probs.device)
    total = F.ctc_loss(
        log_probs.transpose(0, 1),
        targets.ids,
        lengths,
        targets.lengths,
        reduction="sum",
        zero_infinity=True,
    )
    return total / len(lengths)


def encoder_ctc_loss(
    head: Output, encoded: Encoded, targets: Tokens, middle_weight: float
) -> Tensor:
    """CTC on an encoder's output, mixed with the same loss on its middle block if it has one."""
    loss = ctc_loss(head.log_probs(encoded.frames), encoded.lengths, targets)
    if encoded.middle is None:
        return loss
    middle = ctc_loss(head.log_probs(encoded.middle), encoded.lengths, targets)
    return loss.lerp(middle, middle_weight)


def best_path(log_probs: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Each frame's likeliest id, and (batch, time) true where a new token starts."""
    ids = log_probs.argmax(dim=2)
    return ids, valid & (ids != 0) & (ids != F.pad(ids[:, :-1], (1, 0)))


def move_to_front(keep: Tensor) -> tuple[Tensor, Tensor]:
    """For (batch, time) flags: the indices of the kept frames first, in order, and their counts."""
    return (~keep).byte().argsort(dim=1, stable=True), keep.sum(dim=1)
