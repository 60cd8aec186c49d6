"""Choosing a vocabulary's tokens from training text."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from typing import Self

from pydantic import model_validator

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError
from asrlab.text.vocab import BLANK, UNKNOWN, Unit, Vocabulary, split_units


class VocabConfig(Settings):
    unit: Unit = option("char", "char, word, bpe, unigram")
    size: int | None = option(None, "needed for bpe and unigram; a cap for the others", ge=3)
    alphabet: str | None = option(None, "char only: exactly these, and no <unk>", min_length=1)
    vocab_file: str | None = option(
        None, "use these tokens instead of estimating them", tracked="file"
    )
    pieces_file: str | None = option(
        None, "the SentencePiece model that goes with them", tracked="file"
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.vocab_file or self.pieces_file:
            if not self.vocab_file or bool(self.pieces_file) != (self.unit in ("bpe", "unigram")):
                raise ValueError(
                    "char and word take a vocab_file; bpe and unigram also a pieces_file"
                )
        elif self.unit in ("bpe", "unigram") and self.size is None:
            raise ValueError(f"unit {self.unit} needs a size, such as 256")
        if self.alphabet is not None:
            if self.unit != "char" or self.size is not None:
                raise ValueError("an alphabet needs unit: char and size: null")
            if len(set(self.alphabet)) < len(self.alphabet) or re.search(r"[^\S ]", self.alphabet):
                raise ValueError("the alphabet repeats a character, or has a tab or a line break")
        return self


def estimate_vocabulary(texts: Sequence[str], config: VocabConfig) -> Vocabulary:
    """`size` counts `<blank>` and `<unk>` too. A cap keeps the most frequent tokens."""
    if not any(texts):
        raise AsrlabError("the training transcripts are all empty, so there is no vocabulary")
    if config.alphabet:
        return Vocabulary("char", [BLANK, *split_units(config.alphabet, "char")])
    if config.unit in ("bpe", "unigram"):
        return _estimate_pieces(texts, config)
    counts = Counter(token for text in texts for token in split_units(text, config.unit))
    ranked = sorted(counts.keys() - {BLANK, UNKNOWN}, key=lambda token: (-counts[token], token))
    kept = ranked[: config.size - 2] if config.size else ranked
    return Vocabulary(config.unit, [BLANK, UNKNOWN, *sorted(kept)])


def _estimate_pieces(texts: Sequence[str], config: VocabConfig) -> Vocabulary:
    import sentencepiece

    assert config.size is not None
    smallest = len({c for text in texts for c in text} | {" "}) + 2
    if config.size < smallest:
        raise AsrlabError(
            f"vocab.size: {config.size} is too small for the characters of the training text; "
            f"use at least {smallest}"
        )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type=config.unit,
        vocab_size=config.size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",  # the text has been through our normaliser
        max_sentence_length=1 << 20,  # longer lines would be skipped without a word
        pad_id=0,
        pad_piece=BLANK,
        unk_id=1,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,  # the unigram scores depend on it
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    tokens = [processor.id_to_piece(i) for i in range(processor.get_piece_size())]
    if len(tokens) < config.size:
        raise AsrlabError(
            f"vocab.size: the training text cannot support {config.size} {config.unit} pieces; "
            f"use at most {len(tokens)}"
        )
    return Vocabulary(config.unit, tokens, model.getvalue())
