"""Scripts that put no spaces between words: counting errors in them, and joining their text.

A model's own words, which its lexicon and language model list, are those of `split_words`.
"""

from collections.abc import Iterable

import regex

# One character of such a script, as a set for a pattern with the flag V1. Unicode's line-break
# class SA, "South East Asian", has Thai, Lao, Khmer, Myanmar and the Tai scripts.
UNSPACED = (
    r"[[[\p{L}\p{Nl}]&&[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}]]"
    r"[[\p{L}\p{M}]&&[\p{Line_Break=SA}\p{Bopomofo}\p{Yi}\p{Javanese}\p{Balinese}]]]"
)
# Tibetan has no spaces either. It ends each syllable with a dot, so errors count syllables.
_TAKES_NO_SPACE = rf"[{UNSPACED}\p{{Tibetan}}]"
# The letters and the full-width punctuation of Chinese and Japanese.
_CHINESE_OR_JAPANESE = (
    r"[[\p{L}&&[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}]]"
    r"[\p{P}&&[\p{East_Asian_Width=W}\p{East_Asian_Width=F}]]]"
)

_COUNTED_UNIT = regex.compile(rf"{UNSPACED}|[^ {UNSPACED}]+", regex.V1)
_OPTIONAL_SPACE = regex.compile(rf"(?<={UNSPACED}) | (?={UNSPACED})", regex.V1)
_UNSPACED_LETTER = regex.compile(rf"[\p{{L}}&&{_TAKES_NO_SPACE}]", regex.V1)
# These match the last character of one part and the first of the next, if no space goes between.
_JOINED_PHRASES = regex.compile(rf"{_CHINESE_OR_JAPANESE}.|.{_CHINESE_OR_JAPANESE}", regex.V1)
_JOINED_WORDS = regex.compile(rf"{_JOINED_PHRASES.pattern}|{_TAKES_NO_SPACE}{{2}}", regex.V1)


def split_counted(text: str) -> list[str]:
    """Return the units that WER counts: words, and each character of a script without spaces."""
    words = text.split()
    if text.isascii():
        return words
    return _COUNTED_UNIT.findall(" ".join(words))


def counted_characters(text: str) -> str:
    """Return the characters that CER counts. A space is one, except beside an unspaced script."""
    text = " ".join(text.split())
    if text.isascii():
        return text
    return _OPTIONAL_SPACE.sub("", text)


def is_unspaced(character: str) -> bool:
    """Return whether a character is a letter of a script that has no spaces between words."""
    return _UNSPACED_LETTER.fullmatch(character) is not None


def join_written(parts: Iterable[str]) -> str:
    """Join words or lines for reading, with a space only where their script has one.

    Chinese and Japanese take none beside any other text, and Thai takes none between its own
    characters. Spaces inside a part stay.
    """
    return _join(parts, _JOINED_WORDS)


def join_phrases(parts: Iterable[str]) -> str:
    """Join texts that have pauses between them. Thai writes a space there, and Japanese none."""
    return _join(parts, _JOINED_PHRASES)


def _join(parts: Iterable[str], takes_no_space: regex.Pattern[str]) -> str:
    pieces: list[str] = []
    for part in filter(None, map(str.strip, parts)):
        if pieces and not takes_no_space.fullmatch(pieces[-1][-1] + part[0]):
            pieces.append(" ")
        pieces.append(part)
    return "".join(pieces)
