"""Recordings for a model that reads windows of a fixed length, and the transcripts of windows."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.loading import Samples
from asrlab.audio.pauses import FRAMES_PER_SECOND, quiet_spans, split_at_pauses
from asrlab.runtime.transcript import NBest, Segment, Transcript, Word
from asrlab.search.interface.windows import WindowGap, WindowResult, WindowWord
from asrlab.text.scripts import join_written

_MIN_RESUMED_SECONDS = 1.0  # a window is resumed only with this much behind, and this much ahead
_SKIPPED_SECONDS = 2.0  # of sound between two segments, which is then decoded again
# Such sound may be noise, for which a decoder invents a few words or repeats them. Its text is kept
# only with this many distinct words, this many per second, and this geometric mean of confidence.
_MIN_RECOVERED_WORDS = 4
_MIN_RECOVERED_WORDS_PER_SECOND = 1.0
_MIN_RECOVERED_CONFIDENCE = 0.25
# Attention gives a pause, and often the end of the word before it, to the word after it. So in a
# word's time, sound after a pause counts this many times as much as sound before it.
_AFTER_PAUSE_WEIGHT = 4
_SENTENCE_ENDS = tuple(".?!\u2026\u3002\uff1f\uff01\u061f\u0964")
_SENTENCE_PAUSE_SECONDS = 0.1  # a full stop with a shorter pause may be that of "Mr."


def split_into_windows(
    blocks: Iterable[Samples], rate: int, window_seconds: float, vad: bool = True
) -> Iterator[tuple[int, Samples]]:
    """Cut a recording at pauses into windows that are as full as they can be.

    Yields as `split_at_pauses` does. A recording that fits one window stays whole. In a longer one,
    silence takes the place of what that function leaves out of a pause.
    """
    window_size = round(window_seconds * rate)
    window_start = 0
    window: Samples | None = None
    for first_sample, piece in split_at_pauses(blocks, rate, window_seconds / 2, vad=vad):
        if window is not None and first_sample + len(piece) - window_start <= window_size:
            pause = np.zeros(first_sample - window_start - len(window), np.float32)
            window = np.concatenate([window, pause, piece])
            continue
        if window is not None:
            yield window_start, window
        window_start, window = first_sample, piece
    if window is not None:
        yield window_start, window


def window_transcript(
    text: str, result: WindowResult, nbest: NBest, samples: Samples, rate: int
) -> Transcript:
    """Return the transcript of a window. If its text stops early, so does its `end`."""
    end = len(samples) / rate
    skipped = _first_skipped_speech(result.gaps, samples, rate)
    if skipped:
        text = skipped.text_before
        nbest = [(text, score) for _, score in nbest[:1]]
        result = WindowResult(result.words[: skipped.words_before], result.language, skipped.start)
    resume_at = result.resume_at or 0.0
    if _MIN_RESUMED_SECONDS <= resume_at <= end - _MIN_RESUMED_SECONDS:
        end = resume_at
    words = fit_words(result.words, samples[: round(end * rate)], rate)
    segments = _make_segments(words, [word.starts_segment for word in result.words])
    transcript = Transcript.of(
        text, words=words, segments=segments, language=result.language, nbest=nbest, end=end
    )
    if skipped:
        transcript.skipped_until = min(skipped.end, len(samples) / rate)
    return transcript


def is_recovered_speech(transcript: Transcript, samples: Samples, rate: int) -> bool:
    """Return whether to trust the transcript of sound that the decoder first passed over."""
    words = transcript.words or ()
    sound_seconds = _sound_seconds(_pauses(samples, rate), 0, transcript.end)
    distinct = {word.text for word in words}
    if len(distinct) < max(_MIN_RECOVERED_WORDS, _MIN_RECOVERED_WORDS_PER_SECOND * sound_seconds):
        return False
    confidences = [max(word.confidence, 0.001) for word in words]  # they are rounded
    return geometric_mean(confidences) >= _MIN_RECOVERED_CONFIDENCE


def _first_skipped_speech(
    gaps: Sequence[WindowGap], samples: Samples, rate: int
) -> WindowGap | None:
    """Return the first gap that holds a long sound. A decoder sometimes jumps over sentences."""
    pauses = _pauses(samples, rate)
    for gap in gaps:
        end = min(gap.end, len(samples) / rate)
        has_sound = end > gap.start and _sound_seconds(pauses, gap.start, end) >= _SKIPPED_SECONDS
        if has_sound and gap.start >= _MIN_RESUMED_SECONDS:
            return gap
    return None


def _sound_seconds(pauses: NDArray[np.float64], start: float, end: float) -> float:
    """Return how much of a stretch is outside `pauses` (n, 2)."""
    return float(end - start - np.diff(pauses.clip(start, end)).sum())


def _pauses(samples: Samples, rate: int) -> NDArray[np.float64]:
    """Return the start and end of each pause in seconds, as (n, 2)."""
    return np.array(quiet_spans(samples, rate), np.float64).reshape(-1, 2) / FRAMES_PER_SECOND


def fit_words(timed: Sequence[WindowWord], samples: Samples, rate: int) -> list[Word]:
    """Return the words within their clip, and without the pauses that attention gives to them."""
    seconds = len(samples) / rate
    pauses = _pauses(samples, rate)
    words = []
    for word in timed:
        start, end = _main_sound(min(word.start, seconds), min(word.end, seconds), pauses)
        words.append(Word(word.text, round(start, 3), round(end, 3), round(word.probability, 3)))
    return words


def _main_sound(start: float, end: float, pauses: NDArray[np.float64]) -> tuple[float, float]:
    """Return the main part of a stretch between `pauses` (n, 2); if it has none, all of it."""
    inside = pauses[(pauses[:, 1] > start) & (pauses[:, 0] < end)].clip(start, end)
    parts = np.concatenate([[start], inside.flatten(), [end]]).reshape(-1, 2)
    weights = np.full(len(parts), _AFTER_PAUSE_WEIGHT)
    weights[0] = 1
    first, last = parts[(weights * np.diff(parts)[:, 0]).argmax()].tolist()
    return (first, last) if last - first >= 1 / FRAMES_PER_SECOND else (start, end)


def _make_segments(words: Sequence[Word], starts_segment: Sequence[bool]) -> list[Segment]:
    """Group words as the time tokens do, or if there were none, into sentences."""
    has_time_tokens = any(starts_segment)
    groups: list[list[Word]] = []
    for word, is_first in zip(words, starts_segment, strict=True):
        if not groups or (is_first if has_time_tokens else _starts_sentence(groups[-1][-1], word)):
            groups.append([])
        groups[-1].append(word)
    return [
        Segment(join_written([word.text for word in group]), group[0].start, group[-1].end)
        for group in groups
    ]


def _starts_sentence(previous: Word, word: Word) -> bool:
    has_pause = word.start - previous.end >= _SENTENCE_PAUSE_SECONDS
    return has_pause and previous.text.endswith(_SENTENCE_ENDS)
