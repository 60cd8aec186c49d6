"""From the frames of tokens to the times of words."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.runtime.transcript import Word
from asrlab.search._viterbi import BAND, viterbi
from asrlab.text.vocab import UNKNOWN


class Span(NamedTuple):
    """When a token was heard, in seconds, and how surely."""

    start: float
    end: float
    probability: float


def align_tokens(
    log_probs: NDArray[np.float32], times: NDArray[np.float64], step: float, tokens: Sequence[int]
) -> list[Span] | None:
    """Over CTC frames that begin at `times` and last `step`. None if the tokens do not fit."""
    if not tokens:
        return []
    ids = np.array(tokens)
    path = viterbi(np.ascontiguousarray(log_probs), ids, BAND)
    if not len(frames := np.flatnonzero(path >= 0)):
        return None
    firsts = np.flatnonzero(np.diff(path[frames], prepend=-1))
    lasts = np.append(firsts[1:], len(frames)) - 1
    best = np.maximum.reduceat(log_probs[frames, ids[path[frames]]], firsts)
    columns = (times[frames[firsts]], times[frames[lasts]] + step, np.exp(best))
    return [Span(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def make_words(spellings: Sequence[str], spans: Sequence[Span], seconds: float) -> list[Word]:
    """From each token's `Vocabulary.spell`. The words are in order, and within `seconds`."""
    pairs = list(zip(spellings, spans, strict=True))
    letters = iter(_share_frames([span for text, span in pairs for _ in text.replace(" ", "")]))
    words = []
    for text in "".join(spellings).split():
        own = [next(letters) for _ in text]
        start, end = (round(min(time, seconds), 3) for time in (own[0].start, own[-1].end))
        confidence = round(min(span.probability for span in own), 3)
        words.append(Word(text.replace("\ufffd", UNKNOWN), start, end, confidence))
    return words


def _share_frames(spans: Sequence[Span]) -> list[Span]:
    """Characters that begin in the same frame get equal parts of it, so that none overlap."""
    groups = [list(group) for _, group in groupby(spans, key=lambda span: span.start)]
    shared = []
    for index, group in enumerate(groups):
        start, end = group[0].start, group[-1].end
        if index + 1 < len(groups):
            end = min(end, groups[index + 1][0].start)
        part = (end - start) / len(group)
        shared += [
            Span(start + i * part, start + (i + 1) * part, span.probability)
            for i, span in enumerate(group)
        ]
    return shared
