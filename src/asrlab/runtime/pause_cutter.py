"""Cutting live audio into utterances at its pauses, for a model that cannot stream."""

from typing import NamedTuple

import numpy as np

from asrlab.audio.loading import Resampler, Samples
from asrlab.audio.pauses import is_silent, quietest
from asrlab.audio.voice import VoiceDetector
from asrlab.runtime.acoustic import AcousticModel

PAUSE_SECONDS = 0.7
_STEP_SECONDS = 0.1  # audio is examined in steps of this, so that packet sizes change no cut
_LEAD_SECONDS = 0.8  # kept before speech, which the detector needs a moment to notice
_TAIL_SECONDS = 0.3  # kept after speech
_LEVEL_SECONDS = 0.5  # the least in which levels tell steady noise from speech


class Cut(NamedTuple):
    """One utterance, at the model's rate."""

    start: float  # seconds from the start of the stream
    samples: Samples


class PauseCutter:
    """Takes audio at `sample_rate` Hz, and gives each utterance once a pause has followed it.

    An utterance that grows too long for one clip of the model is cut at a quiet moment.
    """

    def __init__(self, acoustic: AcousticModel, sample_rate: int) -> None:
        self._rate = acoustic.rate
        self._resampler = Resampler(sample_rate, acoustic.rate)
        self._detector = VoiceDetector(acoustic.rate) if acoustic.config.vad else None
        max_seconds = acoustic.family.window_seconds() or 2 * acoustic.config.piece_seconds
        self._max_samples = self._to_samples(max_seconds)
        self._buffer: Samples = np.zeros(0, np.float32)
        self._start = 0  # the index in the stream of the buffer's first sample
        # These two are indices in the stream too.
        self._examined_end = 0
        self._speech_end = 0

    def feed(self, samples: Samples) -> list[Cut]:
        """Take the next mono samples. Returns the utterances that they end."""
        return self._advance(self._resampler.convert(samples))

    def finish(self) -> list[Cut]:
        """End the stream. Returns the remaining utterances; the last may hold no speech."""
        cuts = self._advance(self._resampler.flush())
        if len(self._buffer):
            cuts.append(self._take(len(self._buffer)))
        return cuts

    def _advance(self, samples: Samples) -> list[Cut]:
        self._buffer = np.concatenate([self._buffer, samples])
        step = self._to_samples(_STEP_SECONDS)
        cuts = []
        while self._examined_end + step <= self._start + len(self._buffer):
            self._examine(step)
            examined = self._examined_end - self._start
            speech_end = self._speech_end - self._start
            if speech_end <= 0:
                self._take(max(0, examined - self._to_samples(_LEAD_SECONDS)))
            elif examined - speech_end >= self._to_samples(PAUSE_SECONDS):
                cuts.append(self._take(speech_end + self._to_samples(_TAIL_SECONDS)))
            elif examined >= self._max_samples:
                half = self._max_samples // 2
                second_half = self._buffer[half : self._max_samples]
                cuts.append(self._take(half + quietest(second_half, self._rate)))
        return cuts

    def _examine(self, count: int) -> None:
        """Look for speech in the next `count` samples. Without a detector, any sound counts."""
        self._examined_end += count
        examined = self._buffer[: self._examined_end - self._start]
        if self._detector:
            self._detector.add(examined[-count:])
            self._speech_end = self._detector.speech_end
            return
        window = examined[-self._to_samples(_LEVEL_SECONDS) :]
        if not is_silent(window, self._rate):
            self._speech_end = self._examined_end - len(window) + count

    def _take(self, count: int) -> Cut:
        """Remove the first `count` samples from the buffer, and return them."""
        cut = Cut(self._start / self._rate, self._buffer[:count])
        self._buffer = self._buffer[count:]
        self._start += count
        return cut

    def _to_samples(self, seconds: float) -> int:
        return round(seconds * self._rate)
