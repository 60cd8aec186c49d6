"""Word and character error rates (WER and CER): total edits over total reference units.

All texts are normalised already. A pair is a reference and a hypothesis, in that order.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from kaldialign import align

from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.progress import progress
from asrlab.text.scripts import counted_characters, split_counted
from asrlab.text.vocab import UNKNOWN, UNKNOWN_CHARACTER

Alignment = list[tuple[str, str]]  # reference and hypothesis units; "" where a side has none

# Kaldi's alignment fills a table with a cell for each pair of units, so it is kept for short texts.
_MAX_TABLE_CELLS = 4_000_000


@dataclass(frozen=True)
class ErrorCounts:
    """The edits that turn references into hypotheses, in words or in characters."""

    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    reference: int = 0  # units in the references

    def __add__(self, other: "ErrorCounts") -> "ErrorCounts":
        return ErrorCounts(
            self.substitutions + other.substitutions,
            self.deletions + other.deletions,
            self.insertions + other.insertions,
            self.reference + other.reference,
        )

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float:
        """The error rate in percent, to two decimals. With no reference, an insertion is 100."""
        return round(100 * self.errors / max(1, self.reference), 2)


class UtteranceErrors(NamedTuple):
    """The edits of one utterance, counted both ways."""

    words: ErrorCounts
    characters: ErrorCounts


def align_words(reference: str, hypothesis: str) -> Alignment:
    """Align two texts' words with the fewest edits. In a script without spaces, by character."""
    return align_units(split_counted(reference), split_counted(hypothesis))


def _align_characters(reference: str, hypothesis: str) -> Alignment:
    """Align the characters of two texts. `<unk>` is one, and so is a space that is needed."""

    def characters(text: str) -> str:
        return counted_characters(text.replace(UNKNOWN, UNKNOWN_CHARACTER))

    return align_units(characters(reference), characters(hypothesis))


def align_units(reference: Sequence[str], hypothesis: Sequence[str]) -> Alignment:
    """Return a Levenshtein alignment. Equal sequences, which are common, skip the search."""
    if reference == hypothesis:
        return list(zip(reference, hypothesis, strict=True))
    if len(reference) * len(hypothesis) > _MAX_TABLE_CELLS:
        return _align_long(reference, hypothesis)
    return list(align(reference, hypothesis, ""))


def _align_long(reference: Sequence[str], hypothesis: Sequence[str]) -> Alignment:
    """Return a Levenshtein alignment in memory that is linear in the lengths."""
    from rapidfuzz.distance import Levenshtein

    numbers = {unit: number for number, unit in enumerate(dict.fromkeys([*reference, *hypothesis]))}
    numbered = [[numbers[unit] for unit in units] for units in (reference, hypothesis)]
    alignment: Alignment = []
    for block in Levenshtein.opcodes(numbered[0], numbered[1]):
        reference_units = reference[block.src_start : block.src_end]
        hypothesis_units = hypothesis[block.dest_start : block.dest_end]
        alignment += zip_longest(reference_units, hypothesis_units, fillvalue="")
    return alignment


def count_edits(alignments: Iterable[Alignment]) -> ErrorCounts:
    """Count the substitutions, deletions and insertions in all of `alignments`."""
    substitutions = deletions = insertions = positions = 0
    for alignment in alignments:
        positions += len(alignment)
        for reference_unit, hypothesis_unit in alignment:
            if reference_unit == hypothesis_unit:
                continue
            if not reference_unit:
                insertions += 1
            elif not hypothesis_unit:
                deletions += 1
            else:
                substitutions += 1
    return ErrorCounts(substitutions, deletions, insertions, reference=positions - insertions)


def word_errors(pairs: Iterable[tuple[str, str]]) -> ErrorCounts:
    """Count the word edits in all of `pairs`."""
    return count_edits(align_words(*pair) for pair in pairs)


def character_errors(pairs: Iterable[tuple[str, str]]) -> ErrorCounts:
    """Count the character edits in all of `pairs`."""
    return count_edits(_align_characters(*pair) for pair in pairs)


def errors_by_utterance(
    references: Mapping[str, str], hypotheses: Mapping[str, str]
) -> Iterator[UtteranceErrors]:
    """Yield the edits of each reference, in order. Both mappings go from id to text.

    A missing hypothesis is all deletions. A hypothesis without a reference is refused.
    """
    unmatched = [key for key in hypotheses if key not in references]
    if unmatched:
        raise AsrlabError(
            f"{len(unmatched)} hypotheses have no reference: {first_few(unmatched)}. "
            "Check that both files are of the same set, and that the references come first."
        )
    with progress("scoring", len(references)) as report:
        for done, (key, reference) in enumerate(references.items(), 1):
            pairs = [(reference, hypotheses.get(key, ""))]
            yield UtteranceErrors(word_errors(pairs), character_errors(pairs))
            report(done)


def total_errors(utterances: Iterable[UtteranceErrors], hypothesis_count: int) -> dict[str, Any]:
    """Sum the edits of a set into the figures that `asrlab score` prints. Rates are in percent."""
    words = ErrorCounts()
    characters = ErrorCounts()
    utterance_count = 0
    for utterance in utterances:
        words += utterance.words
        characters += utterance.characters
        utterance_count += 1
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
        "utterances": utterance_count,
        "missing": utterance_count - hypothesis_count,
    }


def score(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> dict[str, Any]:
    """Return the WER, CER and edit counts of a set. Both mappings go from id to text."""
    return total_errors(errors_by_utterance(references, hypotheses), len(hypotheses))
