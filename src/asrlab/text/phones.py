"""Text to phones, from a lexicon file, espeak-ng or pinyin."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_lines
from asrlab.text.espeak import espeak
from asrlab.text.normalize import HAN, TextConfig, normalize, split_words
from asrlab.text.vocab import UNKNOWN

_HAN_RUN = re.compile(f"([{HAN}]+)")
_VARIANT_NUMBER = re.compile(r"\(\d+\)$")


class PhoneConfig(Settings):
    source: Literal["auto", "espeak", "pinyin", "lexicon", "none"] = option(
        "auto", "espeak, pinyin, lexicon, none; auto: pinyin for Han, else espeak"
    )
    language: str = option("en-us", "espeak-ng voice")
    lexicon_file: str | None = option(None, "relative to the project or the corpus", tracked="file")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source == "lexicon" and not self.lexicon_file:
            raise ValueError("source is lexicon, so lexicon_file must name a pronunciation file")
        if self.source != "lexicon" and self.lexicon_file:
            raise ValueError("lexicon_file is set but would not be read; set source to lexicon")
        return self


class Phonemizer:
    """Normalised text to space-separated phones. A word with no pronunciation gives `<unk>`."""

    def __init__(self, config: PhoneConfig, text: TextConfig, lexicon: Path | None = None) -> None:
        self._config = config
        self._words = read_lexicon(lexicon, text) if lexicon else {}

    def __call__(self, text: str) -> str:
        phones: list[str] = []
        for part in _HAN_RUN.split(text):
            if self._config.source in ("auto", "pinyin") and _HAN_RUN.fullmatch(part):
                phones += _initials_and_finals(part)
            else:
                phones += (phone for word in split_words(part) for phone in self._look_up(word))
        return " ".join(phones)

    def missing(self, texts: Iterable[str]) -> list[str]:
        """The words of `texts` that have no pronunciation."""
        words = {word for text in texts for word in split_words(text)}
        return sorted(word for word in words if UNKNOWN in self(word))

    def _look_up(self, word: str) -> list[str]:
        if word not in self._words and self._config.source in ("auto", "espeak"):
            self._words[word] = espeak().phones(word, self._config.language)
        return self._words.get(word, [UNKNOWN])


def read_lexicon(path: Path, text: TextConfig) -> dict[str, list[str]]:
    """Lines of `WORD PHONE...`, as in CMUdict and Kaldi. A word's first pronunciation is used."""
    words: dict[str, list[str]] = {}
    spare: dict[str, list[str]] = {}
    for number, line in read_lines(path):
        if line.startswith((";;;", "#")):
            continue
        word, *phones = line.split(" #")[0].split()
        if phones and re.fullmatch(r"\d*\.\d+", phones[0]):  # Kaldi's lexiconp.txt
            phones = phones[1:]
        if not phones:
            raise AsrlabError(f"{path}, line {number}: expected a word and its phones, with spaces")
        word = _VARIANT_NUMBER.sub("", word)
        key = normalize(word, text)
        # `'EM` and `A.` normalise to the spelling of other entries, and must not displace them.
        (words if key.casefold() == word.casefold() else spare).setdefault(key, phones)
    if not words:
        raise AsrlabError(f"{path}: the lexicon is empty")
    return spare | words


def _initials_and_finals(han: str) -> list[str]:
    """A whole run at once, because a character's reading depends on its neighbours."""
    from pypinyin import Style, lazy_pinyin
    from pypinyin.contrib.tone_convert import to_initials

    phones = []
    for syllable in lazy_pinyin(han, style=Style.TONE3, neutral_tone_with_five=True):
        initial = to_initials(syllable, strict=False)
        final = syllable.removeprefix(initial) if syllable.isascii() else UNKNOWN
        phones += [initial, final] if initial else [final]
    return phones
