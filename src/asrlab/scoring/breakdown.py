"""Where the errors of one set and decoder lie: by speaker, duration, word and utterance."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from asrlab.scoring.errors import align_words
from asrlab.scoring.intervals import percent
from asrlab.scoring.outcomes import Outcome, column

_DURATION_EDGES = (1, 2, 3, 5, 10, 20)  # seconds
_TOTALS = ("utterances", "words", "errors", "wer")


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


def by_speaker(outcomes: Sequence[Outcome]) -> Table:
    """The highest WER first. No rows if no speaker is known."""
    groups = _totals(outcomes, lambda outcome: outcome.speaker)
    rows = [(name or "(unknown)", *totals) for name, totals in groups.items() if any(groups)]
    return Table(("speaker", *_TOTALS), sorted(rows, key=lambda row: (-row[-1], -row[-2])))


def by_duration(outcomes: Sequence[Outcome]) -> Table:
    edges = _DURATION_EDGES
    labels = [f"{low} to {high}" for low, high in zip((0, *edges), edges, strict=False)]
    labels.append(f"{edges[-1]} or more")
    groups = _totals(outcomes, lambda outcome: bisect_right(edges, outcome.duration))
    return Table(("seconds", *_TOTALS), [(labels[i], *totals) for i, totals in groups.items()])


def confusions(outcomes: Sequence[Outcome]) -> Table:
    """The most frequent first."""
    wrong = (outcome for outcome in outcomes if outcome.word_errors)
    pairs = (pair for o in wrong for pair in align_words(o.reference, o.hypothesis))
    counts = Counter((said, heard) for said, heard in pairs if said != heard)
    rows = [(edit_kind(*pair), *pair, count) for pair, count in sorted(counts.items())]
    return Table(("kind", "reference", "hypothesis", "count"), sorted(rows, key=lambda r: -r[-1]))


def edit_kind(said: str, heard: str) -> str:
    if said == heard:
        return "match"
    return "substitution" if said and heard else "deletion" if said else "insertion"


def worst_first(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Those with errors. Of two with as many, the shorter is worse."""
    wrong = (outcome for outcome in outcomes if outcome.word_errors)
    return sorted(wrong, key=lambda outcome: (-outcome.word_errors, outcome.words, outcome.id))


def _totals(
    outcomes: Sequence[Outcome], key: Callable[[Outcome], Any]
) -> dict[Any, tuple[int, int, int, float]]:
    groups: dict[Any, list[Outcome]] = {}
    for outcome in outcomes:
        groups.setdefault(key(outcome), []).append(outcome)
    totals = {}
    for name, group in sorted(groups.items()):
        words, errors = sum(column(group, "words")), sum(column(group, "word_errors"))
        totals[name] = (len(group), words, errors, percent(errors, words))
    return totals
