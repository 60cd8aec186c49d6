"""The tensors that a model learns from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from asrlab.nn.devices import send
from asrlab.nn.losses.ctc import Tokens


@dataclass(frozen=True)
class Batch:
    """Features and targets of some clips. A family that needs more extends this class."""

    features: Tensor  # (batch, frames, bins), zero where padded
    lengths: Tensor  # (batch,) in frames
    targets: Mapping[str, Tokens]  # by head
    seed: int | None = None  # in training, for draws that all micro-batches of a step must share
    # For a frame loss, in training: the aligner's state (batch, frames) at each feature frame.
    states: Tensor | None = None
    # If above 0, the second half of the rows are other views of the first, and the consistency loss
    # between them has this weight.
    consistency_weight: float = 0.0


def pad_targets(rows: Sequence[dict[str, list[int]]], device: torch.device) -> dict[str, Tokens]:
    """Return each head's token ids as one zero-padded tensor, at least one column wide.

    `rows` has, for each clip, its ids by head.
    """
    targets = {}
    for head in rows[0]:
        lengths = [len(row[head]) for row in rows]
        longest = max(1, *lengths)
        ids = [row[head] + [0] * (longest - len(row[head])) for row in rows]
        targets[head] = Tokens(send(torch.tensor(ids), device), send(torch.tensor(lengths), device))
    return targets
