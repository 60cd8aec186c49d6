"""The stored lexicon of a model: the pronunciations of its words, and the means to add others.

`lexicon.tsv` has a line for each word: the word, and then its variants, separated by tabs.
`lexicon.json` says how any other word is pronounced.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import ValidationError

from asrlab.core.config import Settings
from asrlab.core.errors import AsrlabError, check_version
from asrlab.core.files import read_json, read_text, write_json, write_text
from asrlab.text.lexicon_file import Pronunciation
from asrlab.text.normalize import TextConfig, normalize, split_words
from asrlab.text.phone_mapping import PhoneMapping
from asrlab.text.phone_symbols import WordPositions, mark_positions, nearest_phone
from asrlab.text.phones import Phonemizer, Source, generate_variants
from asrlab.text.vocab import BLANK, UNKNOWN

WORDS_FILE = "lexicon.tsv"
RULES_FILE = "lexicon.json"
LEXICON_FILES = (WORDS_FILE, RULES_FILE)
FORMAT_VERSION = 1

_NOT_SPOKEN = frozenset([UNKNOWN, "<s>", "</s>"])  # a language model's own words


class _Rules(Settings):
    """The content of `lexicon.json`."""

    format_version: int
    source: Source
    language: str
    word_positions: WordPositions
    # From "BEFORE PHONE AFTER" in espeak's phones to the lexicon's. None: espeak fills no gaps.
    mapping: dict[str, str] | None


class Lexicon:
    """The pronunciations of any word, for a trained model. `read_lexicon_folder` makes one."""

    def __init__(
        self,
        lines: Mapping[str, str],
        rules: _Rules,
        text: TextConfig,
        phones: Iterable[str] | None,
    ) -> None:
        """`lines` has the rest of each word's line, which is split only when it is asked for."""
        self._lines = lines
        self._rules = rules
        self._text = text
        self._mapping = None if rules.mapping is None else _parse_mapping(rules.mapping)
        self._phones = None if phones is None else frozenset(phones) - {BLANK, UNKNOWN}
        self._stand_ins: dict[str, str | None] = {}  # a cache

    def variants(self, word: str) -> list[Pronunciation]:
        """Return a word's pronunciations, the main one first. The list is empty if it has none.

        If the model's phones were given, variants with any other phone are left out. A word that
        would lose all of them keeps them, with the model's nearest phone for each missing one.
        """
        variants = self._look_up(word)
        if self._phones is None:
            return variants
        sayable = [variant for variant in variants if self._phones.issuperset(variant)]
        if sayable:
            return sayable
        approximate = dict.fromkeys(self._approximate(v, self._phones) for v in variants)
        return [variant for variant in approximate if variant]

    def _look_up(self, word: str) -> list[Pronunciation]:
        """Return the stored variants of a word, or else generate them."""
        if word not in self._lines:
            word = normalize(word, self._text)
        is_cmudict = self._rules.source == "cmudict"  # whose words have no capitals
        if is_cmudict and word not in self._lines and word.lower() in self._lines:
            word = word.lower()
        if word in self._lines:
            return [tuple(phones.split()) for phones in self._lines[word].split("\t")]
        if word in _NOT_SPOKEN or len(split_words(word)) != 1:
            return []
        rules = self._rules
        generated = generate_variants(word, rules.source, rules.language, self._mapping)
        return [mark_positions(variant, rules.word_positions) for variant in generated]

    def _approximate(self, variant: Pronunciation, known: frozenset[str]) -> Pronunciation:
        """Return a variant in the `known` phones, or no phones if one has no stand-in."""
        phones = []
        for phone in variant:
            if phone not in self._stand_ins:
                self._stand_ins[phone] = nearest_phone(phone, known)
            stand_in = self._stand_ins[phone]
            if stand_in is None:
                return ()
            phones.append(stand_in)
        return tuple(phones)


def write_lexicon(folder: Path, phonemizer: Phonemizer, words: Iterable[str]) -> None:
    """Write `LEXICON_FILES` for the normalised `words`, and for all in the phonemizer's lexicon."""
    lines = []
    for word in sorted({*words, *phonemizer.entries} - _NOT_SPOKEN):
        variants = phonemizer.variants(word)
        if variants:
            lines.append("\t".join([word, *map(" ".join, variants)]) + "\n")
    write_text(folder / WORDS_FILE, "".join(lines))

    config = phonemizer.config
    rules = _Rules(
        format_version=FORMAT_VERSION,
        source=config.source,
        language=config.language,
        word_positions=config.word_positions,
        mapping=_format_mapping(phonemizer.mapping) if phonemizer.mapping else None,
    )
    write_json(folder / RULES_FILE, rules.model_dump())


def read_lexicon_folder(
    folder: Path, text_config: TextConfig, phones: Iterable[str] | None = None
) -> Lexicon:
    """Open what `write_lexicon` wrote. `phones` are the model's tokens, to keep variants within."""
    rules_path = folder / RULES_FILE
    stored = read_json(rules_path)
    check_version(stored.get("format_version"), FORMAT_VERSION, rules_path)
    lines = _read_words(folder / WORDS_FILE)
    try:
        return Lexicon(lines, _Rules.model_validate(stored), text_config, phones)
    except (ValidationError, ValueError):
        raise AsrlabError(f"{rules_path}: is damaged; copy or export the model again") from None


def _read_words(path: Path) -> dict[str, str]:
    """Return the variants of each word in `lexicon.tsv`, as they are written there."""
    lines: dict[str, str] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        word, _, variants = line.rstrip().partition("\t")
        if not word and not variants:
            continue
        if not variants or "\t\t" in line:
            raise AsrlabError(f"{path}, line {number}: expected a word, a tab and its phones")
        if word in lines:
            variants = f"{lines[word]}\t{variants}"
        lines[word] = variants
    return lines


def _format_mapping(mapping: PhoneMapping) -> dict[str, str]:
    return {" ".join(context): " ".join(chunk) for context, chunk in sorted(mapping.rules.items())}


def _parse_mapping(stored: Mapping[str, str]) -> PhoneMapping:
    rules = {}
    for context, chunk in stored.items():
        before, phone, after = context.split()
        rules[before, phone, after] = tuple(chunk.split())
    return PhoneMapping(rules)
