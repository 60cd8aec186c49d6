"""An exported attention decoder, with the state that a search keeps from one token to the next.

Both classes are a `DecoderCache` of the search interface, with one row for each hypothesis. They
never change: `select` and `feed` return new ones.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from asrlab.runtime.onnx_session import Session
from asrlab.search.interface.network import Floats, Ids, one_per_group


@dataclass(frozen=True)
class KeyValueCache:
    """The decoder as `decoder_step.onnx`, which computes one new position for each token."""

    step: Session
    past: Floats  # (rows, blocks, tokens so far, size): keys and values for self-attention
    memory: Floats  # (groups, blocks, frames, size): for cross-attention, by equal groups of rows
    memory_lengths: Ids  # the frames of each row of `memory` that are not padding

    @classmethod
    def start(cls, start: Session, step: Session, frames: Floats, lengths: Ids) -> Self:
        """Return the cache before the first token, for padded (clips, time, width) `frames`."""
        outputs = start(frames=frames, frame_lengths=lengths)
        return cls(step, outputs["past"], outputs["memory"], outputs["memory_lengths"])

    def select(self, rows: Ids) -> Self:
        """Return the cache of these rows, in this order."""
        group_size = len(self.past) // len(self.memory)
        groups = one_per_group(rows // group_size)
        if np.array_equal(groups, np.arange(len(self.memory))):
            return replace(self, past=self.past[rows])
        return replace(
            self,
            past=self.past[rows],
            memory=self.memory[groups],
            memory_lengths=self.memory_lengths[groups],
        )

    def feed(self, tokens: Ids) -> tuple[Floats, Self]:
        """Take (rows, n) new tokens. Returns the next one's (rows, units) log-probabilities."""
        past = self.past
        for column in tokens.T:
            outputs = self.step(
                tokens=column, past=past, memory=self.memory, memory_lengths=self.memory_lengths
            )
            past = outputs["next_past"]
        return outputs["log_probs"], replace(self, past=past)


@dataclass(frozen=True)
class PrefixCache:
    """The decoder as `next_token.onnx`, which computes the whole prefix again for each token.

    This serves exports that have no `decoder_step.onnx`.
    """

    next_token: Session
    frames: Floats  # (rows, time, width)
    frame_lengths: Ids  # (rows,)
    prefixes: Ids  # (rows, tokens so far), beginning with the start token

    @classmethod
    def start(cls, next_token: Session, frames: Floats, lengths: Ids) -> Self:
        """Return the cache before the first token, for padded (clips, time, width) `frames`."""
        return cls(next_token, frames, lengths, np.zeros((len(frames), 0), np.int64))

    def select(self, rows: Ids) -> Self:
        """Return the cache of these rows, in this order."""
        return replace(
            self,
            frames=self.frames[rows],
            frame_lengths=self.frame_lengths[rows],
            prefixes=self.prefixes[rows],
        )

    def feed(self, tokens: Ids) -> tuple[Floats, Self]:
        """Take (rows, n) new tokens. Returns the next one's (rows, units) log-probabilities."""
        prefixes = np.concatenate([self.prefixes, tokens], axis=1)
        after_start = prefixes[:, 1:]  # the graph puts the start token in front itself
        outputs = self.next_token(
            frames=self.frames, frame_lengths=self.frame_lengths, tokens=after_start
        )
        return outputs["log_probs"], replace(self, prefixes=prefixes)
