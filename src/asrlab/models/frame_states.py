"""Targets for the frame loss: the forced aligner's HMM state at each feature frame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asrlab.data.alignments import Alignment
from asrlab.data.examples import Example, TrainingItem
from asrlab.models.batch import Batch
from asrlab.models.frame_loss import NO_STATE
from asrlab.models.preparation import AudioBatch, BatchPreparer
from asrlab.nn.devices import send


class FrameStates:
    """The states of the training clips, from `alignments` by clip id."""

    def __init__(self, alignments: Mapping[str, Alignment]) -> None:
        self._alignments = alignments
        highest = max((int(each.states.max()) for each in alignments.values()), default=0)
        self.classes = highest + 1  # that a frame loss needs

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
            alignment = self._alignments.get(clip.id)
            if alignment is None:
                continue
            states = alignment.states
            frames = np.flatnonzero(part_of_frame == number)
            end_in_clip = part.excerpt.end if part.excerpt else clip.duration
            times_in_clip = frame_times[frames] - end_in_row + end_in_clip
            indices = (times_in_clip / clip.duration * len(states)).astype(int)
            row[frames] = states[indices.clip(max=len(states) - 1)]
        return row


class StatePreparer(BatchPreparer):
    """Adds states to another preparer's training batches. Dev clips are not aligned."""

    def __init__(self, inner: BatchPreparer, states: FrameStates) -> None:
        super().__init__(inner.context)
        self.augmentation_variants = inner.augmentation_variants
        self._inner = inner
        self._states = states

    def pack(self, items: list[TrainingItem], seed: int) -> list[TrainingItem]:
        return self._inner.pack(items, seed)

    def views(self, item: TrainingItem) -> list[TrainingItem]:
        return self._inner.views(item)

    def training_batch(self, audio: AudioBatch) -> Batch:
        batch = self._inner.training_batch(audio)
        rows = [item.parts for item in audio.items]
        lengths = self._inner.frame_counts(audio).tolist()
        # A family that caches its first layers gives their frames, which are fewer, as features.
        size = max(batch.features.shape[1], *lengths)
        states = self._states.pad(rows, lengths, size)
        return replace(batch, states=send(states, batch.features.device))

    def evaluation_batch(
        self, examples: Sequence[Example], samples: Tensor, lengths: Tensor
    ) -> Batch:
        return self._inner.evaluation_batch(examples, samples, lengths)
