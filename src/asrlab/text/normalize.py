"""The one text normaliser, and the rule that splits normalised text into words."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, Self

import regex
from pydantic import model_validator

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError, blame, suggest
from asrlab.text import characters, first_numbers
from asrlab.text.language import check_language
from asrlab.text.number_words import find_speller, number_languages
from asrlab.text.numbers import WRITTEN_NUMBER, keep_value, spell_numbers

# The ranges of Chinese characters, to go inside the brackets of a regular expression.
HAN = "\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
PIECE_SPACE = "\u2581"  # SentencePiece's mark for a space

_WORD = re.compile(f"[{HAN}]|[^\\s{HAN}]+")
_SPACE_BESIDE_HAN = re.compile(f"(?<=[{HAN}]) | (?=[{HAN}])")
# Apostrophes after or before white space. Starting with the apostrophe makes the search fast.
_APOSTROPHE_AT_WORD_EDGE = re.compile(r"'(?:(?<!\S')'*|'*(?!\S))")
_CURLY_APOSTROPHE = "\u2019"
_MIDDLE_DOT = "\u00b7"
_TAG = re.compile(r"\[[^\[\]]{1,60}\]|<[^<>\s]{1,30}>")  # such as [laughs] or <noise>
_SIGN = re.compile(r"[^\w \n]")  # with `_`, these include all characters that may become a space
_CONTROL_CATEGORIES = ("Cc", "Cs")  # Unicode's control characters and surrogates
# Text whose punctuation has a meaning: a number, or the dot in Catalan's double l.
_MEANINGFUL = regex.compile(rf"({WRITTEN_NUMBER}|{_MIDDLE_DOT}(?<=[lL].)(?=[lL]))", regex.V1)
_MAY_BE_MEANINGFUL = re.compile(r"[-.,/\u066b\u2212]\d|\u00b7")  # a much quicker search

# For `rules: 1`: soft hyphen, zero-width space, direction marks, word joiner and byte-order mark.
_FIRST_INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
_FIRST_SPOKEN_SIGNS = "%&@#"


class TextConfig(Settings):
    """The rules of text normalisation: the `text` section of `params.yaml`.

    A bundle stores these settings, and its vocabulary and language model fit the text that they
    gave. So what a released setting does must never change. A new rule needs a new stored key, and
    a bundle that lacks the key must be normalised as before. `tests/test_normalize_pinned.py` holds
    each released setting to its output. `rules` is such a key, which `as_stored` fills in.
    """

    unicode_form: Literal["NFKC", "NFC"] = option(
        "NFKC", "NFKC, NFC: NFKC also folds ligatures, full-width forms and digits"
    )
    case: Literal["lower", "upper", "keep"] = option("lower", "letter case: lower, upper, keep")
    punctuation: Literal["remove", "keep"] = option(
        "remove", "remove, keep; what belongs to a word or a number always stays"
    )
    tags: Literal["remove", "keep"] = option(
        "remove", "remove, keep: non-speech tags such as [laughs] and <noise>"
    )
    numbers: str | None = option(
        None, "spell digits out: auto (in `language`), or a code such as en; null: no"
    )
    language: str | None = option(None, "rules for case and numbers; null: those of `language`")
    rules: Literal[1, 2] = option(2, "edition of the normaliser; 1 only to repeat an older run")

    @model_validator(mode="after")
    def _check_numbers(self) -> Self:
        if self.numbers in (None, "", "auto"):
            return self
        languages = ["auto", *number_languages()]
        if self.numbers not in languages:
            raise ValueError(
                f"numbers: '{self.numbers}' is not valid; {suggest(self.numbers, languages)}"
            )
        return self

    @property
    def speller(self) -> str | None:
        """The code of num2words that digits are spelt out in; None if they are kept."""
        if self.numbers != "auto":
            return self.numbers or None
        if not self.language:
            raise AsrlabError("spells digits out in the spoken language, so set `language`")
        return find_speller(self.language)

    @property
    def written_language(self) -> str | None:
        """The language whose case and notation of numbers apply: `language`, or the speller's."""
        if self.language or not self.speller:
            return self.language
        return self.speller.replace("_", "-")

    def for_language(self, language: str | None) -> Self:
        """Return these settings for speech in `language`, unless they state a language already."""
        with blame("text"):
            check_language(self.language)
        config = self.model_copy(update={"language": self.language or language})
        with blame("text.numbers"):
            return config.model_copy(update={"numbers": config.speller})


