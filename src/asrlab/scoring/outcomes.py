"""What became of each scored utterance, and the params behind it.

These two files make a results folder enough to report on and to compare, without the corpus.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError, check_version
from asrlab.core.files import read_json, read_jsonl, write_json, write_jsonl
from asrlab.scoring.errors import character_errors, word_errors
from asrlab.scoring.intervals import Estimate, estimate_rate

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Outcome:
    """Of one utterance under one decoder."""

    set: str
    decoder: str
    id: str
    speaker: str  # empty if unknown
    duration: float  # seconds
    audio_digest: str
    reference: str
    hypothesis: str
    words: int
    word_errors: int
    characters: int
    character_errors: int


_FIELDS: dict[str, Any] = {
    field.name: int | float if field.type is float else field.type for field in fields(Outcome)
}

# For each rate, the fields with its errors and with the units that they are counted over.
RATES = {"wer": ("word_errors", "words"), "cer": ("character_errors", "characters")}


def judge(reference: str, hypothesis: str, **facts: Any) -> Outcome:
    """`facts` are the fields that do not follow from the two texts."""
    words, characters = (f([(reference, hypothesis)]) for f in (word_errors, character_errors))
    return Outcome(
        **facts,
        reference=reference,
        hypothesis=hypothesis,
        words=words.reference,
        word_errors=words.errors,
        characters=characters.reference,
        character_errors=characters.errors,
    )


def column(outcomes: Iterable[Outcome], name: str) -> list[Any]:
    return [getattr(outcome, name) for outcome in outcomes]


def estimate(outcomes: Sequence[Outcome], rate: str) -> Estimate:
    errors, sizes = (column(outcomes, name) for name in RATES[rate])
    return estimate_rate(errors, sizes, column(outcomes, "speaker"))


def write_outcomes(path: Path, outcomes: Iterable[Outcome]) -> None:
    rows = ({name: getattr(outcome, name) for name in _FIELDS} for outcome in outcomes)
    write_jsonl(path, (row | {"format_version": FORMAT_VERSION} for row in rows))


def read_outcomes(path: Path) -> dict[tuple[str, str], list[Outcome]]:
    """By set and decoder, in the order of the params."""
    groups: dict[tuple[str, str], list[Outcome]] = {}
    for number, row in read_jsonl(path):
        where = f"{path}, line {number}"
        check_version(row.get("format_version"), FORMAT_VERSION, where)
        for name, kind in _FIELDS.items():
            if not isinstance(row.get(name), kind):
                raise AsrlabError(f"{where}: has no valid `{name}`; run `score` again")
        outcome = Outcome(*(row[name] for name in _FIELDS))
        groups.setdefault((outcome.set, outcome.decoder), []).append(outcome)
    return groups


def write_params(path: Path, params: Mapping[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **params})


def read_params(path: Path) -> dict[str, Any]:
    """By dotted key, as `write_params` was given them."""
    params = read_json(path)
    check_version(params.pop("format_version", None), FORMAT_VERSION, path)
    return params
