"""Turning clips and their texts into the tensors that a model learns from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from asrlab.nn.devices import send
from asrlab.nn.losses.ctc import Tokens


def pad_targets(rows: Sequence[dict[str, list[int]]], device: torch.device) -> dict[str, Tokens]:
    """Each head's ids as one tensor, at least one column wide."""
    targets = {}
    for head in rows[0]:
        lengths = [len(row[head]) for row in rows]
        longest = max(1, *lengths)
        ids = [row[head] + [0] * (longest - len(row[head])) for row in rows]
        targets[head] = Tokens(send(torch.tensor(ids), device), send(torch.tensor(lengths), device))
    return targets


NO_STATE = -1


@dataclass(frozen=True)
class Batch:
    features: Tensor  # (batch, time, bins), zero where padded
    lengths: Tensor  # (batch,)
    targets: Mapping[str, Tokens]  # by head
    text_only: Mapping[str, Tokens] | None = None
    seed: int | None = None  # for draws that all parts of a step's batch must share
    past_frozen: bool = False  # the features have been through `frozen_frames`
    states: Tensor | None = None  # (batch, time): the aligner's state in each frame, or NO_STATE
