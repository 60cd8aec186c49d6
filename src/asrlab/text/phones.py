"""Grapheme-to-phoneme conversion, from CMUdict, a lexicon file, espeak-ng or pinyin."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from asrlab.core.config import Settings, option
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.text.espeak import espeak
from asrlab.text.language import primary_language
from asrlab.text.lexicon_file import Entries, Pronunciation, cmudict_path, read_lexicon
from asrlab.text.normalize import HAN, TextConfig, split_words
from asrlab.text.phone_mapping import PhoneMapping, learn_mapping, phone_error
from asrlab.text.phone_symbols import WordPositions, mark_positions
from asrlab.text.vocab import UNKNOWN

Source = Literal["auto", "espeak", "pinyin", "lexicon", "cmudict", "none"]

_HAN_RUN = re.compile(f"([{HAN}]+)")
_DEFAULT_VOICE = "en-us"
_KEEP_DEFAULT_VOICE = ("en", "zh")  # Chinese has pinyin, and espeak says only its foreign words
_ESPEAK_SOURCES = ("auto", "espeak")
_PINYIN_SOURCES = ("auto", "pinyin")
_MAPPING_WORDS = 6000  # of a lexicon, that the mapping from espeak's phones is learnt from
_CHECKED_WORDS = 500  # of those, that its error is measured on
_MAX_MAPPING_ERROR = 0.15  # of their phones, above which the voice is probably the wrong one
_MAX_WEAK_FORM_PHONES = 4  # longer words are seldom function words, which have weak forms
_NEXT_WORDS = ("lomo", "amlo")  # a consonant and a vowel for a word to stand before


class PhoneConfig(Settings):
    """Where pronunciations come from: the `phones` section of `params.yaml`."""

    source: Source = option(
        "auto", "espeak, cmudict, pinyin, lexicon, none; auto: pinyin for Han, else espeak"
    )
    language: str = option(
        _DEFAULT_VOICE, "espeak-ng voice for pronunciations; en-us gives way to `language`"
    )
    lexicon_file: str | None = option(
        None, "pronunciation lexicon, relative to the project or the corpus", tracked="file"
    )
    espeak_fallback: bool = option(
        False, "espeak gives the words that lexicon_file lacks; with cmudict it always does"
    )
    stress: bool = option(False, "cmudict's vowels keep their stress digits")
    variants: Literal["auto", "all", "main"] = option(
        "auto", "all, main: pronunciations that align picks among; auto: all with cmudict only"
    )
    word_positions: WordPositions = option(
        "none", "none, final, all: phones that are marked with their place in the word"
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source == "lexicon" and not self.lexicon_file:
            raise ValueError("source is lexicon, so lexicon_file must name a pronunciation file")
        if self.source not in ("lexicon", "cmudict") and self.lexicon_file:
            raise ValueError("lexicon_file is set but would not be read; set source to lexicon")
        if self.espeak_fallback and self.source not in ("lexicon", "cmudict"):
            raise ValueError("espeak_fallback is true, but there is no lexicon; set it to false")
        if self.stress and self.source != "cmudict":
            raise ValueError("stress is true, but only source cmudict reads it; set it to false")
        return self

    def for_language(self, language: str | None) -> Self:
        """Return these settings with the voice of `language`, unless they choose another.

        A language that espeak-ng lacks keeps the default voice, as most models use no phones.
        """
        code = primary_language(language or "en")
        has_own_voice = self.language != _DEFAULT_VOICE or self.source == "cmudict"
        if has_own_voice or code in _KEEP_DEFAULT_VOICE or not espeak().try_select(code):
            return self
        return self.model_copy(update={"language": code})

    @property
    def picks_variants(self) -> bool:
        """Whether alignment picks among a word's pronunciations, for training to use."""
        if self.variants == "auto":
            return self.source == "cmudict"
        return self.variants == "all"

    @property
    def fills_gaps(self) -> bool:
        """Whether there is a lexicon, and espeak gives the words that it lacks."""
        return self.source == "cmudict" or (self.source == "lexicon" and self.espeak_fallback)


