"""Checking that an imported language model spells words as the recogniser does."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.lm.arpa import Arpa, is_special, read_arpa
from asrlab.text.normalize import PIECE_SPACE, TextConfig, convert_case, is_han, split_words
from asrlab.text.vocab import SPACE

if TYPE_CHECKING:
    from asrlab.lm.model import LanguageModel

Model = TypeVar("Model", Arpa, "LanguageModel")

# How character models write the gap between two words. The first that a model has is used.
_SPACE_TOKENS = (SPACE, "<sp>", "|", PIECE_SPACE, "_")
_MAX_SUBWORD_SHARE = 0.1  # of a model's words; a few may look like pieces by chance


def match_spelling(model: Model, text: TextConfig, alphabet: Collection[str]) -> Model:
    """Return the model with the recogniser's letter case and, if it is over characters, `<space>`.

    `alphabet` is the characters that the recogniser can write. A model over other units or another
    script is refused, with a message before which the caller puts the file's name.
    """
    words = _convert_case(model.words, text)
    ordinary_words = [word for word in words if not is_special(word)]
    is_over_characters = len(ordinary_words) > 1 and all(len(word) == 1 for word in ordinary_words)
    if is_over_characters:
        space_tokens = [token for token in _SPACE_TOKENS if token in words]
        if space_tokens:
            words[words.index(space_tokens[0])] = SPACE
        elif not any(map(is_han, ordinary_words)):
            raise AsrlabError(f"it is over characters, but has no {SPACE} to put between words")
    _check_units(ordinary_words)
    _check_script(ordinary_words, alphabet)
    return replace(model, words=words)


def common_words(path: Path, count: int = 100) -> list[str]:
    """Return the `count` likeliest words of an ARPA file; none if it is over characters."""
    arpa = read_arpa(path, highest=1)
    if SPACE in arpa.words:
        return []
    likeliest_first = np.argsort(-arpa.orders[0].log_probs, kind="stable")
    words = [arpa.words[i] for i in likeliest_first]
    return [word for word in words if not is_special(word)][:count]


def _check_units(words: list[str]) -> None:
    """Refuse a model over subword pieces, or over Chinese words. Searches look up neither."""
    pieces = [word for word in words if _is_subword_piece(word)]
    if len(pieces) > _MAX_SUBWORD_SHARE * len(words):
        raise AsrlabError(
            f"it is over subword pieces ({first_few(pieces)}); use one over words or characters"
        )
    compounds = [word for word in words if len(split_words(word)) > 1]
    if len(compounds) > len(words) / 2:
        raise AsrlabError(
            f"it has words of several Han characters ({first_few(compounds)}); "
            "use one over characters"
        )


def _check_script(words: list[str], alphabet: Collection[str]) -> None:
    """Refuse a model if most of its words have no character of `alphabet`.

    A large Mandarin model has that many rare characters, so one that also has half of the alphabet
    is accepted.
    """
    foreign = [word for word in words if not any(character in alphabet for character in word)]
    if len(foreign) <= len(words) / 2:
        return
    shared_characters = set("".join(words)).intersection(alphabet)
    if len(shared_characters) < len(alphabet) / 2:
        raise AsrlabError(
            f"it is in another script or case: the recogniser has no character of {len(foreign)} "
            f"of its {len(words)} words ({first_few(foreign)})"
        )


def _is_subword_piece(word: str) -> bool:
    """Return whether a word has the mark of SentencePiece, WordPiece or subword-nmt."""
    return len(word) > 1 and (word.startswith((PIECE_SPACE, "##")) or word.endswith("@@"))


def _convert_case(words: list[str], text: TextConfig) -> list[str]:
    """Return a copy of `words` in the recogniser's letter case, and warn if any has changed.

    A word that is also listed in the wanted case stays as it is, and is never looked up.
    """
    words = list(words)
    if text.case == "keep":
        return words
    listed = set(words)
    changed = []
    for index, word in enumerate(words):
        converted = convert_case(word, text)
        if converted not in listed and not is_special(word):
            words[index] = converted
            listed.add(converted)
            changed.append(word)
    if changed:
        log.warning(
            "the recogniser writes %s case, so %d words of the language model were converted: %s",
            text.case,
            len(changed),
            first_few(changed),
        )
    return words
