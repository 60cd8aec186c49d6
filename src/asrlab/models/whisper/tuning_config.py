"""The subsections of `models.whisper` that say how it learns. Imports no torch."""

from typing import Literal

from asrlab.core.config import Settings, option
from asrlab.core.limits import MAX_WIDTH

LoraLayer = Literal["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]


class LoraConfig(Settings):
    """Low-rank adapters, which learn while the checkpoint's own weights stay frozen."""

    rank: int = option(
        32, "rank of each adapter; 0: no adapters, and all weights learn", ge=0, le=MAX_WIDTH
    )
    alpha: int = option(64, "an adapter's output is scaled by alpha / rank", gt=0)
    dropout: float = option(
        0.0, "dropout probability of an adapter's input", ge=0, lt=1, may_change_on_resume=True
    )
    layers: list[LoraLayer] = option(
        ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"],
        "the linear layers of each block that get an adapter",
        min_length=1,
    )
    frozen_blocks: int = option(0, "encoder blocks, from the bottom, that get no adapters", ge=0)


class WindowConfig(Settings):
    """How training clips are packed into the windows that the encoder reads."""

    single_share: float = option(
        0.1, "share of windows with one clip; 1: no packing", ge=0, le=1, may_change_on_resume=True
    )
    no_speech_share: float = option(
        0.03, "share of windows with generated noise alone", ge=0, le=0.5, may_change_on_resume=True
    )
    timed_share: float = option(
        0.6,
        "share of windows learnt with time tokens; of those with one clip, half that",
        ge=0,
        le=1,
        may_change_on_resume=True,
    )
    pause_seconds: float = option(
        0.3, "mean silence before each clip of a window", ge=0, le=5, may_change_on_resume=True
    )
