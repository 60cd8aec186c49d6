"""Cutting a long recording at its pauses, by loudness alone, so that it suits any model."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.loading import Samples

_STEPS_PER_SECOND = 100
# A gap that an editor or a noise gate has made is below any microphone, and far below the speech.
_DEAD_DB, _DEAD_BELOW_PEAK_DB, _DEAD_STEPS = -85.0, 60.0, 20
_STEADY_DB = 3.0  # speech, even in loud noise, varies by more than this
_QUIET_SHARE = 0.45  # of the way from the noise floor up to the loudest speech
_LONG_PAUSE_STEPS = 70
_FLOOR_DB, _FLOOR_STEPS = 9.0, 30  # of a pause, only so long a stretch this near its floor is cut
_MARGIN_STEPS = 25  # of that stretch, kept beside speech
_WINDOW_PIECES = 4

Levels = NDArray[np.float64]


def is_silent(samples: Samples, rate: int) -> bool:
    """Nothing, or only a steady hum or hiss. Models that never met these would make up words."""
    if len(samples) < rate // 2:
        return not len(samples) or samples.min() == samples.max()
    levels = _levels(_without_hum(samples, rate), rate // 10)
    return bool(np.ptp(levels) < _STEADY_DB or np.ptp(samples) < 1e-4)


def sound_start(samples: Samples, rate: int) -> int:
    """The first sample after any dead silence."""
    step = rate // _STEPS_PER_SECOND
    return int(_dead(samples, step).argmin()) * step


def sound_end(samples: Samples, rate: int, pause: int) -> int | None:
    """Where the sound stops, with a margin. None unless `pause` samples of silence follow it."""
    step = rate // 10
    if len(samples) < max(pause, step):
        return None
    dead = int(np.logical_and.accumulate(_dead(samples[::-1], step)).sum()) * step
    if dead >= pause:
        return len(samples) - dead
    levels = _levels(_without_hum(samples, rate)[::-1], step)
    spread = np.maximum.accumulate(levels) - np.minimum.accumulate(levels)
    steady = int((spread < _STEADY_DB).sum()) * step
    return len(samples) - steady + 2 * step if steady >= max(pause, 5 * step) else None


def quietest(samples: Samples, rate: int) -> int:
    """The sample in the middle of the quietest fifth of a second."""
    step = rate // _STEPS_PER_SECOND
    if not len(levels := _levels(_without_hum(samples, rate), step)):
        return len(samples) // 2
    return int(_smooth(levels, 20).argmin()) * step + step // 2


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
            spans = _Pauses(held[: window * step], rate, longest).spans()
            # What lies near the window's end is looked at again, with the audio after it.
            done = [(start, end) for start, end in spans if end <= window - longest]
            resume = spans[len(done)][0] if len(done) < len(spans) else window - longest
            yield from ((first + a * step, held[a * step : b * step].copy()) for a, b in done)
            held, first = held[resume * step :], first + resume * step
    if not first and len(held) <= 2 * piece_seconds * rate:
        yield 0, held
        return
    for start, end in _Pauses(held, rate, longest).spans():
        yield first + start * step, held[start * step : end * step]


def _levels(samples: Samples, step: int) -> Levels:
    """Loudness in dB of each whole step, without any constant offset."""
    steps = samples[: len(samples) // step * step].reshape(-1, step)
    levels: Levels = 10 * np.log10(steps.var(axis=1, dtype=np.float64) + 1e-16)
    return levels


def _dead(samples: Samples, step: int) -> NDArray[np.bool_]:
    levels = _levels(samples, step)
    return levels <= max(-160, min(_DEAD_DB, levels.max(initial=-160) - _DEAD_BELOW_PEAK_DB))


def _without_hum(samples: Samples, rate: int) -> Samples:
    """Mains hum and rumble can be louder than speech that a model hears well through them."""
    half = max(1, rate // 800)
    kernel = np.full(2 * half + 1, -1 / (2 * half + 1))
    kernel[half] += 1
    twice = np.convolve(kernel, kernel).astype(np.float32)  # -60 dB at 60 Hz, -6 dB at 300 Hz
    if len(samples) < len(twice):
        return samples
    return np.pad(np.convolve(samples, twice, "valid"), 2 * half, mode="reflect")


def _smooth(values: Levels, width: int) -> Levels:
    weights = np.hanning(width + 2)[1:-1]
    padded = np.pad(values, (width // 2, (width - 1) // 2), mode="edge")
    return np.convolve(padded, weights / weights.sum(), "valid")


def _runs(flags: NDArray[np.bool_], shortest: int) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return [(start, end) for start, end in edges.tolist() if end - start >= shortest]


def _gaps(levels: Levels) -> Iterator[tuple[int, int]]:
    """What to leave out of each long pause. A faint speaker passes for a pause, but is kept."""
    floor, peak = np.percentile(levels, [5, 99])
    for start, end in _runs(levels < floor + _QUIET_SHARE * (peak - floor), _LONG_PAUSE_STEPS):
        inside = levels[start:end]
        if still := _runs(inside < np.percentile(inside, 10) + _FLOOR_DB, _FLOOR_STEPS):
            first, last = (start + edge for edge in max(still, key=lambda run: run[1] - run[0]))
            margin = min(_MARGIN_STEPS, (last - first) // 2)
            yield first + margin * (first > 0), last - margin * (last < len(levels))


class _Pauses:
    def __init__(self, samples: Samples, rate: int, longest: int) -> None:
        self.levels = _levels(_without_hum(samples, rate), rate // _STEPS_PER_SECOND)
        self.dead = _dead(samples, rate // _STEPS_PER_SECOND)
        self.longest = longest

    def spans(self) -> list[tuple[int, int]]:
        gaps = _runs(self.dead, _DEAD_STEPS)
        edges = [0, *(edge for gap in gaps for edge in gap), len(self.levels)]
        pairs = zip(edges[::2], edges[1::2], strict=True)
        return [span for start, end in pairs for span in self._split(start, end)]

    def _split(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        if not len(levels := self.levels[start:end]):
            return
        near = _smooth(levels, 10)
        if gaps := list(_gaps(near)):
            edges = [start, *(start + edge for gap in gaps for edge in gap), end]
            for first, last in zip(edges[::2], edges[1::2], strict=True):
                yield from self._split(first, last)
            return
        if len(levels) <= self.longest:
            yield start, end
            return
        # The quietest moment of the widest, deepest pause, and not too near an end.
        edge = min(_LONG_PAUSE_STEPS, self.longest // 4)
        cut = start + edge + int((near + 3 * _smooth(levels, 150))[edge:-edge].argmin())
        yield from self._split(start, cut)
        yield from self._split(cut, end)
