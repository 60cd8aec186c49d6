"""Checking that a language model from elsewhere spells words as the recogniser does."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.lm.arpa import Arpa, read_arpa
from asrlab.text.normalize import TextConfig, is_han, split_words
from asrlab.text.vocab import SPACE

_SPACE_MARKS = (SPACE, "<sp>", "|", "\u2581", "_")


def match_spelling(arpa: Arpa, text: TextConfig, alphabet: Collection[str]) -> Arpa:
    """Convert its case, with a warning. Refuse units that a text over `alphabet` never has."""
    words = _convert_case(arpa.words, text)
    plain = [word for word in words if not _is_mark(word)]
    if len(plain) > 1 and all(len(word) == 1 for word in plain):
        if mark := next((mark for mark in _SPACE_MARKS if mark in words), None):
            words[words.index(mark)] = SPACE
        elif not any(map(is_han, plain)):
            raise AsrlabError(f"it is over characters, but has no {SPACE} to put between words")
    pieces = [w for w in plain if len(w) > 1 and (w.startswith(("\u2581", "##")) or w[-2:] == "@@")]
    if 10 * len(pieces) > len(plain):
        raise AsrlabError(
            f"it is over subword pieces ({first_few(pieces)}); use one over words or characters"
        )
    joined = [word for word in plain if len(split_words(word)) > 1]
    if 2 * len(joined) > len(plain):
        raise AsrlabError(
            f"it has words of several Han characters ({first_few(joined)}); use one over characters"
        )
    foreign = [word for word in plain if not any(c in alphabet for c in word)]
    # A large Mandarin model has many rare characters, but also most of the recogniser's.
    if 2 * len(foreign) > len(plain) and 2 * len({*"".join(plain)} & {*alphabet}) < len(alphabet):
        raise AsrlabError(
            f"it is in another script or case: the recogniser has no character of {len(foreign)} "
            f"of its {len(plain)} words ({first_few(foreign)})"
        )
    return replace(arpa, words=words)


def common_words(path: Path, count: int = 100) -> list[str]:
    """The likeliest words of an ARPA file; none if it is over characters."""
    arpa = read_arpa(path, highest=1)
    ranked = (arpa.words[i] for i in (-arpa.orders[0].log_probs).argsort(kind="stable"))
    return [] if SPACE in arpa.words else [word for word in ranked if not _is_mark(word)][:count]


def _is_mark(word: str) -> bool:
    return word.startswith("<") and word.endswith(">")


def _convert_case(words: list[str], text: TextConfig) -> list[str]:
    """A word that is also listed in the wanted case stays as it is, and is never used."""
    if text.case == "keep":
        return list(words)
    convert = str.lower if text.case == "lower" else str.upper
    words, taken, changed = list(words), set(words), []
    for index, word in enumerate(words):
        if not _is_mark(word) and (wanted := convert(word)) not in taken:
            words[index] = wanted
            taken.add(wanted)
            changed.append(word)
    if changed:
        log.warning(
            "the recogniser writes %s case, so %d words of the language model were converted: %s",
            *(text.case, len(changed), first_few(changed)),
        )
    return words
