"""Scoring a file of hypotheses against a file of references."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.scoring.evaluation import Evaluation, Reference, evaluate_texts
from asrlab.scoring.transcripts import read_records, read_transcripts

# The keys of a JSON reference that are kept beside its text, and the types that they may have.
_DETAILS: dict[str, Any] = {"set": str, "speaker": str, "duration": float, "audio_digest": str}


def evaluate_files(
    reference: Path, hypothesis: Path, normalize: Callable[[str], str], params: Mapping[str, Any]
) -> Evaluation:
    """Score two transcript files, matched by id. `params` are to be recorded with the result."""
    references = [_reference(key, record) for key, record in read_records(reference)]
    hypotheses = read_transcripts(hypothesis)
    if not references:
        raise AsrlabError(f"{reference}: has no transcripts")
    with blame(hypothesis):
        evaluation = evaluate_texts(references, hypotheses, normalize, params)
    missing = [item.id for item in references if item.id not in hypotheses]
    if missing:
        log.warning("%s lacks %s; their words count as deleted", hypothesis, first_few(missing))
    return evaluation


def _reference(key: str, record: Mapping[str, Any]) -> Reference:
    """Return a transcript with those details of its record that have a usable value."""
    details = {}
    for name, kind in _DETAILS.items():
        value = record.get(name)
        if isinstance(value, kind) or type(value) is int:
            details[name] = kind(value)
    return Reference(key, record["text"], **details)
