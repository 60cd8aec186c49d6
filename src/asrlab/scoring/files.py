"""Scoring a file of hypotheses against a file of references."""

from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.scoring.errors import score
from asrlab.scoring.transcripts import read_transcripts
from asrlab.text.normalize import TextConfig, normalize


def score_files(reference: Path, hypothesis: Path, exact: bool = False) -> dict[str, Any]:
    """Return the WER, CER and edit counts of two transcript files, matched by id.

    Both sides go through the default normaliser. With `exact`, it keeps case, punctuation and tags.
    """
    config = TextConfig()
    if exact:
        config = TextConfig(unicode_form="NFC", case="keep", punctuation="keep", tags="keep")
    references = _read_normalized(reference, config)
    hypotheses = _read_normalized(hypothesis, config)
    if not references:
        raise AsrlabError(f"{reference}: has no transcripts")
    with blame(hypothesis):
        figures = score(references, hypotheses)
    missing = [key for key in references if key not in hypotheses]
    if missing:
        log.warning("%s lacks %s; their words count as deleted", hypothesis, first_few(missing))
    return figures


def _read_normalized(path: Path, config: TextConfig) -> dict[str, str]:
    return {key: normalize(text, config) for key, text in read_transcripts(path).items()}
