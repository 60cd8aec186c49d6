"""Packing an epoch's clips into Whisper's windows, and the segments that a window holds. No torch.

The encoder costs the same for any clip, since it always reads a whole window. So most windows are
filled with clips in random order, each after a pause. Some have one clip, as in decoding, and some
have no speech. A window is a `TrainingItem` whose parts are clips and pauses.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from asrlab.audio.augment import draw_speed
from asrlab.audio.config import AugmentConfig
from asrlab.core.seeds import derive_seed
from asrlab.data.examples import TEXT_HEAD, Example, Pause, TrainingItem
from asrlab.models.whisper.tuning_config import WindowConfig

_TOKENS_AROUND_TEXT = 5  # the start token, the longest prompt and the end token
_TOKENS_AROUND_SEGMENT = 2  # its two times

_OPEN_WINDOWS = 4  # that are filled at once, so that a short clip can take what a long one left
_MAX_FIRST_PAUSE = 0.9  # seconds; a search allows a first time token of up to 1 s
_SPEED_DRAWS = 64  # in search of a speed at which a long clip fits a window
_MIN_NO_SPEECH_SHARE = 0.05  # of a window, for the length of its noise


class WindowSize(NamedTuple):
    """What one window can hold."""

    seconds: float
    tokens: int  # in the decoder's whole sequence

    @property
    def clip_tokens(self) -> int:
        """The most tokens that the text of one clip can have."""
        return self.tokens - _TOKENS_AROUND_TEXT - _TOKENS_AROUND_SEGMENT


class Segment(NamedTuple):
    """The speech between two pauses of a window. Times are seconds from the window's start."""

    start: float
    end: float
    tokens: list[int]


@dataclass
class _Window:
    """A window that is being filled."""

    seed: int
    seconds_left: float  # before speed perturbation
    tokens_left: int
    parts: list[Example] = field(default_factory=list)

    def take(self, clip: TrainingItem, pause: float) -> bool:
        """Append `pause` seconds of silence and the clip, if they fit. Returns whether they did."""
        seconds = pause + _seconds(clip.parts)
        tokens = clip.token_count + _TOKENS_AROUND_SEGMENT
        if seconds > self.seconds_left or tokens > self.tokens_left:
            return False
        self.parts += [_as_example(Pause(pause), clip), *clip.parts]
        self.seconds_left -= seconds
        self.tokens_left -= tokens
        return True


class WindowPacker:
    """Packs items into windows of `size`. Speed perturbation applies to a window as a whole."""

    def __init__(self, size: WindowSize, config: WindowConfig, augment: AugmentConfig) -> None:
        self._size = size
        self._config = config
        self._augment = augment

    def pack(self, items: Sequence[TrainingItem], seed: int) -> list[TrainingItem]:
        """Return windows that hold each of `items` once. Each counts as a whole window long."""
        rng = random.Random(seed)
        clips = [clip for item in items for clip in self._split_if_too_long(item)]
        rng.shuffle(clips)
        windows: list[_Window] = []
        open_windows: list[_Window] = []
        for clip in clips:
            pause = self._config.pause_seconds * rng.expovariate(1)
            if any(window.take(clip, pause) for window in open_windows):
                continue
            if rng.random() < self._config.no_speech_share / (1 - self._config.no_speech_share):
                windows.append(self._without_speech(clip, rng))
            windows.append(self._starting_with(clip, rng.choice([0, min(pause, _MAX_FIRST_PAUSE)])))
            if rng.random() >= self._config.single_share:
                open_windows = [*open_windows[1 - _OPEN_WINDOWS :], windows[-1]]
        return [TrainingItem(window.parts, window.seed, self._size.seconds) for window in windows]

    def _split_if_too_long(self, item: TrainingItem) -> Iterator[TrainingItem]:
        """Yield the item, or its parts if joining or splicing has made it too long for a window."""
        if item.seconds <= self._size.seconds and item.token_count <= self._size.clip_tokens:
            yield item
            return
        for number, part in enumerate(item.parts):
            yield TrainingItem([part], derive_seed(item.seed, number), part.audio.duration)

    def _empty(self, seed: int) -> _Window:
        seconds = self._size.seconds * draw_speed(self._augment, seed)
        return _Window(seed, seconds, self._size.tokens - _TOKENS_AROUND_TEXT)

    def _starting_with(self, clip: TrainingItem, pause: float) -> _Window:
        """Return a new window with the clip in it, at a speed that lets it fit."""
        seeds = (derive_seed(clip.seed, "window", draw) for draw in range(_SPEED_DRAWS))
        too_small = []
        for window in map(self._empty, seeds):
            if window.take(clip, pause) or window.take(clip, 0):
                return window
            too_small.append(window)
        # Filtering has counted in frames, so a clip may be over by a part of one.
        fastest = max(too_small, key=lambda window: window.seconds_left)
        return _Window(fastest.seed, 0, 0, list(clip.parts))

    def _without_speech(self, neighbour: TrainingItem, rng: random.Random) -> _Window:
        window = self._empty(derive_seed(neighbour.seed, "no speech"))
        seconds = window.seconds_left * _MIN_NO_SPEECH_SHARE ** rng.random()
        window.parts.append(_as_example(Pause(seconds, noise_seed=window.seed), neighbour))
        return window


def _seconds(parts: Sequence[Example]) -> float:
    return sum(part.audio.duration for part in parts)


def _as_example(pause: Pause, neighbour: TrainingItem) -> Example:
    return Example(neighbour.parts[0].utterance, {TEXT_HEAD: ""}, {TEXT_HEAD: []}, pause=pause)


def find_segments(window: TrainingItem, seconds: float) -> list[Segment]:
    """Return the segments that have text. `seconds` is the window's audio, at its drawn speed."""
    stretch = seconds / _seconds(window.parts)
    segments = [Segment(0, 0, [])]
    end = 0.0
    for part in window.parts:
        end += stretch * part.audio.duration
        if part.pause:
            segments.append(Segment(end, end, []))
        else:
            start, _, tokens = segments.pop()
            segments.append(Segment(start, end, tokens + part.targets[TEXT_HEAD]))
    return [segment for segment in segments if segment.tokens]
