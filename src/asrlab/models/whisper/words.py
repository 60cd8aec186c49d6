"""Grouping Whisper's tokens into words, and timing those. Imports no torch."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrlab.models.whisper.tokenizer import FRAME_SECONDS, WhisperTokenizer
from asrlab.search.interface.network import Floats
from asrlab.search.interface.windows import WindowWord
from asrlab.text.scripts import is_unspaced

MEDIAN_FRAMES = 7  # the width of the filter that smooths attention over time, to time words


@dataclass
class TokenWord:
    """A word with the punctuation that clings to it, and the tokens of text that spell it."""

    text: str
    tokens: list[int]
    spoken_count: int  # of its tokens, without any punctuation at its end
    starts_segment: bool = False


def group_words(tokenizer: WhisperTokenizer, tokens: Sequence[int]) -> list[TokenWord]:
    """Return the words of a hypothesis, whose time tokens mark the words that start a segment.

    In a script without spaces, a word is the fewest tokens that make whole characters.
    """
    words: list[TokenWord] = []
    utf8 = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    pending: list[int] = []  # tokens that have spelt nothing yet but spaces
    text = ""  # what they spell
    after_time = False
    for token in tokens:
        if token >= tokenizer.first_time_id:
            after_time = True
            continue
        pending.append(token)
        text += utf8.decode(tokenizer.token_bytes(token))
        if not text.strip() or utf8.getstate()[0]:
            continue
        if not words or after_time or text[0].isspace() or is_unspaced(text[0]):
            words.append(TokenWord("", [], len(pending), after_time))
        word = words[-1]
        word.text += "".join(text.split())
        word.tokens += pending
        if any(character.isalnum() for character in text):
            word.spoken_count = len(word.tokens)
        pending, text, after_time = [], "", False
    return words


def spell_words(tokenizer: WhisperTokenizer, words: Sequence[str]) -> list[TokenWord]:
    """Return known words with the tokens in which Whisper would write them."""
    spelt = []
    for word in words:
        tokens = tokenizer.encode_exactly(word if is_unspaced(word[0]) else f" {word}")
        spelt.append(TokenWord(word, tokens, len(tokens)))
    return spelt


def timed_words(
    words: Sequence[TokenWord], probabilities: Floats, first_frames: NDArray[np.float64]
) -> list[WindowWord]:
    """Time one window's words, given each token's probability and the frame at which it starts.

    `first_frames` has one more entry, for the end of the text.
    """
    edges = (first_frames * FRAME_SECONDS).tolist()
    timed = []
    first = 0
    for word in words:
        end = first + word.spoken_count
        probability = float(probabilities[first:end].min())
        timed.append(
            WindowWord(word.text, edges[first], edges[end], probability, word.starts_segment)
        )
        first += len(word.tokens)
    return timed
