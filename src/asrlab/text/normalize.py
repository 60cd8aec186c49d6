"""The one text normaliser, and the rule that splits normalised text into words."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Literal, Self

from pydantic import model_validator

from asrlab.core.config import Settings, option
from asrlab.core.errors import suggest
from asrlab.text.numbers import number_languages, spell_numbers

# The ranges of Chinese characters, to go inside the brackets of a regular expression.
HAN = "\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
PIECE_SPACE = "\u2581"  # SentencePiece's mark for a space

_WORD = re.compile(f"[{HAN}]|[^\\s{HAN}]+")
_SPACE_BESIDE_HAN = re.compile(f"(?<=[{HAN}]) | (?=[{HAN}])")
# Apostrophes after or before white space. Starting with the apostrophe makes the search fast.
_APOSTROPHE_AT_WORD_EDGE = re.compile(r"'(?:(?<!\S')'*|'*(?!\S))")
_CURLY_APOSTROPHE = "\u2019"
_TAG = re.compile(r"\[[^\[\]]{1,60}\]|<[^<>\s]{1,30}>")  # such as [laughs] or <noise>
# Soft hyphen, zero-width space, the two direction marks, word joiner and byte-order mark.
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
_SIGN = re.compile(r"[^\w \n]")  # with `_`, these include all characters that may become a space
_CONTROL_CATEGORIES = ("Cc", "Cs")  # Unicode's control characters and surrogates
_SPOKEN_SIGNS = "%&@#"  # Unicode files these under punctuation, but they stand for words


class TextConfig(Settings):
    """The rules of text normalisation: the `text` section of `params.yaml`.

    A bundle stores these settings, and its vocabulary and language model fit the text that they
    gave. So what a released setting does must never change. A new rule needs a new stored key, and
    a bundle that lacks the key must be normalised as before. `tests/test_normalize_pinned.py` holds
    each released setting to its output.
    """

    unicode_form: Literal["NFKC", "NFC"] = option(
        "NFKC", "NFKC, NFC: NFKC also folds ligatures and full-width forms"
    )
    case: Literal["lower", "upper", "keep"] = option("lower", "letter case: lower, upper, keep")
    punctuation: Literal["remove", "keep"] = option(
        "remove", "remove, keep; an apostrophe inside a word always stays"
    )
    tags: Literal["remove", "keep"] = option(
        "remove", "remove, keep: non-speech tags such as [laughs] and <noise>"
    )
    numbers: str | None = option(
        None, "language to spell digits out in, such as en; null: keep digits"
    )

    @model_validator(mode="after")
    def _check_numbers(self) -> Self:
        if not self.numbers:
            return self
        languages = number_languages()
        if self.numbers not in languages:
            raise ValueError(
                f"numbers: '{self.numbers}' is not valid; {suggest(self.numbers, languages)}"
            )
        return self


# Changes only invisible characters, spacing and the composition of accents.
AS_WRITTEN = TextConfig(unicode_form="NFC", case="keep", punctuation="keep", tags="keep")


def find_tags(text: str, config: TextConfig) -> list[str]:
    """Return the tags of a raw text, such as `[laughs]`; none if `config` keeps tags."""
    if config.tags == "keep":
        return []
    return _TAG.findall(text)


def split_at_tags(text: str) -> list[str]:
    """Split a raw text into plain text and tags in turns. It starts and ends with plain text."""
    return re.split(f"({_TAG.pattern})", text)


def normalize(text: str, config: TextConfig) -> str:
    """Return a text in the form that models learn and that errors are counted on.

    Words have one space between them, and none beside a Han character. Combining marks always stay,
    and so does an apostrophe inside a word. Read `TextConfig` before changing a rule.
    """
    text = _apply_unicode_form(text, config)
    text = _replace_tags_and_numbers(text, config)
    text = _fold_case_and_punctuation(text, config)
    return join_words(text.split())


def normalize_lines(lines: Sequence[str], config: TextConfig) -> str:
    """Return a line of words for each of `lines`, none of which may hold a line feed.

    The words are those of `split_words(normalize(line, config))`, with one or more spaces between
    them. This is several times as fast, since most rules run on all lines at once.
    """
    text = _apply_unicode_form("\n".join(lines), config)
    if config.numbers or "[" in text or "<" in text:
        text = "\n".join(_replace_tags_and_numbers(line, config) for line in text.split("\n"))
    text = _fold_case_and_punctuation(text, config)
    if text.isascii():  # all other white space of ASCII is control codes, which are spaces by now
        return text
    return "\n".join(" ".join(split_words(line)) for line in text.split("\n"))


def _apply_unicode_form(text: str, config: TextConfig) -> str:
    """Delete invisible characters, and put the rest in the Unicode form of `config`."""
    if text.isascii():
        return text
    for character in _INVISIBLE:
        text = text.replace(character, "")
    return unicodedata.normalize(config.unicode_form, text)


def _replace_tags_and_numbers(text: str, config: TextConfig) -> str:
    """Remove tags and spell out numbers, as far as `config` asks for either."""
    if config.tags == "remove":
        text = _TAG.sub(_replace_tag, text)
    if config.numbers:
        text = spell_numbers(text, config.numbers)
    return text


def _fold_case_and_punctuation(text: str, config: TextConfig) -> str:
    """Convert the case, and turn control codes and punctuation into spaces. Line feeds stay."""
    # A change of case can undo the Unicode form, which is therefore applied again.
    if config.case == "lower":
        text = unicodedata.normalize(config.unicode_form, text.lower())
    elif config.case == "upper":
        text = unicodedata.normalize(config.unicode_form, text.upper())
    text = text.replace(_CURLY_APOSTROPHE, "'")
    if text.isascii():  # only then is `translate` fast
        text = text.translate(_ascii_spaces(config.punctuation))
    else:
        for character in {"_", *_SIGN.findall(text)}:
            if _becomes_space(character, config.punctuation):
                text = text.replace(character, " ")
    if config.punctuation == "remove":
        text = _APOSTROPHE_AT_WORD_EDGE.sub("", text)
    return text


@cache
def _ascii_spaces(punctuation: str) -> str:
    """Return the table for `str.translate` that applies `_becomes_space` to an ASCII text."""
    table = [chr(code) for code in range(128)]
    for code, character in enumerate(table):
        if character != "\n" and _becomes_space(character, punctuation):
            table[code] = " "
    return "".join(table)


def _replace_tag(match: re.Match[str]) -> str:
    """Return a space for a tag. `<unk>` stays, since it stands for a word, in a hypothesis too."""
    tag = match[0]
    if tag.lower() == "<unk>":
        return tag
    return " "


def _becomes_space(character: str, punctuation: str) -> bool:
    """Return whether a character is a control code, or punctuation that the setting removes."""
    category = unicodedata.category(character)
    if category in _CONTROL_CATEGORIES or character == PIECE_SPACE:
        return True
    if punctuation == "keep" or character == "'" or character in _SPOKEN_SIGNS:
        return False
    return category.startswith("P")


def is_han(character: str) -> bool:
    """Return whether a string is one Chinese character."""
    return re.fullmatch(f"[{HAN}]", character) is not None


def split_words(text: str) -> list[str]:
    """Split a text at white space, and make each Han character a word of its own."""
    if text.isascii():
        return text.split()
    return _WORD.findall(text)


def join_words(words: list[str]) -> str:
    """Join words with spaces, but none beside Han. On normalised text this undoes `split_words`."""
    text = " ".join(words)
    if text.isascii():
        return text
    return _SPACE_BESIDE_HAN.sub("", text)
