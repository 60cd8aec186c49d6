"""The aligner's state for each feature frame of a batch, as targets of a frame-level loss."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from asrlab.core.errors import AsrlabError
from asrlab.data.alignments import Alignment
from asrlab.data.dataset import Example
from asrlab.models.batch import NO_STATE


class FrameStates:
    def __init__(self, alignments: Mapping[str, Alignment], classes: int) -> None:
        self._states = {key: alignment.states for key, alignment in alignments.items()}
        if (needed := 1 + max((int(s.max()) for s in self._states.values()), default=0)) > classes:
            raise AsrlabError(
                f"frame_classes: is {classes}, but silence and three states for each phone make "
                f"{needed}. Raise it to that."
            )

    def pad(self, rows: Sequence[Sequence[Example]], lengths: Sequence[int], size: int) -> Tensor:
        """(rows, size). A row's parts are laid over its frames evenly, so at any speed."""
        padded = np.full((len(rows), size), NO_STATE)
        for target, parts, length in zip(padded, rows, lengths, strict=True):
            ends = np.cumsum([part.sound.duration for part in parts])
            times = (np.arange(length) + 0.5) * ends[-1] / length
            owners = np.searchsorted(ends, times)
            for number, (part, end) in enumerate(zip(parts, ends, strict=True)):
                if (states := self._states.get(part.utterance.id)) is not None:
                    own, whole = np.flatnonzero(owners == number), part.utterance.duration
                    seconds = times[own] - end + (part.piece.end if part.piece else whole)
                    frames = (seconds / whole * len(states)).astype(int)
                    target[own] = states[frames.clip(max=len(states) - 1)]
        return torch.from_numpy(padded)
