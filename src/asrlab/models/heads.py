"""The outputs of a model. Each head describes its own tokens, targets and error rates. No torch."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, Protocol

from asrlab.core.errors import AsrlabError
from asrlab.text.estimate import VocabConfig
from asrlab.text.normalize import TextConfig
from asrlab.text.phones import PhoneConfig, Phonemizer
from asrlab.text.tokenizer import Tokenizer
from asrlab.text.vocab import BLANK, PHONE_FILE, TEXT_FILE, Unit, Vocabulary

# Why a model that reads text off phones cannot learn a clip.
TOO_FEW_PHONES = "too few phones for its text (see slots_per_phone or tokens_per_pick)"

_EMPTY_VOCABULARY = Vocabulary("char", [BLANK])
_ASSUMED = "assumed; no vocabulary is built yet"
_ENGLISH_CHARACTERS = 29  # 26 letters, the apostrophe, the space and the blank
_ENGLISH_PHONES = 50
_PINYIN_PHONES = 228  # initials, and finals with their tones


class SpecialTokens(Protocol):
    """The part of a `Tokenizer` that a network needs. `text/tokenizer.py` explains the roles."""

    @property
    def blank_id(self) -> int: ...

    @property
    def start_id(self) -> int: ...

    @property
    def end_id(self) -> int: ...


class Head:
    """The `text` head that every model has, and the base class of any other.

    A family whose tokens come with its checkpoint keeps them in its resolved settings. Its subclass
    of `Head` makes a tokenizer of those, and returns it from `load_tokenizer` and `special_tokens`.
    """

    name = "text"  # its key in targets, tokenizers and vocabulary sizes
    vocabulary_file = TEXT_FILE  # in the vocabulary's folder, and in a bundle
    # The error rates that validation reports as `dev_<name>`, and the units that each counts.
    error_rates: Mapping[str, Literal["word", "character"]] = {"wer": "word", "cer": "character"}
    # True: its targets have the corpus's case and punctuation. Its references stay normalised, and
    # its hypotheses are normalised before their errors are counted.
    learns_written_text = False

    def with_unit(self, unit: Unit) -> "Head":
        """Return the head that this one is under the param `vocab.unit`."""
        if unit == "phone" and type(self) is Head:
            return PhoneOnlyHead()
        return self

    def load_tokenizer(self, folder: Path, unit: Unit) -> Tokenizer:
        """Return its tokenizer. `folder` is a bundle or the `vocab` stage's output."""
        return Vocabulary.load(folder / self.vocabulary_file, unit)

    def special_tokens(self) -> SpecialTokens:
        """Return its tokenizer's special ids. Every `Vocabulary` has the same ones."""
        return _EMPTY_VOCABULARY

    def speller(
        self, text: TextConfig, phones: PhoneConfig, find_file: Callable[[str], Path]
    ) -> Callable[[str], str]:
        """Return the function that turns a normalised transcript into this head's reference."""
        return lambda transcript: transcript

    def assumed_size(self, vocab: VocabConfig, phones: PhoneConfig) -> tuple[int, str]:
        """Return the size of its vocabulary before that is built, and the source of the figure."""
        if vocab.unit == "phone":
            return PhoneHead().assumed_size(vocab, phones)
        if vocab.alphabet:
            return len(vocab.alphabet) + 1, "vocab.alphabet"
        if vocab.size:
            return vocab.size, "vocab.size"
        return _ENGLISH_CHARACTERS, _ASSUMED

    def check_params(self, family: str, phones: PhoneConfig) -> None:
        """Refuse params under which its references cannot be made."""


class PhoneHead(Head):
    """A CTC head whose references are phones with spaces between them."""

    name = "phone"
    vocabulary_file = PHONE_FILE
    error_rates: Mapping[str, Literal["word", "character"]] = {"per": "word"}

    def load_tokenizer(self, folder: Path, unit: Unit) -> Tokenizer:
        return super().load_tokenizer(folder, "word")

    def speller(
        self, text: TextConfig, phones: PhoneConfig, find_file: Callable[[str], Path]
    ) -> Callable[[str], str]:
        lexicon = find_file(phones.lexicon_file) if phones.lexicon_file else None
        return Phonemizer(phones, text, lexicon)

    def assumed_size(self, vocab: VocabConfig, phones: PhoneConfig) -> tuple[int, str]:
        if phones.source == "pinyin":
            return _PINYIN_PHONES, _ASSUMED
        return _ENGLISH_PHONES, _ASSUMED

    def check_params(self, family: str, phones: PhoneConfig) -> None:
        if phones.source == "none":
            raise AsrlabError(
                f"phones.source: is none, but {family} has a phone head. "
                "Set it to espeak, cmudict, pinyin, or lexicon with phones.lexicon_file."
            )


class PhoneOnlyHead(PhoneHead):
    """The main head under `vocab.unit: phone`. The lexicon search makes words of its phones."""

    name = Head.name
    vocabulary_file = TEXT_FILE

    def load_tokenizer(self, folder: Path, unit: Unit) -> Tokenizer:
        return Vocabulary.load(folder / self.vocabulary_file, "phone")
