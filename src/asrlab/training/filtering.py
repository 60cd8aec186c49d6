"""Leaving out training clips that a run cannot or should not learn from, and saying which."""

from collections import Counter
from collections.abc import Sequence

import torch

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.data.config import FilterConfig
from asrlab.data.examples import TEXT_HEAD, Example
from asrlab.data.manifest import Rejected
from asrlab.models.base import TOO_SHORT, AsrModel
from asrlab.nn.frontend import Frontend


def sift_examples(
    examples: Sequence[Example],
    filters: FilterConfig,
    fastest_speed: float,
    model: AsrModel,
    frontend: Frontend,
) -> tuple[list[Example], list[Rejected]]:
    """Return the examples to train on, and the others with the reason for each.

    A clip must pass `filters`, and its text must fit it even at the fastest speed perturbation.
    """
    if not examples:
        return [], []
    frame_counts = _encoder_frames(examples, fastest_speed, model, frontend)
    kept = []
    dropped = []
    for example, frames in zip(examples, frame_counts, strict=True):
        clip = example.utterance
        reason = filters.reason(clip.duration, len(example.targets[TEXT_HEAD]))
        reason = reason or model.why_unlearnable(example.targets, frames)
        if reason:
            dropped.append(Rejected(clip.id, reason, clip.audio_filepath, "train"))
        else:
            kept.append(example)
    return kept, dropped


def select_examples(
    examples: Sequence[Example],
    filters: FilterConfig,
    fastest_speed: float,
    model: AsrModel,
    frontend: Frontend,
    noun: str = "training clips",
) -> tuple[list[Example], list[Rejected]]:
    """Do what `sift_examples` does, warn of any that are left out, and refuse to leave out all.

    `noun` is what the warning calls the examples.
    """
    kept, dropped = sift_examples(examples, filters, fastest_speed, model, frontend)
    counts = Counter(clip.reason for clip in dropped)
    reasons = "; ".join(f"{count} {reason}" for reason, count in counts.most_common())
    if TOO_SHORT in counts:
        reasons += " (less subsampling gives more frames, and vocab.unit: bpe needs fewer)"
    if not kept:
        raise AsrlabError(f"no training clip is left: {reasons}")
    if dropped:
        log.warning("%d of %d %s are left out: %s", len(dropped), len(examples), noun, reasons)
    return kept, dropped


def can_be_spliced(
    words: Sequence[Example], fastest_speed: float, model: AsrModel, frontend: Frontend
) -> list[bool]:
    """Return, for each word, if it has the frames for its tokens and one more for a space."""
    frame_counts = _encoder_frames(words, fastest_speed, model, frontend)
    return [
        model.why_unlearnable(word.targets, frames - 1) is None
        for word, frames in zip(words, frame_counts, strict=True)
    ]


def _encoder_frames(
    examples: Sequence[Example], speed: float, model: AsrModel, frontend: Frontend
) -> list[int]:
    """Return the encoder frames of each example at `speed`, if resampling loses it a sample."""
    samples = [int(example.audio.duration * frontend.rate / speed) - 1 for example in examples]
    feature_frames = frontend.extractor.frame_counts(torch.tensor(samples))
    return model.output_lengths(feature_frames).tolist()
