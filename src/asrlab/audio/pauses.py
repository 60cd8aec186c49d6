"""Cutting a long recording at its pauses, by loudness alone, so that it suits any model."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.loading import Samples

_STEPS_PER_SECOND = 100
_DEAD_DB = -85.0  # below any microphone: a gap that an editor or a noise gate has made
_DEAD_STEPS = 20
_STEADY_DB = 3.0  # speech, even in loud noise, varies by more than this
_QUIET_SHARE = 0.45  # of the way from the noise floor up to the loudest speech
_MARGIN_STEPS = 25  # of a pause, kept on either side of speech
_LONG_PAUSE_STEPS = 70
_FAINT_SPEECH_DB = 12.0  # above the noise floor, for 0.3 s: such a pause is transcribed too
_WINDOW_PIECES = 4

Levels = NDArray[np.float64]


def is_silent(samples: Samples, rate: int) -> bool:
    """Nothing, or only a steady hum or hiss. Models that never met these would make up words."""
    levels = _levels(samples, rate // 10)
    if not len(levels):
        return not samples.any()
    return bool(levels.max() < _DEAD_DB or (len(levels) >= 5 and np.ptp(levels) < _STEADY_DB))


def sound_start(samples: Samples, rate: int) -> int:
    """The first sample after any dead silence."""
    step = rate // _STEPS_PER_SECOND
    return int((_levels(samples, step) >= _DEAD_DB).argmax()) * step


def sound_end(samples: Samples, rate: int, pause: int) -> int | None:
    """Where the sound stops, with a margin. None unless `pause` samples of silence follow it."""
    step = rate // 10
    levels = _levels(samples[len(samples) % step :], step)[::-1]
    loudest = np.maximum.accumulate(levels)
    dead = int((loudest < _DEAD_DB).sum()) * step
    steady = int((loudest - np.minimum.accumulate(levels) < _STEADY_DB).sum()) * step
    if dead >= pause:
        return len(samples) - dead
    return len(samples) - steady + 2 * step if steady >= max(pause, 5 * step) else None


def split_at_pauses(
    blocks: Iterable[Samples], rate: int, piece_seconds: float
) -> Iterator[tuple[int, Samples]]:
    """Each piece with its first sample. A recording of up to twice `piece_seconds` stays whole.

    Most of each long pause is left out. The cuts do not depend on the sizes of the blocks.
    """
    step, longest = rate // _STEPS_PER_SECOND, round(piece_seconds * _STEPS_PER_SECOND)
    window = _WINDOW_PIECES * longest
    held, first = np.zeros(0, np.float32), 0
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > window * step:
            spans = _Pauses(_levels(held[: window * step], step), longest).spans()
            # What lies near the window's end is looked at again, with the audio after it.
            done = [(start, end) for start, end in spans if end <= window - longest]
            resume = spans[len(done)][0] if len(done) < len(spans) else window - longest
            yield from ((first + a * step, held[a * step : b * step].copy()) for a, b in done)
            held, first = held[resume * step :], first + resume * step
    if not first and len(held) <= 2 * piece_seconds * rate:
        yield 0, held
        return
    for start, end in _Pauses(_levels(held, step), longest).spans():
        yield first + start * step, held[start * step : end * step]


def _levels(samples: Samples, step: int) -> Levels:
    """Loudness in dB of each whole step, without any constant offset."""
    steps = samples[: len(samples) // step * step].reshape(-1, step)
    levels: Levels = 10 * np.log10(steps.var(axis=1, dtype=np.float64) + 1e-10)
    return levels


def _smooth(values: Levels, width: int) -> Levels:
    weights = np.hanning(width + 2)[1:-1]
    padded = np.pad(values, (width // 2, (width - 1) // 2), mode="edge")
    return np.convolve(padded, weights / weights.sum(), "valid")


def _runs(flags: NDArray[np.bool_], shortest: int) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return [(start, end) for start, end in edges.tolist() if end - start >= shortest]


class _Pauses:
    def __init__(self, levels: Levels, longest: int) -> None:
        self.levels = levels
        self.longest = longest

    def spans(self) -> list[tuple[int, int]]:
        gaps = _runs(self.levels < _DEAD_DB, _DEAD_STEPS)
        edges = [0, *(edge for gap in gaps for edge in gap), len(self.levels)]
        pairs = zip(edges[::2], edges[1::2], strict=True)
        return [span for start, end in pairs for span in self._split(start, end)]

    def _split(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        if not len(levels := self.levels[start:end]):
            return
        near = _smooth(levels, 10)
        floor, peak = np.percentile(near, [5, 99])
        quiet = near < floor + _QUIET_SHARE * (peak - floor)
        if pauses := _runs(quiet, _LONG_PAUSE_STEPS):
            resume = 0
            for first, last in pauses:
                first += _MARGIN_STEPS if first else 0
                last -= _MARGIN_STEPS if last < len(levels) else 0
                yield from self._split(start + resume, start + first)
                inside = near[first:last]
                if (inside > np.percentile(inside, 5) + _FAINT_SPEECH_DB).sum() >= 30:
                    yield from self._split(start + first, start + last)
                resume = last
            yield from self._split(start + resume, end)
            return
        if len(levels) <= self.longest:
            yield start, end
            return
        # The quietest moment of the widest, deepest pause, and not too near an end.
        edge = min(_LONG_PAUSE_STEPS, self.longest // 4)
        cut = start + edge + int((near + 3 * _smooth(levels, 150))[edge:-edge].argmin())
        yield from self._split(start, cut)
        yield from self._split(cut, end)