class Phonemizer:
    """A converter from normalised text to phones. `entries` are those of its lexicon, if any."""

    def __init__(self, config: PhoneConfig, text: TextConfig, lexicon: Path | None = None) -> None:
        """`text` normalises the words of the `lexicon` file, so that they match transcripts."""
        self.config = config
        self.entries: Entries = {}
        self._generated: Entries = {}  # a cache
        remove_stress = config.source == "cmudict" and not config.stress
        if config.source == "cmudict":
            self.entries = read_lexicon(cmudict_path(), text, remove_stress)
        if lexicon:
            own_entries = read_lexicon(lexicon, text, remove_stress)
            if self.entries:
                _check_phones(own_entries, self.entries, lexicon)
            self.entries |= own_entries
        # CMUdict is in lower case, so it would otherwise miss each word with a capital.
        self._tries_lower_case = config.source == "cmudict" and text.case == "keep"

    def __call__(self, text: str, chosen: Sequence[str] = ()) -> str:
        """Return a text's phones, with spaces between. A word with no pronunciation is `<unk>`.

        `chosen` may have a pronunciation for each word, as alignments store them. Otherwise, and
        where one is empty, the word has its main variant. Pinyin always goes by the context.
        """
        phones: list[str] = []
        choices = iter(chosen)
        for part in _HAN_RUN.split(text):
            words = split_words(part)
            picked = [tuple(next(choices, "").split()) for _ in words]
            if self._is_pinyin(part):
                picked = _pinyin_in_context(part)
            for word, pronunciation in zip(words, picked, strict=True):
                phones += self._spell(pronunciation or self._main_variant(word))
        return " ".join(phones)

    def variants(self, word: str) -> list[Pronunciation]:
        """Return a word's pronunciations, the main one first. The list is empty if it has none."""
        return [self._spell(variant) for variant in self._unmarked_variants(word)]

    def alignment_variants(self, word: str) -> list[Pronunciation]:
        """Return the variants of a word that alignment picks among, without position marks."""
        variants = self._unmarked_variants(word)
        if self.config.picks_variants and not self._is_pinyin(word):
            return variants
        return variants[:1]

    def other_pronunciations(self, texts: Iterable[str]) -> list[str]:
        """Return what alignment may pick for the words of `texts` in place of a main variant."""
        if not self.config.picks_variants:
            return []
        words = sorted({word for text in texts for word in split_words(text)})
        others = [variant for word in words for variant in self.alignment_variants(word)[1:]]
        return [" ".join(self._spell(variant)) for variant in others]

    def missing(self, texts: Iterable[str]) -> list[str]:
        """Return the words of `texts` that have no pronunciation, sorted."""
        words = {word for text in texts for word in split_words(text)}
        return sorted(word for word in words if UNKNOWN in self(word))

    @cached_property
    def mapping(self) -> PhoneMapping | None:
        """The rules from espeak's phones to the lexicon's, if espeak is to fill its gaps."""
        if not self.config.fills_gaps:
            return None
        words = sorted(self.entries)
        sample = words[:: len(words) // _MAPPING_WORDS + 1]
        voice = self.config.language
        pairs = [(_espeak_source(word, voice), self.entries[word][0]) for word in sample]
        mapping = learn_mapping(pairs)
        error = phone_error(mapping, pairs[:: len(pairs) // _CHECKED_WORDS + 1])
        if error > _MAX_MAPPING_ERROR:
            log.warning(
                "espeak gets %.0f%% of the lexicon's phones wrong, so the words that it adds will "
                "be poor. Check that phones.language, %s, is the lexicon's language.",
                100 * error,
                voice,
            )
        return mapping

    def _unmarked_variants(self, word: str) -> list[Pronunciation]:
        """Return a word's variants from the lexicon, or else generate them, once."""
        if word in self.entries:
            return self.entries[word]
        if self._tries_lower_case and word.lower() in self.entries:
            return self.entries[word.lower()]
        if word not in self._generated:
            config = self.config
            variants = generate_variants(word, config.source, config.language, self.mapping)
            self._generated[word] = variants
        return self._generated[word]

    def _main_variant(self, word: str) -> Pronunciation:
        variants = self._unmarked_variants(word)
        if variants:
            return variants[0]
        if self.config.source in _ESPEAK_SOURCES:  # such as punctuation, which is not spoken
            return ()
        return (UNKNOWN,)

    def _spell(self, phones: Pronunciation) -> Pronunciation:
        """Return a word's phones as the model's tokens."""
        if UNKNOWN in phones:
            return phones
        return mark_positions(phones, self.config.word_positions)

    def _is_pinyin(self, text: str) -> bool:
        return self.config.source in _PINYIN_SOURCES and _HAN_RUN.fullmatch(text) is not None


def generate_variants(
    word: str, source: Source, language: str, mapping: PhoneMapping | None
) -> list[Pronunciation]:
    """Return the pronunciations of a word that is in no lexicon, the main one first.

    `mapping` rewrites espeak's phones as a lexicon's, if espeak is to fill the gaps of one.
    """
    if mapping:
        variants = [mapping(_espeak_source(word, language))]
    elif source in _PINYIN_SOURCES and _HAN_RUN.fullmatch(word):
        variants = _pinyin_variants(word)
    elif source in _ESPEAK_SOURCES:
        variants = _espeak_variants(word, language)
    else:
        variants = []
    return [variant for variant in dict.fromkeys(variants) if variant and UNKNOWN not in variant]


def _check_phones(own_entries: Entries, cmudict: Entries, path: Path) -> None:
    """Refuse entries, read from `path`, that would add phones to those of CMUdict."""

    def phones_of(entries: Entries) -> set[str]:
        return {phone for variants in entries.values() for phones in variants for phone in phones}

    foreign = sorted(phones_of(own_entries) - phones_of(cmudict))
    if foreign:
        raise AsrlabError(
            f"{path}: has phones that CMUdict lacks: {first_few(foreign)}. Write them as in "
            "`T AH0 M EY1 T OW2`, or set phones.source to lexicon."
        )


def _espeak_source(word: str, voice: str) -> list[str]:
    """Return the phones that a `PhoneMapping` reads. espeak would spell out a word in capitals."""
    return espeak().stressed_phones(word.lower(), voice)


def _espeak_variants(word: str, voice: str) -> list[Pronunciation]:
    """Return a word as espeak says it alone and, if it is short, inside a sentence."""
    alone = tuple(espeak().phones(word, voice))
    if not 0 < len(alone) <= _MAX_WEAK_FORM_PHONES:
        return [alone]
    return [alone, *(tuple(espeak().phones_before(word, after, voice)) for after in _NEXT_WORDS)]


def _pinyin_in_context(han: str) -> list[Pronunciation]:
    """Return the initial and toned final, such as `h`, `ang2`, of each of a run of Han characters.

    The run is converted whole, because a character's reading depends on its neighbours.
    """
    from pypinyin import Style, lazy_pinyin

    syllables = lazy_pinyin(
        han,
        style=Style.TONE3,
        errors=list,  # type: ignore[arg-type]  # keeps unreadable characters apart, as documented
        neutral_tone_with_five=True,
    )
    return [_split_syllable(syllable) for syllable in syllables]


def _pinyin_variants(han: str) -> list[Pronunciation]:
    """Return the usual reading of Han characters, and all other readings of a single one."""
    from pypinyin import Style, pinyin

    usual = tuple(phone for syllable in _pinyin_in_context(han) for phone in syllable)
    if len(han) > 1:
        return [usual]
    (readings,) = pinyin(han, style=Style.TONE3, heteronym=True, neutral_tone_with_five=True)
    return [usual, *map(_split_syllable, readings)]


def _split_syllable(syllable: str) -> Pronunciation:
    """Return a pinyin syllable's initial, if it has one, and its final."""
    from pypinyin.contrib.tone_convert import to_initials

    if not syllable.isascii():  # pypinyin returns a character that it cannot read as it is
        return (UNKNOWN,)
    initial = to_initials(syllable, strict=False)
    if initial:
        return initial, syllable.removeprefix(initial)
    return (syllable,)
