"""What a search asks of a multitask decoder, such as Whisper's, and what that gives beside tokens.

Such a decoder reads a window of fixed length. Times here are seconds from the window's start.
"""

from collections.abc import Sequence
from typing import NamedTuple

NO_SPEECH_THRESHOLD = 0.6


class WindowBeam(NamedTuple):
    """The settings of a beam search. They are those of `BeamConfig`."""

    size: int
    margin: float
    hotwords: tuple[str, ...] = ()  # as they are written
    hotword_bonus: float = 0.0


class WindowOptions(NamedTuple):
    """The settings of one search of a batch of windows."""

    beam: WindowBeam | None = None  # None: greedy search
    time_tokens: bool = False
    no_speech_threshold: float | None = NO_SPEECH_THRESHOLD
    loop_guard: bool = True
    word_times: bool = False  # whether each window's best hypothesis gets a `WindowResult`


class WindowWord(NamedTuple):
    """A word with its punctuation, timed by the decoder's attention."""

    text: str
    start: float
    end: float
    probability: float  # of its least certain token
    starts_segment: bool = False  # whether a time token stands before it


class WindowGap(NamedTuple):
    """A stretch after a segment, in which the time tokens say that there is no speech."""

    start: float
    end: float  # infinite after the last segment
    text_before: str  # all of the window's
    words_before: int


class WindowResult(NamedTuple):
    """What the decoder found out about a window, apart from the tokens of its best text."""

    words: Sequence[WindowWord]
    language: str | None  # None if there is no speech
    # Where the text stops, if the decoder did not get to the end of the speech.
    resume_at: float | None = None
    gaps: Sequence[WindowGap] = ()
