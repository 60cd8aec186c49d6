"""What a recogniser returns."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from asrlab.text.normalize import join_words


@dataclass(frozen=True)
class Word:
    text: str
    start: float  # seconds
    end: float
    confidence: float  # the probability of its least certain token

    def later(self, seconds: float) -> Self:
        return replace(self, start=round(self.start + seconds, 3), end=round(self.end + seconds, 3))


class Transcript(str):
    """The recognised text. It is a string, and also carries what else the model gave."""

    words: Sequence[Word] | None = None  # None from a search that knows no times
    nbest: Sequence[tuple[str, float]] = ()  # texts and scores from a beam search, best first
    phones: str | None = None  # space-separated, from a model with a phone head
    start: float = 0.0  # seconds: the stretch of audio that it covers
    end: float = 0.0
    final: bool = True  # false for a stream's partial result

    @classmethod
    def of(cls, text: str, **facts: Any) -> Self:
        transcript = cls(text)
        vars(transcript).update(facts)
        return transcript

    @property
    def text(self) -> str:
        return str(self)


def shift(transcript: Transcript, seconds: float) -> Transcript:
    moved = Transcript.of(transcript, **vars(transcript))
    moved.start, moved.end = (round(time + seconds, 3) for time in (moved.start, moved.end))
    moved.words = moved.words and [word.later(seconds) for word in moved.words]
    return moved


def join(parts: Sequence[Transcript], seconds: float, nbest: int) -> Transcript:
    """The transcript of a recording from those of its pieces, in order."""
    timed = all(part.words is not None for part in parts)
    phones = [part.phones for part in parts if part.phones is not None]
    return Transcript.of(
        join_words([part for part in parts if part]),
        words=[word for part in parts for word in part.words or ()] if timed else None,
        nbest=_best_combinations([part.nbest for part in parts if part.nbest], nbest),
        phones=" ".join(filter(None, phones)) if phones else None,
        end=round(seconds, 3),
    )


def _best_combinations(
    lists: Sequence[Sequence[tuple[str, float]]], count: int
) -> list[tuple[str, float]]:
    chains: list[tuple[float, Any]] = [(0.0, None)]  # a score, and (last text, earlier chain)
    for options in lists:
        longer = ((s + score, (text, chain)) for s, chain in chains for text, score in options)
        chains = heapq.nlargest(count, longer, key=lambda pair: pair[0])
    found: dict[str, float] = {}
    for score, chain in chains if lists else ():
        texts = []
        while chain:
            text, chain = chain
            texts += [text] if text else []
        found.setdefault(join_words(texts[::-1]), score)
    return list(found.items())
