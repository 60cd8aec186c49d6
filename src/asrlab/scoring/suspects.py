"""Ranking clips by how badly their transcript fits what a model heard in them.

A clip's error rate ranks poorly: a short clip with one misheard name comes before a long one whose
transcript lacks a whole sentence. So a clip is scored by its worst stretch. A model's own errors
are scattered, while a wrong transcript differs from the audio in one long run.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from asrlab.scoring.errors import align_units

# Shares of the aligned units that are edits.
_UNRELATED_EDIT_SHARE = 0.8  # between two unrelated texts
_LEAST_EDIT_SHARE = 0.02  # that any model is assumed to make on a right transcript
_MOST_EDIT_SHARE = 0.5  # beyond this, a model cannot tell right transcripts from wrong ones


class HeardClip(NamedTuple):
    """A clip's transcript and a model's hypothesis, normalised alike."""

    id: str
    audio_filepath: str
    text: str
    heard: str


class Suspect(NamedTuple):
    """A clip whose transcript differs from what the model heard."""

    id: str
    audio_filepath: str
    score: float  # the edits in its worst stretch, less a credit for each match there
    text: str
    heard: str


def characters(text: str) -> str:
    """Return a text without spaces, so that words which are only joined or split make no edit."""
    return "".join(text.split())


def rank_suspects(
    clips: Sequence[HeardClip], split: Callable[[str], Sequence[str]] = characters
) -> list[Suspect]:
    """Return the clips with any edit, likeliest wrong first. `split` gives a text's units."""
    edits = [_edit_flags(split(clip.text), split(clip.heard)) for clip in clips]
    credit = _match_credit(edits)
    suspects = []
    for clip, flags in zip(clips, edits, strict=True):
        if any(flags):
            score = round(worst_stretch(flags, credit), 1)
            suspects.append(Suspect(clip.id, clip.audio_filepath, score, clip.text, clip.heard))
    return sorted(suspects, key=lambda suspect: (-suspect.score, suspect.id))


def _edit_flags(reference: Sequence[str], hypothesis: Sequence[str]) -> bytes:
    """Return a byte for each aligned position: 1 for an edit, and 0 for a match."""
    return bytes(unit != heard for unit, heard in align_units(reference, hypothesis))


def _match_credit(edits: Sequence[bytes]) -> float:
    """Return how many edits one match makes up for, given how good the model is on most clips.

    This weighs the two as a log-likelihood ratio does, of a wrong transcript to a right one.
    """
    shares = [sum(flags) / len(flags) for flags in edits if flags]
    usual_share = statistics.median(shares or [0.0])
    usual_share = min(max(usual_share, _LEAST_EDIT_SHARE), _MOST_EDIT_SHARE)
    evidence_of_edit = math.log(_UNRELATED_EDIT_SHARE / usual_share)
    evidence_of_match = math.log((1 - usual_share) / (1 - _UNRELATED_EDIT_SHARE))
    return evidence_of_match / evidence_of_edit


def worst_stretch(flags: bytes, credit: float) -> float:
    """Return the greatest sum over any run of positions, of 1 per edit less `credit` per match."""
    worst = 0.0
    ending_here = 0.0
    for is_edit in flags:
        ending_here = max(0.0, ending_here + (1 if is_edit else -credit))
        worst = max(worst, ending_here)
    return worst
