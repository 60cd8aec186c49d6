"""Scoring one transcript file against another."""

from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.scoring.errors import score
from asrlab.scoring.transcripts import read_transcripts
from asrlab.text.normalize import TextConfig, normalize


def score_files(reference: Path, hypothesis: Path, exact: bool = False) -> dict[str, Any]:
    """Both sides go through the same normaliser; `exact` keeps case, punctuation and tags."""
    config = (
        TextConfig(unicode_form="NFC", case="keep", punctuation="keep", tags="keep")
        if exact
        else TextConfig()
    )
    references, hypotheses = (
        {key: normalize(text, config) for key, text in read_transcripts(path).items()}
        for path in (reference, hypothesis)
    )
    if not references:
        raise AsrlabError(f"{reference}: has no transcripts")
    with blame(hypothesis):
        figures = score(references, hypotheses)
    if missing := [key for key in references if key not in hypotheses]:
        log.warning("%s lacks %s; their words count as deleted", hypothesis, first_few(missing))
    return figures
