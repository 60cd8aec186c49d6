"""Clips with their targets, and the items that training batches are made of. No torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from asrlab.audio.augment import draw_speed
from asrlab.audio.config import AugmentConfig
from asrlab.data.manifest import Utterance

TEXT_HEAD = "text"  # the output head that every model has, and that gives the transcript

References = dict[str, str]  # by head: the text that the head should give
Targets = dict[str, list[int]]  # by head: the token ids of that text


class Excerpt(NamedTuple):
    """A stretch of a clip, such as one word. Times are seconds from the clip's start."""

    clip: Utterance
    start: float
    end: float

    @property
    def duration(self) -> float:
        return self.end - self.start


class Pause(NamedTuple):
    """A stretch without speech that is in no clip: silence, or generated noise."""

    duration: float  # seconds
    noise_seed: int | None = None  # None: silence


@dataclass(frozen=True, slots=True)
class Example:
    """A clip, or an excerpt of it, with what each head of the model should give for it."""

    utterance: Utterance
    references: References
    targets: Targets
    excerpt: Excerpt | None = None  # set if the references cover only this part of the clip
    pause: Pause | None = None  # set if it is only a pause beside the clip, with empty references

    @property
    def audio(self) -> Utterance | Excerpt | Pause:
        """The audio in which the references are spoken."""
        return self.pause or self.excerpt or self.utterance


class TrainingItem(NamedTuple):
    """One row of a training batch: examples whose audio is joined end to end, then augmented."""

    parts: list[Example]  # usually one clip; several after splicing, joining or packing
    seed: int  # decides every draw of its augmentation
    seconds: float  # its duration after speed perturbation

    @property
    def token_count(self) -> int:
        """The length of its text, in tokens."""
        return sum(len(part.targets[TEXT_HEAD]) for part in self.parts)


def make_item(parts: list[Example], seed: int, augment: AugmentConfig) -> TrainingItem:
    """Return the item that joins `parts`, with its duration at the speed that `seed` draws."""
    seconds = sum(part.audio.duration for part in parts)
    return TrainingItem(parts, seed, seconds / draw_speed(augment, seed))


def padded_seconds(items: Sequence[TrainingItem]) -> float:
    """Return the seconds of audio in a batch once every item is padded to the longest."""
    return len(items) * max(item.seconds for item in items)


def lattice_size(items: Sequence[TrainingItem]) -> float:
    """Return a batch's padded seconds times its most tokens.

    The memory of a transducer loss or an attention decoder grows with this product.
    """
    return padded_seconds(items) * max(item.token_count for item in items)
