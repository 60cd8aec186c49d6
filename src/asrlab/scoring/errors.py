"""Word and character error rates: total edits over total reference units."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kaldialign import edit_distance

from asrlab.core.errors import AsrlabError, first_few
from asrlab.text.normalize import join_words, split_words
from asrlab.text.vocab import UNKNOWN


@dataclass(frozen=True)
class ErrorCounts:
    substitutions: int
    deletions: int
    insertions: int
    reference: int  # units in the references

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float:
        """Percent, to two decimals. With no reference unit at all, each insertion counts 100."""
        return round(100 * self.errors / max(1, self.reference), 2)


def count_errors(pairs: Iterable[tuple[Sequence[str], Sequence[str]]]) -> ErrorCounts:
    """Minimum edits over (reference, hypothesis) pairs of units."""
    substitutions = deletions = insertions = units = 0
    for reference, hypothesis in pairs:
        units += len(reference)
        if not reference:
            insertions += len(hypothesis)
            continue
        edits = edit_distance(reference, hypothesis)
        substitutions += edits["sub"]
        deletions += edits["del"]
        insertions += edits["ins"]
    return ErrorCounts(substitutions, deletions, insertions, units)


def word_errors(pairs: Iterable[tuple[str, str]]) -> ErrorCounts:
    """Han counts by character, everything else by word."""
    return count_errors((split_words(ref), split_words(hyp)) for ref, hyp in pairs)


def character_errors(pairs: Iterable[tuple[str, str]]) -> ErrorCounts:
    """The gap between two words counts as one character, except beside Han. So does `<unk>`."""

    def characters(text: str) -> str:
        return join_words(text.replace(UNKNOWN, "\ufffd").split())

    return count_errors((characters(ref), characters(hyp)) for ref, hyp in pairs)


def score(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> dict[str, Any]:
    """Score normalised texts, keyed by id. A missing hypothesis is all deletions."""
    if strays := [key for key in hypotheses if key not in references]:
        raise AsrlabError(
            f"{len(strays)} hypotheses have no reference: {first_few(strays)}. "
            "Check that both files are of the same set, and that the references come first."
        )
    pairs = [(text, hypotheses.get(key, "")) for key, text in references.items()]
    words, characters = word_errors(pairs), character_errors(pairs)
    return {
        "wer": words.rate,
        "cer": characters.rate,
        "substitutions": words.substitutions,
        "deletions": words.deletions,
        "insertions": words.insertions,
        "words": words.reference,
        "character_substitutions": characters.substitutions,
        "character_deletions": characters.deletions,
        "character_insertions": characters.insertions,
        "characters": characters.reference,
        "utterances": len(references),
        "missing": len(references) - len(hypotheses),
    }
