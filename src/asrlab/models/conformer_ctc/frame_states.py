"""Targets for the frame loss: the forced aligner's HMM state at each feature frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asrlab.core.errors import AsrlabError, blame
from asrlab.data.alignments import Alignment
from asrlab.data.examples import Example
from asrlab.models.batch import Batch
from asrlab.models.preparation import AudioBatch, BatchPreparer, PreparationContext
from asrlab.nn.devices import send

NO_STATE = -1  # the target of padding, and of a clip that has no alignment


@dataclass(frozen=True, kw_only=True)
class StateBatch(Batch):
    """A batch with a target for the frame loss at each feature frame."""

    states: Tensor  # (batch, frames): a state's index, or NO_STATE


class FrameStates:
    """The states of the training clips, from `alignments` by clip id, for a loss of `classes`."""

    def __init__(self, alignments: Mapping[str, Alignment], classes: int) -> None:
        self._states = {clip_id: alignment.states for clip_id, alignment in alignments.items()}
        needed = 1 + max((int(states.max()) for states in self._states.values()), default=0)
        if needed > classes:
            raise AsrlabError(
                f"frame_classes: is {classes}, but silence and three states for each phone make "
                f"{needed}. Raise it to that."
            )

    def pad(self, rows: Sequence[Sequence[Example]], lengths: Sequence[int], size: int) -> Tensor:
        """Return the states (rows, size) of a batch whose rows have `lengths` feature frames.

        A row is the examples whose audio was joined to make it.
        """
        padded = np.full((len(rows), size), NO_STATE)
        for row, parts, length in zip(padded, rows, lengths, strict=True):
            row[:length] = self._row_states(parts, length)
        return torch.from_numpy(padded)

    def _row_states(self, parts: Sequence[Example], length: int) -> NDArray[np.int64]:
        """Return the states (length,) of joined `parts`.

        The frames are spread evenly over the parts' audio, which undoes any speed perturbation.
        """
        row = np.full(length, NO_STATE)
        part_ends = np.cumsum([part.audio.duration for part in parts])
        frame_times = (np.arange(length) + 0.5) * part_ends[-1] / length
        part_of_frame = np.searchsorted(part_ends, frame_times)
        for number, (part, end_in_row) in enumerate(zip(parts, part_ends, strict=True)):
            clip = part.utterance
            states = self._states.get(clip.id)
            if states is None:
                continue
            frames = np.flatnonzero(part_of_frame == number)
            end_in_clip = part.excerpt.end if part.excerpt else clip.duration
            times_in_clip = frame_times[frames] - end_in_row + end_in_clip
            indices = (times_in_clip / clip.duration * len(states)).astype(int)
            row[frames] = states[indices.clip(max=len(states) - 1)]
        return row


class StatePreparer(BatchPreparer):
    """Adds states to training batches. Dev clips are not aligned, so their batches have none."""

    def __init__(self, context: PreparationContext, classes: int) -> None:
        super().__init__(context)
        alignments = context.read_alignments()
        with blame("models.conformer_ctc"):
            self._frame_states = FrameStates(alignments, classes)

    def training_batch(self, audio: AudioBatch) -> StateBatch:
        batch = super().training_batch(audio)
        rows = [item.parts for item in audio.items]
        lengths = self.frame_counts(audio).tolist()
        states = self._frame_states.pad(rows, lengths, batch.features.shape[1])
        return StateBatch(**vars(batch), states=send(states, batch.features.device))
