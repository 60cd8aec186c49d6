"""Error analysis of one set and decoder: by speaker, by duration, by word and by utterance."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from asrlab.scoring.errors import align_words
from asrlab.scoring.intervals import percent
from asrlab.scoring.outcomes import Outcome, column

_DURATION_EDGES = (1, 2, 3, 5, 10, 20)  # seconds


@dataclass(frozen=True)
class Table:
    """Headings and rows of values, for the report's page and its CSV files."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


class _GroupTotals(NamedTuple):
    """The figures of a group of utterances. The field names are the headings in a report."""

    utterances: int
    words: int
    errors: int
    wer: float  # percent


def by_speaker(outcomes: Sequence[Outcome]) -> Table:
    """Tabulate the WER of each speaker, highest first. There are no rows if no speaker is known."""
    headings = ("speaker", *_GroupTotals._fields)
    if not any(outcome.speaker for outcome in outcomes):
        return Table(headings, [])
    groups = _totals_by(outcomes, lambda outcome: outcome.speaker)
    speakers = sorted(groups, key=lambda name: (-groups[name].wer, -groups[name].errors))
    return Table(headings, [(name or "(unknown)", *groups[name]) for name in speakers])


def by_duration(outcomes: Sequence[Outcome]) -> Table:
    """Tabulate the WER of each range of durations that has utterances, shortest first."""
    labels = [f"{low} to {high}" for low, high in pairwise((0, *_DURATION_EDGES))]
    labels.append(f"{_DURATION_EDGES[-1]} or more")
    groups = _totals_by(outcomes, lambda outcome: bisect_right(_DURATION_EDGES, outcome.duration))
    rows = [(labels[index], *totals) for index, totals in groups.items()]
    return Table(("seconds", *_GroupTotals._fields), rows)


def confusions(outcomes: Sequence[Outcome]) -> Table:
    """Tabulate each substituted, deleted or inserted word with its count, most frequent first."""
    counts: Counter[tuple[str, str]] = Counter()
    for outcome in outcomes:
        if not outcome.word_errors:
            continue
        for reference, hypothesis in align_words(outcome.reference, outcome.hypothesis):
            if reference != hypothesis:
                counts[reference, hypothesis] += 1
    pairs = sorted(counts, key=lambda pair: (-counts[pair], pair))
    rows = [(edit_kind(*pair), *pair, counts[pair]) for pair in pairs]
    return Table(("kind", "reference", "hypothesis", "count"), rows)


def edit_kind(reference: str, hypothesis: str) -> str:
    """Name the edit between two aligned words. A side that has no word is ""."""
    if reference == hypothesis:
        return "match"
    if not reference:
        return "insertion"
    if not hypothesis:
        return "deletion"
    return "substitution"


def worst_first(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Return the utterances that have word errors, most first. In a tie, the shorter is first."""
    wrong = [outcome for outcome in outcomes if outcome.word_errors]
    return sorted(wrong, key=lambda outcome: (-outcome.word_errors, outcome.words, outcome.id))


def _totals_by(
    outcomes: Sequence[Outcome], key: Callable[[Outcome], Any]
) -> dict[Any, _GroupTotals]:
    """Group utterances by `key`, and return each group's totals, in the order of the keys."""
    groups: dict[Any, list[Outcome]] = {}
    for outcome in outcomes:
        groups.setdefault(key(outcome), []).append(outcome)
    totals = {}
    for name, group in sorted(groups.items()):
        words = sum(column(group, "words"))
        errors = sum(column(group, "word_errors"))
        totals[name] = _GroupTotals(len(group), words, errors, percent(errors, words))
    return totals
