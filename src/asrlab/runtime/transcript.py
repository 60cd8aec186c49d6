"""The results of recognition, `Transcript` and `Word`, and joining those of several pieces."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from asrlab.text.scripts import join_phrases

NBest = Sequence[tuple[str, float]]  # texts with their log scores, best first


@dataclass(frozen=True)
class Segment:
    """A stretch of text, such as a phrase or a sentence, and its place in the audio."""

    text: str
    start: float  # seconds
    end: float

    def later(self, seconds: float) -> Self:
        """Return it moved later by `seconds`, with times rounded to milliseconds."""
        return replace(self, start=round(self.start + seconds, 3), end=round(self.end + seconds, 3))


@dataclass(frozen=True)
class Word(Segment):
    """A recognised word, and its place in the audio."""

    confidence: float  # the probability of its least certain token


class Transcript(str):
    """The recognised text. It is a string, and also carries what else the model gave."""

    words: Sequence[Word] | None = None  # None if the model and search give no word times
    segments: Sequence[Segment] | None = None  # only from Whisper
    language: str | None = None  # likewise: the code that was given or detected
    nbest: NBest = ()  # only from a beam search
    phones: str | None = None  # space-separated, from a model with a phone head
    start: float = 0.0  # seconds: the stretch of audio that it covers
    end: float = 0.0
    # Internal, for one window: the decoder passed over sound from `end` until this second.
    skipped_until: float | None = None
    final: bool = True  # false for a stream's partial result

    @classmethod
    def of(cls, text: str, **attributes: Any) -> Self:
        """Return a transcript of `text` with the given attributes, such as `words` and `end`."""
        transcript = cls(text)
        vars(transcript).update(attributes)
        return transcript

    @property
    def text(self) -> str:
        """The text as a plain string."""
        return str(self)


def shift(transcript: Transcript, seconds: float) -> Transcript:
    """Return a copy of `transcript` in which every time is later by `seconds`."""
    moved = Transcript.of(transcript, **vars(transcript))
    moved.start = round(transcript.start + seconds, 3)
    moved.end = round(transcript.end + seconds, 3)
    if transcript.words:
        moved.words = [word.later(seconds) for word in transcript.words]
    if transcript.segments:
        moved.segments = [segment.later(seconds) for segment in transcript.segments]
    return moved


def join(parts: Sequence[Transcript], seconds: float, nbest: int) -> Transcript:
    """Return the transcript of a recording that lasts `seconds`, from those of its pieces.

    `parts` are in order, and their times count from the recording's start. The result has word
    times only if every part has them, and an n-best list of at most `nbest` texts.
    """
    joined = Transcript.of(join_phrases(parts), end=round(seconds, 3))
    if all(part.words is not None for part in parts):
        joined.words = [word for part in parts for word in part.words or ()]
    if any(part.phones is not None for part in parts):
        joined.phones = " ".join(part.phones for part in parts if part.phones)
    if any(part.segments is not None for part in parts):
        joined.segments = [segment for part in parts for segment in part.segments or ()]
        joined.language = _main_language(parts)
    joined.nbest = _combine_nbest([part.nbest for part in parts if part.nbest], nbest)
    return joined


def _main_language(parts: Sequence[Transcript]) -> str | None:
    """Return the language that most of the text is in."""
    characters: Counter[str | None] = Counter()
    for part in parts:
        characters[part.language] += len(part)
    return characters.most_common(1)[0][0]


class _Path(NamedTuple):
    """A choice of one text for each piece so far, as a linked list that is cheap to extend."""

    score: float  # the sum over the pieces
    text: str  # of the latest piece
    previous: "_Path | None"


def _combine_nbest(lists: Sequence[NBest], count: int) -> NBest:
    """Return the `count` best ways to take one text from each piece's n-best list, best first."""
    if not lists:
        return []
    paths = [_Path(0.0, "", None)]
    for options in lists:
        extended = (_Path(p.score + score, text, p) for p in paths for text, score in options)
        paths = heapq.nlargest(count, extended, key=lambda path: path.score)
    scores: dict[str, float] = {}
    for path in paths:
        scores.setdefault(_whole_text(path), path.score)  # several paths can spell one text
    return list(scores.items())


def _whole_text(path: _Path | None) -> str:
    """Join the texts along a path, from the first piece to the last."""
    texts = []
    while path is not None:
        if path.text:
            texts.append(path.text)
        path = path.previous
    return join_phrases(texts[::-1])
