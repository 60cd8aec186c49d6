"""`asrlab score`: the error rates of any system's hypotheses."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from asrlab.cli.arguments import Json
from asrlab.core.progress import progress

_EDIT_KINDS = ("substitutions", "deletions", "insertions")


def score(
    ref: Annotated[Path, typer.Argument(help="References: JSON lines, Kaldi text or trn.")],
    hyp: Annotated[Path, typer.Argument(help="Hypotheses, in any of those formats.")],
    as_json: Json = False,
    exact: Annotated[bool, typer.Option("--exact", help="Count case and punctuation.")] = False,
) -> None:
    """Word and character error rates of HYP against REF, matched by id."""
    from asrlab.scoring.files import score_files

    with progress("reading the transcripts", None):
        scores = score_files(ref, hyp, exact)
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        print(_format_rate(scores, "wer", "words", key_prefix=""))
        print(_format_rate(scores, "cer", "characters", key_prefix="character_"))


def _format_rate(scores: Mapping[str, Any], rate: str, units: str, key_prefix: str) -> str:
    """Return a line such as "WER 5.00% (1 substitutions, 0 deletions, 0 insertions; 20 words)"."""
    edits = ", ".join(f"{scores[key_prefix + kind]} {kind}" for kind in _EDIT_KINDS)
    return f"{rate.upper()} {scores[rate]:.2f}% ({edits}; {scores[units]} {units})"
