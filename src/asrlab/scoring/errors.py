"""Word and character error rates: total edits over total reference units."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kaldialign import align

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


Alignment = list[tuple[str, str]]  # reference and hypothesis units; "" where a side has none


def align_words(reference: str, hypothesis: str) -> Alignment:
    """With the fewest edits. Han counts by character, everything else by word."""
    return _align(split_words(reference), split_words(hypothesis))


def _align(reference: Sequence[str], hypothesis: Sequence[str]) -> Alignment:
    if reference == hypothesis:
        return list(zip(reference, hypothesis, strict=True))
    return list(align(reference, hypothesis, ""))


def count_edits(alignments: Iterable[Alignment]) -> ErrorCounts:
    substitutions = deletions = insertions = size = 0
    for alignment in alignments:
        size += len(alignment)
        for said, heard in alignment:
            if said != heard:
                insertions += not said
                deletions += not heard
                substitutions += bool(said and heard)
    return ErrorCounts(substitutions, deletions, insertions, size - insertions)


def word_errors(pairs: Iterable[tuple[str, str]]) -> ErrorCounts:
    return count_edits(align_words(*pair) for pair in pairs)


def character_errors(pairs: Iterable[tuple[str, str]]) -> ErrorCounts:
    """The gap between two words counts as one character, except beside Han. So does `<unk>`."""

    def characters(text: str) -> str:
        return join_words(text.replace(UNKNOWN, "\ufffd").split())

    return count_edits(_align(characters(ref), characters(hyp)) for ref, hyp in pairs)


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