def as_stored(values: Mapping[str, Any]) -> dict[str, Any]:
    """Complete the `text` section of a bundle. One that lacks `rules` has the first ones."""
    return {"rules": 1, **values}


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
    if config.rules == 1:
        for character in _FIRST_INVISIBLE:
            text = text.replace(character, "")
        return unicodedata.normalize(config.unicode_form, text)
    text = characters.remove_invisible(text, keep_spelling=config.punctuation == "keep")
    if config.unicode_form == "NFKC":
        text = characters.fold_compatible(text)
    if config.punctuation == "remove":
        text = characters.remove_decoration(text)
    return characters.compose(text)


def _replace_tags_and_numbers(text: str, config: TextConfig) -> str:
    """Remove tags and spell out numbers, as far as `config` asks for either."""
    if config.tags == "remove":
        text = _TAG.sub(_replace_tag, text)
    speller = config.speller
    if not speller:
        return text
    if config.rules == 1:
        return first_numbers.spell_numbers(text, speller)
    return spell_numbers(text, speller, config.written_language or speller)


def convert_case(text: str, config: TextConfig) -> str:
    """Return a text in the letter case of `config`, by the rules of its language."""
    if config.case == "keep":
        return text
    is_plain = text.isascii() and not (config.language or config.numbers)
    if is_plain or config.rules == 1:
        converted = text.lower() if config.case == "lower" else text.upper()
        return unicodedata.normalize(config.unicode_form, converted)  # which a new case can undo
    convert = characters.lower_case if config.case == "lower" else characters.upper_case
    return convert(text, config.written_language)


def _fold_case_and_punctuation(text: str, config: TextConfig) -> str:
    """Convert the case, and turn control codes and punctuation into spaces. Line feeds stay."""
    text = convert_case(text, config).replace(_CURLY_APOSTROPHE, "'")
    if config.punctuation == "keep":
        return _blank_out(text, config)
    if config.rules == 1:
        text = _blank_out(text, config)
    else:
        text = _blank_out_meaningless(characters.keep_words_whole(text), config)
    return _APOSTROPHE_AT_WORD_EDGE.sub("", text)


def _blank_out_meaningless(text: str, config: TextConfig) -> str:
    """Apply `_blank_out` to all but the punctuation that a number or a word depends on."""
    if not _MAY_BE_MEANINGFUL.search(text):
        return _blank_out(text, config)
    language = config.written_language
    parts = _MEANINGFUL.split(text)  # other text and meaningful text, in turns
    parts[::2] = [_blank_out(part, config) for part in parts[::2]]
    for index in range(1, len(parts), 2):
        if parts[index] != _MIDDLE_DOT:
            parts[index] = keep_value(parts[index], language)
    return "".join(parts)


def _blank_out(text: str, config: TextConfig) -> str:
    """Turn the characters for which `_becomes_space` holds into spaces."""
    if text.isascii():  # only then is `translate` fast
        return text.translate(_ascii_spaces(config.punctuation, config.rules))
    for character in {"_", *_SIGN.findall(text)}:
        if _becomes_space(character, config.punctuation, config.rules):
            text = text.replace(character, " ")
    return text


@cache
def _ascii_spaces(punctuation: str, rules: int) -> str:
    """Return the table for `str.translate` that applies `_becomes_space` to an ASCII text."""
    table = [chr(code) for code in range(128)]
    for code, character in enumerate(table):
        if character != "\n" and _becomes_space(character, punctuation, rules):
            table[code] = " "
    return "".join(table)


def _replace_tag(match: re.Match[str]) -> str:
    """Return a space for a tag. `<unk>` stays, since it stands for a word, in a hypothesis too."""
    tag = match[0]
    if tag.lower() == "<unk>":
        return tag
    return " "


def _becomes_space(character: str, punctuation: str, rules: int) -> bool:
    """Return whether a character is a control code, or punctuation that the setting removes."""
    category = unicodedata.category(character)
    if category in _CONTROL_CATEGORIES or character == PIECE_SPACE:
        return True
    if punctuation == "keep" or character == "'" or not category.startswith("P"):
        return False
    if rules == 1:
        return character not in _FIRST_SPOKEN_SIGNS
    return not characters.is_spoken_sign(character)


def is_han(character: str) -> bool:
    """Return whether a string is one Chinese character."""
    return re.fullmatch(f"[{HAN}]", character) is not None


def split_words(text: str) -> list[str]:
    """Split a text into a model's words: at white space, and around each Han character.

    Errors are counted in other units, those of `scripts.split_counted`.
    """
    if text.isascii():
        return text.split()
    return _WORD.findall(text)


def join_words(words: list[str]) -> str:
    """Join words with spaces, but none beside Han. On normalised text this undoes `split_words`."""
    text = " ".join(words)
    if text.isascii():
        return text
    return _SPACE_BESIDE_HAN.sub("", text)
