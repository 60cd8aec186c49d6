"""Scoring one system's texts outside the pipeline, as `evaluate` and `score --out` do.

An *evaluation* is the result. Its folder has the files that `compare` reads of a run.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.core.files import write_json, write_jsonl
from asrlab.scoring.breakdown import by_speaker
from asrlab.scoring.outcomes import (
    OUTCOMES_FILE,
    PARAMS_FILE,
    RATES,
    Outcome,
    column,
    estimate,
    read_params,
    score_set,
    write_outcomes,
    write_params,
)

ALL_CLIPS = "all"  # as a set's name: every clip of an evaluation
MADE_BY = "made_by"  # the param that only an evaluation has: the command that wrote it
REFERENCES_FILE = "ref.jsonl"
HYPOTHESES_FILE = "hyp.jsonl"
SCORES_FILE = "scores.json"


@dataclass(frozen=True, slots=True)
class Reference:
    """What is said in one utterance. A file of transcripts may give no more than the text."""

    id: str
    text: str  # as written
    set: str = ALL_CLIPS
    speaker: str = ""
    duration: float = 0.0  # seconds
    audio_digest: str = ""


@dataclass(frozen=True)
class Evaluation:
    """One system's texts, and their errors."""

    params: Mapping[str, Any]  # what was scored and how, by dotted key
    references: Sequence[Reference]
    hypotheses: Mapping[str, str]  # by id, as written
    outcomes: Sequence[Outcome]  # with normalised texts
    figures: Mapping[str, Any]  # rates in percent, their intervals and the counts behind them

    @property
    def decoder(self) -> str:
        return self.outcomes[0].decoder


def evaluate_texts(
    references: Sequence[Reference],
    hypotheses: Mapping[str, str],
    normalize: Callable[[str], str],
    params: Mapping[str, Any],
) -> Evaluation:
    """Normalise both sides, and count the errors. `params` has `MADE_BY` and `decoders`."""
    clips = [replace(reference, text=normalize(reference.text)) for reference in references]
    texts = {key: normalize(text) for key, text in hypotheses.items()}
    figures, outcomes = score_set(clips, texts, ALL_CLIPS, params["decoders"][0])
    outcomes = [
        replace(outcome, set=clip.set) for outcome, clip in zip(outcomes, clips, strict=True)
    ]
    for rate in RATES:
        estimated = estimate(outcomes, rate)
        figures[f"{rate}_interval"] = estimated.interval
        figures["resampled"] = estimated.resampled
    figures["speakers"] = len(set(column(outcomes, "speaker")) - {""})
    speakers = by_speaker(outcomes)
    figures["by_speaker"] = [dict(zip(speakers.columns, row, strict=True)) for row in speakers.rows]
    return Evaluation(params, references, hypotheses, outcomes, figures)


def require_evaluation_folder(folder: Path) -> None:
    """Refuse to write to `folder` unless it is absent, empty or an earlier evaluation's."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    params_file = folder / PARAMS_FILE
    try:
        is_evaluation = params_file.is_file() and MADE_BY in read_params(params_file)
    except AsrlabError:
        is_evaluation = False
    if not is_evaluation:
        raise AsrlabError(f"--out: {folder} exists, and is not an evaluation; name a new folder")


def write_evaluation(folder: Path, evaluation: Evaluation) -> None:
    """Write the scores, and the texts as written, which `score` can read again."""
    # An interrupted write then leaves no earlier system's errors under this one's name.
    (folder / OUTCOMES_FILE).unlink(missing_ok=True)
    write_params(folder / PARAMS_FILE, evaluation.params)
    references = (
        {name: getattr(reference, name) for name in Reference.__slots__}
        for reference in evaluation.references
    )
    write_jsonl(folder / REFERENCES_FILE, references)
    hypotheses = ({"id": key, "text": text} for key, text in evaluation.hypotheses.items())
    write_jsonl(folder / HYPOTHESES_FILE, hypotheses)
    write_json(folder / SCORES_FILE, {ALL_CLIPS: {evaluation.decoder: evaluation.figures}})
    write_outcomes(folder / OUTCOMES_FILE, evaluation.outcomes)
