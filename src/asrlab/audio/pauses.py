"""Pauses: silence and endpoints by loudness, and cutting recordings where no voice is heard.

A level is the power of a frame in dB relative to full scale. A frame lasts 10 ms, or 100 ms where
it is called coarse, and frames do not overlap. Each `rate` is in Hz.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from asrlab.audio import voice
from asrlab.audio.loading import Samples

FRAMES_PER_SECOND = 100
_COARSE_FRAMES_PER_SECOND = 10
_POWER_FLOOR = 1e-16
_LOWEST_DB = -160  # the level of that floor

# Digital silence, which an editor or a noise gate makes, is below any microphone's noise.
_DIGITAL_SILENCE_DB = -85.0
_DIGITAL_SILENCE_BELOW_PEAK_DB = 60.0  # it is also far below the speech, however quiet that is
_MIN_DIGITAL_SILENCE_FRAMES = 20  # a shorter run of it does not cut a recording

# Stationary noise, such as hum or hiss.
_STATIONARY_RANGE_DB = 3.0  # the level of speech, even in loud noise, varies by more than this
_MIN_STATIONARY_COARSE_FRAMES = 5  # a shorter steady stretch may be a vowel
_ENDPOINT_MARGIN_COARSE_FRAMES = 2  # kept after the speech, when such noise follows it
_MIN_PEAK_TO_PEAK = 1e-4  # of a waveform with speech; about three steps of a 16-bit sample
_HUM_FILTER_HZ = 400  # the high-pass filter averages over about one period of this

# Long pauses in the voice detector's speech, whose middle is left out.
_LONG_PAUSE_FRAMES = 70
_FRAMES_BEFORE_SPEECH = 45  # are kept, since the detector needs time to notice a word
_FRAMES_AFTER_SPEECH = 25
_SPEECH_COST_DB = 30  # in forcing a cut, certain speech counts as this much louder than none

# Short pauses, which are left out of the times of words.
_NOISE_PERCENTILE = 5  # of a clip's levels: its noise floor
_SPEECH_PERCENTILE = 99  # of a clip's levels: its loudest speech
_QUIET_THRESHOLD = 0.3  # as a share of the way from the noise floor up to the speech
_QUIET_BELOW_SPEECH_DB = 35.0  # a frame this far below the speech is quiet, whatever the floor
_MIN_QUIET_FRAMES = 15  # a shorter run may be the closure of a stop consonant

# Widths of the windows that smooth the levels.
_NARROW_SMOOTHING_FRAMES = 10
_QUIET_POINT_SMOOTHING_FRAMES = 20
_WIDE_SMOOTHING_FRAMES = 150
_WIDE_SMOOTHING_WEIGHT = 3  # against 1 for the narrow window, in choosing where to force a cut

_PIECES_PER_WINDOW = 4  # a long recording is examined in windows as long as this many pieces

Levels = NDArray[np.float64]  # (frames,), in dB
Span = tuple[int, int]  # a first frame, and the frame after the last


def is_silent(samples: Samples, rate: int) -> bool:
    """Return whether a waveform holds only silence or stationary noise.

    A model that never met such audio would make up words for it. Under half a second is too short
    to call stationary, and is silent only if it is constant.
    """
    if len(samples) < rate // 2:
        return not len(samples) or samples.min() == samples.max()
    if np.ptp(samples) < _MIN_PEAK_TO_PEAK:
        return True
    frame_count = len(samples) // (rate // _COARSE_FRAMES_PER_SECOND)
    # The first second settles most clips.
    if frame_count > _COARSE_FRAMES_PER_SECOND and not _starts_steadily(
        samples, rate, _COARSE_FRAMES_PER_SECOND
    ):
        return False
    return _starts_steadily(samples, rate, frame_count)


def sound_start(samples: Samples, rate: int) -> int:
    """Return the index of the first sample after leading digital silence; 0 if all is silence.

    The waveform must last at least one frame.
    """
    frame_size = rate // FRAMES_PER_SECOND
    first_frame = int(_is_digital_silence(samples, frame_size).argmin())
    return first_frame * frame_size


def sound_end(samples: Samples, rate: int, pause: int) -> int | None:
    """Return the endpoint of an utterance as a sample index, or None if it has not ended.

    It has ended if the last `pause` samples or more are digital silence or stationary noise.
    """
    frame_size = rate // _COARSE_FRAMES_PER_SECOND
    if len(samples) < max(pause, frame_size):
        return None
    # Time is reversed from here on, so that frames count back from the end.
    is_silence = _is_digital_silence(samples[::-1], frame_size)
    trailing_silence = int(np.logical_and.accumulate(is_silence).sum()) * frame_size
    if trailing_silence >= pause:
        return len(samples) - trailing_silence
    if not _starts_steadily(samples[::-1], rate, _MIN_STATIONARY_COARSE_FRAMES):
        return None  # which spares filtering the rest
    levels = _frame_levels(_remove_hum(samples, rate)[::-1], frame_size)
    range_so_far = np.maximum.accumulate(levels) - np.minimum.accumulate(levels)
    trailing_noise = int((range_so_far < _STATIONARY_RANGE_DB).sum()) * frame_size
    if trailing_noise < max(pause, _MIN_STATIONARY_COARSE_FRAMES * frame_size):
        return None
    return len(samples) - trailing_noise + _ENDPOINT_MARGIN_COARSE_FRAMES * frame_size


def quietest(samples: Samples, rate: int) -> int:
    """Return the index of the sample in the middle of the fifth of a second with least energy."""
    frame_size = rate // FRAMES_PER_SECOND
    levels = _frame_levels(_remove_hum(samples, rate), frame_size)
    if not len(levels):
        return len(samples) // 2
    frame = int(_smooth(levels, _QUIET_POINT_SMOOTHING_FRAMES).argmin())
    return frame * frame_size + frame_size // 2


def quiet_spans(samples: Samples, rate: int) -> list[Span]:
    """Return the pauses between the words of a clip, as runs of frames far below speech."""
    levels = _frame_levels(_remove_hum(samples, rate), rate // FRAMES_PER_SECOND)
    if not len(levels):
        return []
    noise_db, speech_db = np.percentile(levels, [_NOISE_PERCENTILE, _SPEECH_PERCENTILE])
    depth_db = min((1 - _QUIET_THRESHOLD) * (speech_db - noise_db), _QUIET_BELOW_SPEECH_DB)
    return _true_runs(levels < speech_db - depth_db, _MIN_QUIET_FRAMES)


def split_at_pauses(
    blocks: Iterable[Samples],
    rate: int,
    piece_seconds: float,
    *,
    keep_short: bool = True,
    vad: bool = True,
) -> Iterator[tuple[int, Samples]]:
    """Cut a recording that arrives in `blocks` into pieces of at most `piece_seconds`.

    Yields the index of each piece's first sample, and its waveform. Long stretches in which the
    voice detector finds no speech are left out; without `vad`, only digital silence is. With
    `keep_short`, a recording of up to twice `piece_seconds` stays whole, whatever it holds. Memory
    is bounded, and the cuts do not depend on the sizes of the blocks.
    """
    frame_size = rate // FRAMES_PER_SECOND
    piece_frames = round(piece_seconds * FRAMES_PER_SECOND)
    window_frames = _PIECES_PER_WINDOW * piece_frames
    window_size = window_frames * frame_size
    buffer = np.zeros(0, np.float32)
    buffer_start = 0  # the index in the recording of the buffer's first sample
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        while len(buffer) > window_size:
            # A piece that ends near the window's end is examined again, with the audio after it.
            resume_frame = window_frames - piece_frames
            for start, end in _Segmenter(buffer[:window_size], rate, piece_frames, vad).pieces():
                if end > resume_frame:
                    resume_frame = start
                    break
                piece = buffer[start * frame_size : end * frame_size].copy()
                yield buffer_start + start * frame_size, piece
            buffer = buffer[resume_frame * frame_size :]
            buffer_start += resume_frame * frame_size
    if keep_short and buffer_start == 0 and len(buffer) <= 2 * piece_seconds * rate:
        yield 0, buffer
        return
    for start, end in _Segmenter(buffer, rate, piece_frames, vad).pieces():
        yield buffer_start + start * frame_size, buffer[start * frame_size : end * frame_size]


class _Segmenter:
    """Cuts one window of audio into pieces of at most `max_frames` frames.

    It cuts first at digital silence, then at long pauses, and last, in what is still too long, at
    the point that is quietest and least like speech.
    """

    def __init__(self, samples: Samples, rate: int, max_frames: int, vad: bool) -> None:
        self._samples = samples
        self._rate = rate
        self._frame_size = rate // FRAMES_PER_SECOND
        self._costs = _frame_levels(_remove_hum(samples, rate), self._frame_size)  # of a cut, in dB
        self._max_frames = max_frames
        self._vad = vad

    def pieces(self) -> Iterator[Span]:
        """Yield the pieces of the whole window, in order."""
        is_silence = _is_digital_silence(self._samples, self._frame_size)
        gaps = _true_runs(is_silence, _MIN_DIGITAL_SILENCE_FRAMES)
        for start, end in _spans_between(gaps, len(is_silence)):
            is_speech = ~is_silence[start:end]
            if self._vad:
                found = self._detect_voice(start, end)
                is_speech &= found.is_speech
                self._costs[start:end] += _SPEECH_COST_DB * found.probabilities
            for first, last in _speech_spans(is_speech):
                yield from self._split(start + first, start + last)

    def _detect_voice(self, start: int, end: int) -> voice.VoiceFrames:
        """Return what a new voice detector finds in each of the frames `start:end`."""
        samples = self._samples[start * self._frame_size : end * self._frame_size]
        found = voice.VoiceDetector(self._rate).add(samples, last=True)
        seconds = np.arange(end - start) * self._frame_size / self._rate
        indices = (seconds / voice.FRAME_SECONDS).astype(int)
        return voice.VoiceFrames(found.probabilities[indices], found.is_speech[indices])

    def _split(self, start: int, end: int) -> Iterator[Span]:
        """Yield the frames `start:end` in pieces that are short enough."""
        if end - start <= self._max_frames:
            yield start, end
            return
        costs = self._costs[start:end]
        # The wide window finds the longest, deepest dip, and the narrow one its lowest point.
        smoothed = _smooth(costs, _NARROW_SMOOTHING_FRAMES)
        smoothed += _WIDE_SMOOTHING_WEIGHT * _smooth(costs, _WIDE_SMOOTHING_FRAMES)
        margin = min(_LONG_PAUSE_FRAMES, self._max_frames // 4)  # no cut this near an end
        cut = start + margin + int(smoothed[margin:-margin].argmin())
        yield from self._split(start, cut)
        yield from self._split(cut, end)


def _speech_spans(is_speech: NDArray[np.bool_]) -> list[Span]:
    """Return the stretches of speech between long pauses, each with a margin on either side."""
    length = len(is_speech)
    if not is_speech.any():
        return []
    gaps = [
        (
            start + _FRAMES_AFTER_SPEECH if start > 0 else 0,
            end - _FRAMES_BEFORE_SPEECH if end < length else length,
        )
        for start, end in _true_runs(~is_speech, _LONG_PAUSE_FRAMES)
    ]
    return [(start, end) for start, end in _spans_between(gaps, length) if start < end]


def _starts_steadily(samples: Samples, rate: int, frame_count: int) -> bool:
    """Return whether the first `frame_count` coarse frames have the one level of steady noise."""
    frame_size = rate // _COARSE_FRAMES_PER_SECOND
    start = samples[: (frame_count + 1) * frame_size]  # the filter reads into the next frame
    levels = _frame_levels(_remove_hum(start, rate), frame_size)[:frame_count]
    return bool(np.ptp(levels) < _STATIONARY_RANGE_DB)


def _frame_levels(samples: Samples, frame_size: int) -> Levels:
    """Return the level of each whole frame of `frame_size` samples, without its DC offset."""
    frame_count = len(samples) // frame_size
    frames = samples[: frame_count * frame_size].reshape(-1, frame_size)
    levels: Levels = 10 * np.log10(frames.var(axis=1, dtype=np.float64) + _POWER_FLOOR)
    return levels


def _is_digital_silence(samples: Samples, frame_size: int) -> NDArray[np.bool_]:
    """Return, as (frames,), whether each frame is digital silence. A constant frame always is."""
    levels = _frame_levels(samples, frame_size)
    peak_db = levels.max(initial=_LOWEST_DB)
    threshold_db = min(_DIGITAL_SILENCE_DB, peak_db - _DIGITAL_SILENCE_BELOW_PEAK_DB)
    return levels <= max(_LOWEST_DB, threshold_db)


def _remove_hum(samples: Samples, rate: int) -> Samples:
    """High-pass a waveform: -60 dB at 60 Hz and -6 dB at 300 Hz, with no delay.

    Mains hum and rumble can be louder than speech that a model recognises well through them.
    """
    half_width = max(1, rate // (2 * _HUM_FILTER_HZ))
    width = 2 * half_width + 1
    first_pass = np.full(width, -1 / width)  # a sample less the moving average around it
    first_pass[half_width] += 1
    kernel = np.convolve(first_pass, first_pass).astype(np.float32)  # two such passes
    if len(samples) < len(kernel):
        return samples
    filtered = np.convolve(samples, kernel, "valid")
    return np.pad(filtered, 2 * half_width, mode="reflect")


def _smooth(levels: Levels, width: int) -> Levels:
    """Return the centred moving average of `levels` under a Hann window of `width` frames."""
    weights = np.hanning(width + 2)[1:-1]  # without the zeros at its ends
    padded = np.pad(levels, (width // 2, (width - 1) // 2), mode="edge")
    return np.convolve(padded, weights / weights.sum(), "valid")


def _true_runs(flags: NDArray[np.bool_], min_length: int) -> list[Span]:
    """Return each run of at least `min_length` consecutive true values."""
    changes = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    runs = changes.reshape(-1, 2).tolist()
    return [(start, end) for start, end in runs if end - start >= min_length]


def _spans_between(gaps: list[Span], length: int) -> Iterator[Span]:
    """Return what the ordered `gaps` leave of the frames `0:length`. A span may be empty."""
    edges = [0, *chain.from_iterable(gaps), length]
    return zip(edges[::2], edges[1::2], strict=True)
