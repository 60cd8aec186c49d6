"""From the paths that a search has finished to hypotheses, in any back end. Imports no torch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from asrlab.models.whisper.tokenizer import WhisperTokenizer
from asrlab.models.whisper.words import group_words
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.windows import WindowGap, WindowOptions, WindowResult, WindowWord

_CONFIDENT_LOG_PROB = -1.0  # per token; a text above this is kept, whatever `<|nospeech|>` says


class Path(NamedTuple):
    """A text that a search has finished."""

    tokens: list[int]  # with any time tokens, and without the end token
    log_prob: float  # of all tokens that the search chose, the end token included
    is_cut: bool = False  # by the guard against loops, or by the decoder's last position
    bonus: float = 0.0  # for hotwords

    def per_token(self, score: float) -> float:
        """Return a score divided by the path's length, so that a short text has no advantage."""
        return score / (len(self.tokens) + 1)

    @property
    def score(self) -> float:
        return self.per_token(self.log_prob + self.bonus)

    @property
    def is_unlikely(self) -> bool:
        """Whether the text is doubtful enough for a likely `<|nospeech|>` to overrule it."""
        return self.per_token(self.log_prob) < _CONFIDENT_LOG_PROB


def hypotheses(
    paths: Sequence[Path], options: WindowOptions, result: WindowResult | None = None
) -> list[Hypothesis]:
    """Return a window's n-best list. `result` belongs to the first of its `paths`."""
    nbest = [_hypothesis(path, options) for path in paths]
    nbest[0] = replace(nbest[0], window=result)
    return nbest


def _hypothesis(path: Path, options: WindowOptions) -> Hypothesis:
    if not options.beam:
        return Hypothesis(path.tokens)
    scores = {"acoustic": path.per_token(path.log_prob), "language": path.per_token(path.bonus)}
    return Hypothesis(path.tokens, scores=scores)


def window_result(
    tokenizer: WhisperTokenizer, path: Path, words: Sequence[WindowWord], language: str
) -> WindowResult:
    """Return what a window's best `path`, with its timed `words`, says besides its text."""
    resume_at = _resume_time(tokenizer, path, words)
    gaps = _gaps(tokenizer, path.tokens)
    return WindowResult(words, language if words else None, resume_at, gaps)


def _resume_time(
    tokenizer: WhisperTokenizer, path: Path, words: Sequence[WindowWord]
) -> float | None:
    """Return the second from which a window must be decoded again, or None if it is done.

    A text that ends with two time tokens has opened a segment and left it for the next window.
    """
    if not words:
        return None
    if path.is_cut:
        return words[-1].end
    if min(path.tokens[-2:]) >= tokenizer.first_time_id:
        return tokenizer.seconds(path.tokens[-2])
    return None


def _gaps(tokenizer: WhisperTokenizer, tokens: Sequence[int]) -> list[WindowGap]:
    """Return what lies between each closing time token and the next opening one."""
    gaps = []
    for place in range(1, len(tokens)):
        if tokens[place - 1] < tokenizer.first_time_id <= tokens[place]:
            start = tokenizer.seconds(tokens[place])
            end = tokenizer.seconds(tokens[place + 1]) if place + 1 < len(tokens) else math.inf
            word_count = len(group_words(tokenizer, tokens[:place]))
            gaps.append(WindowGap(start, end, tokenizer.decode(tokens[:place]), word_count))
    return gaps
