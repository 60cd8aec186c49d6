"""Grouping Whisper's tokens into words. Imports no torch."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from asrlab.models.whisper.tokenizer import WhisperTokenizer
from asrlab.text.scripts import is_unspaced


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
