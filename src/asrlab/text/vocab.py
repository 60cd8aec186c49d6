"""Vocabularies: text to token ids and back.

`vocab.txt` has one token per line, and a token's id is its line number from 0. Id 0 is `<blank>`.
It never occurs in a target, so attention decoders and predictors also use it to start and end one.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Self

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_lines, write_bytes, write_text
from asrlab.text.normalize import is_han, join_words, split_words

Unit = Literal["char", "word", "bpe", "unigram"]

BLANK = "<blank>"
UNKNOWN = "<unk>"
SPACE = "<space>"
TEXT_FILE = "vocab.txt"
PHONE_FILE = "phones.txt"
PIECES_FILE = "sentencepiece.model"


class Vocabulary:
    """The `Tokenizer` of one head. Phones are a `word` vocabulary over space-separated phones."""

    blank_id = 0
    start_id = 0
    end_id = 0
    prompt_ids: Sequence[int] = ()

    def __init__(self, unit: Unit, tokens: Sequence[str], pieces: bytes | None = None) -> None:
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
        """Normalised text as tokens, known or not."""
        if self._pieces is not None:
            return list(self._processor.encode(text, out_type=str))
        return split_units(text, self.unit)

    def unknown(self, text: str) -> list[str]:
        return [token for token in self.split(text) if token not in self._ids]

    def unknown_share(self, texts: Iterable[str]) -> float:
        known = [token in self._ids for text in texts for token in self.split(text)]
        return known.count(False) / max(1, len(known))

    def encode(self, text: str) -> list[int]:
        """Unknown tokens become `<unk>`; a fixed alphabet has none, and leaves them out."""
        ids = (self._ids.get(token, self._ids.get(UNKNOWN)) for token in self.split(text))
        return [i for i in ids if i is not None]

    def decode(self, ids: Iterable[int]) -> str:
        tokens = [self.tokens[i] for i in ids if i]
        if self.unit == "word":
            return join_words(tokens)
        spaced = "".join(" " if t == SPACE else t for t in tokens).replace("\u2581", " ")
        return join_words(spaced.split())

    def spell(self, token: str) -> str:
        """A token's characters, with a space at each word boundary. `<unk>` is U+FFFD."""
        text = {BLANK: "", SPACE: " ", UNKNOWN: "\ufffd"}.get(token, token).replace("\u2581", " ")
        spaced = "".join(f" {c} " if is_han(c) else c for c in text)
        return f" {spaced} " if text and self.unit == "word" else spaced

    def save(self, path: Path) -> None:
        write_text(path, "".join(f"{token}\n" for token in self.tokens))
        if self._pieces is not None:
            write_bytes(path.with_name(PIECES_FILE), self._pieces)

    @classmethod
    def load(cls, path: Path, unit: Unit) -> Self:
        tokens = [line for _, line in read_lines(path)]
        if tokens[:1] != [BLANK]:
            raise AsrlabError(f"{path}, line 1: expected {BLANK}")
        if unit in ("char", "word"):
            return cls(unit, tokens)
        try:
            return cls(unit, tokens, path.with_name(PIECES_FILE).read_bytes())
        except (OSError, RuntimeError) as error:
            raise AsrlabError(
                f"{path.with_name(PIECES_FILE)}: cannot be loaded ({error})"
            ) from None


def split_units(text: str, unit: Unit) -> list[str]:
    """Characters or words, spelt as in `vocab.txt`."""
    return split_words(text) if unit == "word" else [SPACE if c == " " else c for c in text]


def load_vocabularies(folder: Path, unit: Unit, heads: Iterable[str]) -> dict[str, Vocabulary]:
    """The vocabulary of each of a model's heads, `text` and perhaps `phone`."""
    vocabularies = {"text": Vocabulary.load(folder / TEXT_FILE, unit)}
    if "phone" in heads:
        vocabularies["phone"] = Vocabulary.load(folder / PHONE_FILE, "word")
    return vocabularies
