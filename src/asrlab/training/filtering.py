"""Leaving out training clips that a run cannot or should not learn from, and saying which."""

from collections import Counter
from collections.abc import Sequence

import torch

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.data.config import FilterConfig
from asrlab.data.dataset import Example
from asrlab.data.manifest import Rejected
from asrlab.models.base import AsrModel
from asrlab.nn.frontend import Frontend

TOO_SHORT = "too few encoder frames for its text"
TOO_FEW_PHONES = "too few phones for its text (see slots_per_phone or tokens_per_pick)"


def select_examples(
    examples: Sequence[Example],
    filters: FilterConfig,
    fastest: float,
    model: AsrModel,
    frontend: Frontend,
) -> tuple[list[Example], list[Rejected]]:
    """Split into kept and dropped. A text must fit its clip even at the `fastest` speed."""
    frames = _encoder_frames(examples, fastest, model, frontend)
    kept, dropped = [], []
    for example, available in zip(examples, frames, strict=True):
        clip = example.utterance
        reason = filters.reason(clip.duration, len(example.targets["text"]))
        if not reason and model.frames_needed(example.targets) > available:
            reason = TOO_SHORT
        if not reason and not model.can_spell(example.targets):
            reason = TOO_FEW_PHONES
        if reason:
            dropped.append(Rejected(clip.id, reason, clip.audio_filepath, "train"))
        else:
            kept.append(example)
    counts = Counter(item.reason for item in dropped)
    reasons = "; ".join(f"{count} {reason}" for reason, count in counts.most_common())
    if TOO_SHORT in counts:
        reasons += " (larger units, such as vocab.unit: bpe, need fewer frames)"
    if not kept:
        raise AsrlabError(f"no training clip is left: {reasons}")
    if dropped:
        log.warning(
            "%d of %d training clips are left out: %s", len(dropped), len(examples), reasons
        )
    return kept, dropped


def can_be_spliced(
    words: Sequence[Example], fastest: float, model: AsrModel, frontend: Frontend
) -> list[bool]:
    """Each word must bring the frames for its own tokens, and one to part it from the next."""
    frames = _encoder_frames(words, fastest, model, frontend)
    return [
        model.frames_needed(word.targets) < available and model.can_spell(word.targets)
        for word, available in zip(words, frames, strict=True)
    ]


def _encoder_frames(
    examples: Sequence[Example], fastest: float, model: AsrModel, frontend: Frontend
) -> list[int]:
    samples = [int(e.sound.duration * frontend.rate / fastest) - 1 for e in examples]
    return model.output_lengths(frontend.extractor.frame_counts(torch.tensor(samples))).tolist()
