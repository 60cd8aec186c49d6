"""Grapheme-to-phoneme conversion, from a lexicon file, espeak-ng or pinyin."""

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
_VARIANT_NUMBER = re.compile(r"\(\d+\)$")  # as in CMUdict's `READ(2)`
_PROBABILITY = re.compile(r"\d*\.\d+")  # the second field of Kaldi's lexiconp.txt


class PhoneConfig(Settings):
    """Where pronunciations come from: the `phones` section of `params.yaml`."""

    source: Literal["auto", "espeak", "pinyin", "lexicon", "none"] = option(
        "auto", "espeak, pinyin, lexicon, none; auto: pinyin for Han, else espeak"
    )
    language: str = option("en-us", "espeak-ng voice that gives the pronunciations")
    lexicon_file: str | None = option(
        None, "pronunciation lexicon, relative to the project or the corpus", tracked="file"
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source == "lexicon" and not self.lexicon_file:
            raise ValueError("source is lexicon, so lexicon_file must name a pronunciation file")
        if self.source != "lexicon" and self.lexicon_file:
            raise ValueError("lexicon_file is set but would not be read; set source to lexicon")
        return self


class Phonemizer:
    """A converter from normalised text to phones."""

    def __init__(self, config: PhoneConfig, text: TextConfig, lexicon: Path | None = None) -> None:
        """`text` normalises the words of the `lexicon` file, so that they match transcripts."""
        self._config = config
        self._pronunciations: dict[str, list[str]] = {}
        if lexicon:
            self._pronunciations = read_lexicon(lexicon, text)

    def __call__(self, text: str) -> str:
        """Return a text's phones, with spaces between. A word with no pronunciation is `<unk>`."""
        uses_pinyin = self._config.source in ("auto", "pinyin")
        phones: list[str] = []
        for part in _HAN_RUN.split(text):
            if uses_pinyin and _HAN_RUN.fullmatch(part):
                phones += _pinyin_phones(part)
            else:
                for word in split_words(part):
                    phones += self._pronounce(word)
        return " ".join(phones)

    def missing(self, texts: Iterable[str]) -> list[str]:
        """Return the words of `texts` that have no pronunciation, sorted."""
        words = {word for text in texts for word in split_words(text)}
        return sorted(word for word in words if UNKNOWN in self(word))

    def _pronounce(self, word: str) -> list[str]:
        """Return a word's phones from the lexicon or from espeak-ng, which is asked only once."""
        if word not in self._pronunciations and self._config.source in ("auto", "espeak"):
            self._pronunciations[word] = espeak().phones(word, self._config.language)
        return self._pronunciations.get(word, [UNKNOWN])


def read_lexicon(path: Path, text: TextConfig) -> dict[str, list[str]]:
    """Read lines of `WORD PHONE...`, as in CMUdict and Kaldi, into phones by normalised word.

    A word's first pronunciation is used. Entries such as `'EM` and `A.` normalise to the spelling
    of other entries, so they are used only where the lexicon lacks that plain spelling.
    """
    plain_entries: dict[str, list[str]] = {}
    respelt_entries: dict[str, list[str]] = {}
    for number, line in read_lines(path):
        if line.startswith((";;;", "#")):
            continue
        without_comment = line.split(" #")[0]
        word, *phones = without_comment.split()
        if phones and _PROBABILITY.fullmatch(phones[0]):
            phones = phones[1:]
        if not phones:
            raise AsrlabError(f"{path}, line {number}: expected a word and its phones, with spaces")
        word = _VARIANT_NUMBER.sub("", word)
        normalized = normalize(word, text)
        if normalized.casefold() == word.casefold():
            plain_entries.setdefault(normalized, phones)
        else:
            respelt_entries.setdefault(normalized, phones)
    if not plain_entries:
        raise AsrlabError(f"{path}: the lexicon is empty")
    return respelt_entries | plain_entries


def _pinyin_phones(han: str) -> list[str]:
    """Return the initials and toned finals of a run of Han characters, such as `h`, `ang2`.

    The run is converted whole, because a character's reading depends on its neighbours.
    """
    from pypinyin import Style, lazy_pinyin
    from pypinyin.contrib.tone_convert import to_initials

    phones = []
    for syllable in lazy_pinyin(han, style=Style.TONE3, neutral_tone_with_five=True):
        initial = to_initials(syllable, strict=False)
        if initial:
            phones.append(initial)
        if syllable.isascii():
            phones.append(syllable.removeprefix(initial))
        else:  # pypinyin returns a character that it cannot read as it is
            phones.append(UNKNOWN)
    return phones
