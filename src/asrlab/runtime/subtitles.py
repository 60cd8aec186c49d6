"""Grouping timed words into subtitles of one line, or of two balanced lines.

A width is in columns, of which a Han or other wide character takes two and a combining mark none.
"""

import math
from bisect import bisect_right
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple
from unicodedata import category

from rich.cells import cell_len

from asrlab.runtime.transcript import Word
from asrlab.text.scripts import join_written

_LINE_WIDTH = 42
_MAX_SECONDS = 6.0  # of speech in one subtitle
_MAX_PAUSE_SECONDS = 1.0  # a longer pause starts a new subtitle

# The grouping with the least cost is chosen. Each subtitle costs 1, and these are added.
_FULL_COST = 0.5  # times the square of how full it is, which shares the words out evenly
_ORPHAN_COST = 2.0  # if it, or one of its lines, has a single word
_PUNCTUATION_COST = -0.2  # if it ends with a mark of punctuation
_PAUSE_COST = -0.4  # for each second of the pause after it


class Subtitle(NamedTuple):
    """The lines of one subtitle, and the seconds at which its speech starts and ends."""

    start: float
    end: float
    lines: list[str]


def make_subtitles(words: Sequence[Word], breaks: Container[float] = ()) -> Iterator[Subtitle]:
    """Yield the subtitles of `words` in order. A word that starts at one of `breaks` starts one."""
    if not words:
        return
    starts = [
        index
        for index, (previous, word) in enumerate(pairwise(words), 1)
        if word.start in breaks or word.start - previous.end > _MAX_PAUSE_SECONDS
    ]
    for first, end in pairwise([0, *starts, len(words)]):
        yield from _Passage(words[first:end]).subtitles()


class _Passage:
    """Words with no forced break among them. `first` and `end` bound some, as a slice does."""

    def __init__(self, words: Sequence[Word]) -> None:
        self._words = words
        # The columns at which each word would start and end, if all were on one line.
        self._starts = [0]
        self._ends = [cell_len(words[0].text)]
        for previous, word in pairwise(word.text for word in words):
            space = max(0, len(join_written([previous, word])) - len(previous) - len(word))
            self._starts.append(self._ends[-1] + space)
            self._ends.append(self._starts[-1] + max(1, cell_len(word)))

    def subtitles(self) -> list[Subtitle]:
        """Return the grouping with the least cost, found by dynamic programming."""
        count = len(self._words)
        costs = [0.0] + [math.inf] * count  # of the best grouping of the first so many words
        firsts = [0] * (count + 1)  # the first word of that grouping's last subtitle
        for end in range(1, count + 1):
            for first in reversed(range(end)):
                if end - first > 1 and not self._fits(first, end):
                    break
                cost = costs[first] + self._cost(first, end)
                if cost < costs[end]:
                    costs[end] = cost
                    firsts[end] = first
        subtitles = []
        end = count
        while end:
            subtitles.append(self._subtitle(firsts[end], end))
            end = firsts[end]
        return subtitles[::-1]

    def _width(self, first: int, end: int) -> int:
        return self._ends[end - 1] - self._starts[first]

    def _line_edges(self, first: int, end: int) -> list[int]:
        """Return `first`, the first word of the second line if one is needed, and `end`."""
        if end - first == 1 or self._width(first, end) <= _LINE_WIDTH:
            return [first, end]

        def badness(split: int) -> tuple[bool, bool, int]:
            widest = max(self._width(first, split), self._width(split, end))
            return widest > _LINE_WIDTH, split in (first + 1, end - 1), widest

        middle_column = (self._starts[first] + self._ends[end - 1]) / 2
        middle_word = bisect_right(self._ends, middle_column, first, end)
        splits = range(max(first + 1, middle_word - 1), min(end, middle_word + 3))
        return [first, min(splits, key=badness), end]

    def _fits(self, first: int, end: int) -> bool:
        seconds = self._words[end - 1].end - self._words[first].start
        lines = pairwise(self._line_edges(first, end))
        return seconds <= _MAX_SECONDS and all(self._width(*line) <= _LINE_WIDTH for line in lines)

    def _cost(self, first: int, end: int) -> float:
        last = self._words[end - 1]
        cost = 1 + _FULL_COST * (self._width(first, end) / (2 * _LINE_WIDTH)) ** 2
        if any(stop - start == 1 for start, stop in pairwise(self._line_edges(first, end))):
            cost += _ORPHAN_COST
        if last.text and category(last.text[-1]).startswith("P"):
            cost += _PUNCTUATION_COST
        if end < len(self._words):
            cost += _PAUSE_COST * (self._words[end].start - last.end)
        return cost

    def _subtitle(self, first: int, end: int) -> Subtitle:
        lines = [
            join_written([word.text for word in self._words[start:stop]])
            for start, stop in pairwise(self._line_edges(first, end))
        ]
        return Subtitle(self._words[first].start, self._words[end - 1].end, lines)
