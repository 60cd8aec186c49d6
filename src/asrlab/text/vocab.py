"""Vocabularies of characters, words, SentencePiece pieces or phones: text to token ids and back.

`vocab.txt` has one token per line, and a token's id is its line number from 0. The first is
`<blank>`. It never occurs in a target, so it also serves as the start and the end of one.
"""

from collections.abc import Iterable, Sequence
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_lines, write_bytes, write_text
from asrlab.text.normalize import PIECE_SPACE, is_han, join_words, split_words
from asrlab.text.tokenizer import Tokenizer

Unit = Literal["char", "word", "bpe", "unigram", "phone"]
SUBWORD_UNITS = ("bpe", "unigram")  # these need a SentencePiece model

BLANK = "<blank>"
UNKNOWN = "<unk>"
SPACE = "<space>"
UNKNOWN_CHARACTER = "\ufffd"  # stands for <unk> where text is taken character by character

TEXT_FILE = "vocab.txt"
PHONE_FILE = "phones.txt"
PIECES_FILE = "sentencepiece.model"

_SPECIAL_SPELLINGS = {BLANK: "", SPACE: " ", UNKNOWN: UNKNOWN_CHARACTER}


class Vocabulary:
    """The tokenizer of one output head. The texts of a `phone` one are phones between spaces."""

    blank_id: int = 0
    start_id: int = blank_id
    end_id: int = blank_id
    prompt_ids: Sequence[int] = ()

    def __init__(self, unit: Unit, tokens: Sequence[str], pieces: bytes | None = None) -> None:
        """`tokens` are in id order. `pieces` is the serialised model of a subword unit."""
        self.unit = unit
        self.tokens = list(tokens)
        self._ids = {token: i for i, token in enumerate(tokens) if token != BLANK}
        self._pieces = pieces
        if pieces is not None:
            from sentencepiece import SentencePieceProcessor

            self._processor = SentencePieceProcessor(model_proto=pieces)

    def __len__(self) -> int:
        return len(self.tokens)

    def split(self, text: str) -> list[str]:
        """Return the tokens of a normalised text, whether they have an id or not."""
        if self._pieces is not None:
            return list(self._processor.encode(text, out_type=str))
        return split_units(text, self.unit)

    def unknown(self, text: str) -> list[str]:
        """Return the out-of-vocabulary tokens of a normalised text."""
        return [token for token in self.split(text) if token not in self._ids]

    def unknown_share(self, texts: Iterable[str]) -> float:
        """Return the out-of-vocabulary rate of the tokens of `texts`, from 0 to 1."""
        is_known = [token in self._ids for text in texts for token in self.split(text)]
        return is_known.count(False) / max(1, len(is_known))

    def encode(self, text: str) -> list[int]:
        """Return the ids of a normalised text.

        An out-of-vocabulary token becomes `<unk>`. A fixed alphabet has none, and leaves it out.
        """
        unknown_id = self._ids.get(UNKNOWN)
        ids = map(self._ids.get, self.split(text), repeat(unknown_id))
        return [i for i in ids if i is not None]

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text that `ids` spell. The blank, which is also start and end, is skipped."""
        tokens = [self.tokens[i] for i in ids if i != self.blank_id]
        if self.unit == "phone":
            return " ".join(tokens)
        if self.unit == "word":
            return join_words(tokens)
        text = "".join(" " if token == SPACE else token for token in tokens)
        return join_words(text.replace(PIECE_SPACE, " ").split())

    def spell(self, token: str) -> str:
        """Return a token's characters, with a space at each word boundary.

        A Han character is a word, so it has a space on each side. `<unk>` is `UNKNOWN_CHARACTER`.
        """
        text = _SPECIAL_SPELLINGS.get(token, token).replace(PIECE_SPACE, " ")
        spelling = "".join(f" {c} " if is_han(c) else c for c in text)
        if spelling and self.unit in ("word", "phone"):
            return f" {spelling} "
        return spelling

    def joinable_tokens(self, space: str) -> list[str]:
        """Return the tokens for a program that only joins them, with `space` before each word.

        Joined, they give the text of `decode`, but for spaces at its start, doubled or beside Han.
        """
        joinable = [BLANK]
        for token in self.tokens[1:]:
            is_word = self.unit == "phone" or (self.unit == "word" and not is_han(token[0]))
            text = space if token == SPACE else token.replace(PIECE_SPACE, space)
            joinable.append(space + text if is_word else text)
        return joinable

    def save(self, path: Path) -> None:
        """Write the tokens to `path`, and any SentencePiece model beside it."""
        write_text(path, "".join(f"{token}\n" for token in self.tokens))
        if self._pieces is not None:
            write_bytes(path.with_name(PIECES_FILE), self._pieces)

    @classmethod
    def load(cls, path: Path, unit: Unit) -> Self:
        """Read what `save` wrote. The file does not record its `unit`."""
        tokens = [line for _, line in read_lines(path)]
        if tokens[:1] != [BLANK]:
            raise AsrlabError(f"{path}, line 1: expected {BLANK}")
        if unit not in SUBWORD_UNITS:
            return cls(unit, tokens)
        pieces_path = path.with_name(PIECES_FILE)
        try:
            return cls(unit, tokens, pieces_path.read_bytes())
        except (OSError, RuntimeError) as error:
            raise AsrlabError(f"{pieces_path}: cannot be loaded ({error})") from None


if TYPE_CHECKING:  # makes mypy check that `Vocabulary` keeps to the protocol
    _TOKENIZER_CLASS: type[Tokenizer] = Vocabulary


def split_units(text: str, unit: Unit) -> list[str]:
    """Split a text into phones, words, or else characters with `<space>` for a space."""
    if unit == "phone":
        return text.split()
    if unit == "word":
        return split_words(text)
    return [SPACE if character == " " else character for character in text]


def load_vocabularies(folder: Path, unit: Unit, heads: Iterable[str]) -> dict[str, Vocabulary]:
    """Read the vocabulary of each of a model's output heads: `text`, and perhaps `phone`."""
    vocabularies = {"text": Vocabulary.load(folder / TEXT_FILE, unit)}
    if "phone" in heads:
        vocabularies["phone"] = Vocabulary.load(folder / PHONE_FILE, "word")
    return vocabularies
