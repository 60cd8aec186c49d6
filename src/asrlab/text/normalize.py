"""The one text normaliser, and the units that text is counted in."""

import re
import unicodedata
from typing import Literal, Self

from pydantic import model_validator

from asrlab.core.config import Settings, option
from asrlab.core.errors import suggest
from asrlab.text.numbers import number_languages, spell_numbers

HAN = "\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_WORD = re.compile(f"[{HAN}]|[^\\s{HAN}]+")
_SPACE_BESIDE_HAN = re.compile(f"(?<=[{HAN}]) | (?=[{HAN}])")
_LOOSE_APOSTROPHE = re.compile(r"(?<!\S)'+|'+(?!\S)")
_TAG = re.compile(r"\[[^\[\]]{1,60}\]|<[^<>\s]{1,30}>")
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_SPOKEN_SIGNS = "%&@#"  # Unicode files these under punctuation, but they stand for words


class TextConfig(Settings):
    unicode_form: Literal["NFKC", "NFC"] = option("NFKC", "NFKC, NFC")
    case: Literal["lower", "upper", "keep"] = option("lower", "lower, upper, keep")
    punctuation: Literal["remove", "keep"] = option("remove", "remove, keep")
    tags: Literal["remove", "keep"] = option("remove", "remove, keep: [laughs], <noise>")
    numbers: str | None = option(None, "spell digits out in this language, such as en")

    @model_validator(mode="after")
    def _check_numbers(self) -> Self:
        if self.numbers and self.numbers not in (known := number_languages()):
            raise ValueError(
                f"numbers: '{self.numbers}' is not valid; {suggest(self.numbers, known)}"
            )
        return self


def find_tags(text: str, config: TextConfig) -> list[str]:
    return _TAG.findall(text) if config.tags == "remove" else []


def split_at_tags(text: str) -> list[str]:
    """Text and tags in turns, starting and ending with text."""
    return re.split(f"({_TAG.pattern})", text)


def normalize(text: str, config: TextConfig) -> str:
    """Combining marks always stay, and so does an apostrophe inside a word."""
    text = unicodedata.normalize(config.unicode_form, text.translate(_INVISIBLE))
    if config.tags == "remove":  # but <unk> stands for a word, in a hypothesis too
        text = _TAG.sub(lambda tag: tag[0] if tag[0].lower() == "<unk>" else " ", text)
    if config.numbers:
        text = spell_numbers(text, config.numbers)
    if config.case != "keep":
        text = text.lower() if config.case == "lower" else text.upper()
        text = unicodedata.normalize(config.unicode_form, text)
    text = "".join(" " if _is_dropped(c, config) else c for c in text.replace("\u2019", "'"))
    if config.punctuation == "remove":
        text = _LOOSE_APOSTROPHE.sub("", text)
    return join_words(text.split())


def _is_dropped(character: str, config: TextConfig) -> bool:
    category = unicodedata.category(character)
    if category in ("Cc", "Cs") or character == "\u2581":  # SentencePiece's mark for a space
        return True
    kept = config.punctuation == "keep" or character == "'" or character in _SPOKEN_SIGNS
    return category.startswith("P") and not kept


def is_han(character: str) -> bool:
    return re.fullmatch(f"[{HAN}]", character) is not None


def split_words(text: str) -> list[str]:
    """Words, with each Han character a word of its own."""
    return text.split() if text.isascii() else _WORD.findall(text)


def join_words(words: list[str]) -> str:
    """The inverse of `split_words` on normalised text, which has no space beside Han."""
    text = " ".join(words)
    return text if text.isascii() else _SPACE_BESIDE_HAN.sub("", text)
