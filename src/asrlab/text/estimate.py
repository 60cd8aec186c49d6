"""Building a vocabulary from training transcripts, and the `vocab` section of `params.yaml`."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from typing import Self

from pydantic import model_validator

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError
from asrlab.core.limits import MAX_TOKENS
from asrlab.text.vocab import BLANK, SUBWORD_UNITS, UNKNOWN, Unit, Vocabulary, split_units

_SPECIAL_TOKENS = (BLANK, UNKNOWN)  # in the order of their ids
_WHITE_SPACE_BUT_SPACE = re.compile(r"[^\S ]")
_MAX_SENTENCE_BYTES = 1 << 20  # SentencePiece skips a longer line in silence
_NO_SUCH_TOKEN = -1
_LOG_ERRORS_ONLY = 2


class VocabConfig(Settings):
    """Which tokens a model's text head gives."""

    unit: Unit = option("char", "kind of token: char, word, bpe, unigram, phone")
    size: int | None = option(
        None, "number of tokens: needed for bpe and unigram, else a cap", ge=3, le=MAX_TOKENS
    )
    alphabet: str | None = option(
        None, "exact characters of a char vocabulary, which then has no <unk>", min_length=1
    )
    vocab_file: str | None = option(
        None, "token list to import; null: build one from the transcripts", tracked="file"
    )
    pieces_file: str | None = option(
        None, "SentencePiece model of a bpe or unigram vocab_file", tracked="file"
    )
    sample_clips: int | None = option(
        None, "most transcripts to build it from; null: 100,000 from shards, else all", ge=1
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.unit == "phone" and (self.size or self.vocab_file or self.pieces_file):
            raise ValueError("phones come from the section `phones`, so they take no size or file")
        is_subword = self.unit in SUBWORD_UNITS
        if self.vocab_file or self.pieces_file:
            if not self.vocab_file or bool(self.pieces_file) != is_subword:
                raise ValueError(
                    "char and word take a vocab_file; bpe and unigram also a pieces_file"
                )
        elif is_subword and self.size is None:
            raise ValueError(f"unit {self.unit} needs a size, such as 256")
        if self.alphabet is not None:
            if self.unit != "char" or self.size is not None:
                raise ValueError("an alphabet needs unit: char and size: null")
            has_repeats = len(set(self.alphabet)) < len(self.alphabet)
            if has_repeats or _WHITE_SPACE_BUT_SPACE.search(self.alphabet):
                raise ValueError("the alphabet repeats a character, or has a tab or a line break")
        return self


def estimate_vocabulary(texts: Sequence[str], config: VocabConfig) -> Vocabulary:
    """Build a vocabulary from normalised texts.

    `config.size` counts `<blank>` and `<unk>` too. As a cap on characters or words, it keeps the
    most frequent.
    """
    if not any(texts):
        raise AsrlabError("the training transcripts are all empty, so there is no vocabulary")
    if config.alphabet:
        return Vocabulary("char", [BLANK, *split_units(config.alphabet, "char")])
    if config.unit in SUBWORD_UNITS:
        return _train_sentencepiece(texts, config)
    counts = Counter(token for text in texts for token in split_units(text, config.unit))
    tokens = [token for token in counts if token not in _SPECIAL_TOKENS]
    if config.size:
        tokens.sort(key=lambda token: (-counts[token], token))
        tokens = tokens[: config.size - len(_SPECIAL_TOKENS)]
    return Vocabulary(config.unit, [*_SPECIAL_TOKENS, *sorted(tokens)])


def _train_sentencepiece(texts: Sequence[str], config: VocabConfig) -> Vocabulary:
    """Train a BPE or unigram model of exactly `config.size` pieces, or name a size that works."""
    import sentencepiece

    assert config.size is not None
    characters = {" "}.union(*texts)
    min_size = len(characters) + len(_SPECIAL_TOKENS)
    if config.size < min_size:
        raise AsrlabError(
            f"vocab.size: {config.size} is too small for the characters of the training text; "
            f"use at least {min_size}"
        )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type=config.unit,
        vocab_size=config.size,
        hard_vocab_limit=False,  # too few pieces are reported below, with their number
        character_coverage=1.0,
        normalization_rule_name="identity",  # the text has been through our normaliser
        max_sentence_length=_MAX_SENTENCE_BYTES,
        pad_id=Vocabulary.blank_id,
        pad_piece=BLANK,
        unk_id=_SPECIAL_TOKENS.index(UNKNOWN),
        bos_id=_NO_SUCH_TOKEN,
        eos_id=_NO_SUCH_TOKEN,
        num_threads=1,  # the unigram scores depend on the number of threads
        minloglevel=_LOG_ERRORS_ONLY,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    tokens = [processor.id_to_piece(i) for i in range(processor.get_piece_size())]
    if len(tokens) < config.size:
        raise AsrlabError(
            f"vocab.size: the training text cannot support {config.size} {config.unit} pieces; "
            f"use at most {len(tokens)}"
        )
    return Vocabulary(config.unit, tokens, model.getvalue())
