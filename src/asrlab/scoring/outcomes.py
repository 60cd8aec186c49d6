"""The result of each scored utterance, and the params of its run, with the file that stores each.

These two files make a results folder enough to report on and to compare, without the corpus.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Protocol

from asrlab.core.errors import AsrlabError, check_version
from asrlab.core.files import read_json, read_jsonl, write_json, write_jsonl
from asrlab.scoring.errors import errors_by_utterance, total_errors
from asrlab.scoring.intervals import Estimate, estimate_rate

FORMAT_VERSION = 1
OUTCOMES_FILE = "utterances.jsonl"
PARAMS_FILE = "params.json"

# For each error rate, the fields of `Outcome` with its numerator and its denominator.
RATES = {"wer": ("word_errors", "words"), "cer": ("character_errors", "characters")}


class ReferenceClip(Protocol):
    """What scoring reads of an utterance in a manifest."""

    @property
    def id(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def speaker(self) -> str: ...
    @property
    def duration(self) -> float: ...
    @property
    def audio_digest(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Outcome:
    """The hypothesis and error counts of one utterance under one decoder."""

    set: str  # such as "dev"
    decoder: str
    id: str
    speaker: str  # empty if unknown
    duration: float  # seconds
    audio_digest: str
    reference: str
    hypothesis: str
    words: int  # in the reference
    word_errors: int
    characters: int  # in the reference
    character_errors: int


_JSON_TYPES: dict[str, Any] = {field.name: field.type for field in fields(Outcome)}
_JSON_TYPES["duration"] = int | float  # JSON may spell 2.0 as 2


def score_set(
    clips: Sequence[ReferenceClip], hypotheses: Mapping[str, str], set_name: str, decoder: str
) -> tuple[dict[str, Any], list[Outcome]]:
    """Score one decoder's `hypotheses`, which go from id to text, against the clips of a set.

    Returns the set's WER, CER and edit counts, and each clip's result, from the same alignments.
    """
    references = {clip.id: clip.text for clip in clips}
    errors = list(errors_by_utterance(references, hypotheses))
    outcomes = [
        Outcome(
            set=set_name,
            decoder=decoder,
            id=clip.id,
            speaker=clip.speaker,
            duration=clip.duration,
            audio_digest=clip.audio_digest,
            reference=clip.text,
            hypothesis=hypotheses.get(clip.id, ""),
            words=words.reference,
            word_errors=words.errors,
            characters=characters.reference,
            character_errors=characters.errors,
        )
        for clip, (words, characters) in zip(clips, errors, strict=True)
    ]
    return total_errors(errors, len(hypotheses)), outcomes


def column(outcomes: Iterable[Outcome], name: str) -> list[Any]:
    """Return the field `name` of each utterance."""
    return [getattr(outcome, name) for outcome in outcomes]


def estimate(outcomes: Sequence[Outcome], rate: str) -> Estimate:
    """Return the error rate of a set, "wer" or "cer", with its confidence interval."""
    errors_field, length_field = RATES[rate]
    errors = column(outcomes, errors_field)
    lengths = column(outcomes, length_field)
    return estimate_rate(errors, lengths, column(outcomes, "speaker"))


def write_outcomes(path: Path, outcomes: Iterable[Outcome]) -> None:
    """Write one line of JSON for each utterance and decoder."""
    records = ({name: getattr(outcome, name) for name in _JSON_TYPES} for outcome in outcomes)
    write_jsonl(path, (record | {"format_version": FORMAT_VERSION} for record in records))


def read_outcomes(path: Path) -> dict[tuple[str, str], list[Outcome]]:
    """Read what `write_outcomes` wrote, grouped by set and decoder, in the order of the file."""
    groups: dict[tuple[str, str], list[Outcome]] = {}
    for number, record in read_jsonl(path):
        where = f"{path}, line {number}"
        check_version(record.get("format_version"), FORMAT_VERSION, where)
        for name, json_type in _JSON_TYPES.items():
            if not isinstance(record.get(name), json_type):
                raise AsrlabError(f"{where}: has no valid `{name}`; run `score` again")
        outcome = Outcome(*(record[name] for name in _JSON_TYPES))
        groups.setdefault((outcome.set, outcome.decoder), []).append(outcome)
    return groups


def write_params(path: Path, params: Mapping[str, Any]) -> None:
    """Write the params of a run, given by dotted key, as JSON."""
    write_json(path, {"format_version": FORMAT_VERSION, **params})


def read_params(path: Path) -> dict[str, Any]:
    """Read the params that `write_params` wrote, by dotted key."""
    params = read_json(path)
    check_version(params.pop("format_version", None), FORMAT_VERSION, path)
    return params
