"""Word times: from the encoder frames of tokens to the seconds of words."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.runtime.transcript import Word
from asrlab.search.algorithms.viterbi import BAND, BLANK_FRAME, viterbi
from asrlab.search.interface.hypothesis import SpokenWord
from asrlab.text.vocab import UNKNOWN

_UNKNOWN_SPELLING = "\ufffd"  # the one character that `Vocabulary.spell` gives for <unk>


class Span(NamedTuple):
    """The start and end of a token or character in seconds, and the token's probability."""

    start: float
    end: float
    probability: float


def align_tokens(
    log_probs: NDArray[np.float32],
    times: NDArray[np.float64],
    step: float,
    tokens: Sequence[int],
    blank_id: int,
) -> list[Span] | None:
    """Return the span of each token by CTC forced alignment, or None if the tokens do not fit.

    `log_probs` is (frames, units), and `tokens` and `blank_id` are its columns. Frame i begins at
    `times[i]` seconds and lasts `step` seconds. A token's probability is that of its best frame.
    """
    if not tokens:
        return []
    ids = np.array(tokens)
    path = viterbi(np.ascontiguousarray(log_probs), ids, blank_id, BAND)
    frames = np.flatnonzero(path != BLANK_FRAME)
    if not len(frames):
        return None
    # Each token has one run of `frames`. `firsts` and `lasts` index the ends of those runs.
    positions = path[frames]  # in `tokens`
    firsts = np.flatnonzero(np.diff(positions, prepend=-1))
    lasts = np.append(firsts[1:], len(frames)) - 1
    starts = times[frames[firsts]]
    ends = times[frames[lasts]] + step
    probabilities = np.exp(np.maximum.reduceat(log_probs[frames, ids[positions]], firsts))
    rows = zip(starts.tolist(), ends.tolist(), probabilities.tolist(), strict=True)
    return [Span(*row) for row in rows]


def make_words(spellings: Sequence[str], spans: Sequence[Span], seconds: float) -> list[Word]:
    """Group timed tokens into words, which do not overlap and end within `seconds`.

    `spellings` has each token's characters, with spaces where words part. A token may be a part of
    a word or hold several, so times pass from tokens to characters, and from those to words.
    """
    character_spans = []
    for spelling, span in zip(spellings, spans, strict=True):
        character_spans += [span] * len(spelling.replace(" ", ""))
    remaining = iter(_divide_shared_frames(character_spans))
    words = []
    for text in "".join(spellings).split():
        characters = [next(remaining) for _ in text]
        start = round(min(characters[0].start, seconds), 3)
        end = round(min(characters[-1].end, seconds), 3)
        confidence = round(min(span.probability for span in characters), 3)
        words.append(Word(text.replace(_UNKNOWN_SPELLING, UNKNOWN), start, end, confidence))
    return words


def group_phones(spoken: Sequence[SpokenWord], spans: Sequence[Span], seconds: float) -> list[Word]:
    """Give each word the time of its phones, whose `spans` are in order, within `seconds`."""
    words = []
    first = 0
    for text, phone_count in spoken:
        phones = spans[first : first + phone_count]
        first += phone_count
        start = round(min(phones[0].start, seconds), 3)
        end = round(min(phones[-1].end, seconds), 3)
        confidence = round(min(span.probability for span in phones), 3)
        words.append(Word(text, start, end, confidence))
    return words


def _divide_shared_frames(spans: Sequence[Span]) -> list[Span]:
    """Give characters that begin in the same frame equal parts of their time, so none overlap."""
    groups = [list(group) for _, group in groupby(spans, key=lambda span: span.start)]
    divided = []
    for index, group in enumerate(groups):
        start = group[0].start
        end = group[-1].end
        if index + 1 < len(groups):
            end = min(end, groups[index + 1][0].start)
        duration = (end - start) / len(group)
        for i, span in enumerate(group):
            divided.append(Span(start + i * duration, start + (i + 1) * duration, span.probability))
    return divided
