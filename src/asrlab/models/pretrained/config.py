"""The section `models.pretrained` of the params."""

from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from asrlab.audio.config import FeatureConfig
from asrlab.core.config import option
from asrlab.models.config import ModelConfig
from asrlab.models.pretrained.source import read_architecture


class Config(ModelConfig):
    source: str = option(
        "facebook/wav2vec2-base-960h", "a Hugging Face id or a folder", is_path=True
    )
    revision: str = option("main", "a branch, tag or commit of that id")
    layers: int | None = option(None, "keep only this many, from the bottom; null: all", ge=1)
    freeze_front: bool = option(True, "the convolutions and the position embedding")
    frozen_layers: int = option(8, "and this many of the lowest layers", ge=0)
    cached_variants: int = option(
        1, "augmented forms of a clip kept frozen; 0: no cache", ge=0, may_change_on_resume=True
    )
    encoder_lr: float = option(
        0.1, "share of lr; the head has all of it", gt=0, may_change_on_resume=True
    )
    dropout: float = option(0.1, ge=0, lt=1, may_change_on_resume=True)
    mask_share: float = option(
        0.05, "of the frames that enter the trained layers", ge=0, lt=1, may_change_on_resume=True
    )
    architecture: dict[str, Any] = option({}, "changes to the checkpoint's config.json")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.freeze_front and (self.frozen_layers or self.cached_variants):
            raise ValueError(
                "frozen_layers and cached_variants must be 0 unless freeze_front is on"
            )
        return self

    def resolved(self, folder: Path) -> Self:
        architecture = read_architecture(folder) | self.architecture
        return self.model_copy(update={"architecture": architecture, "source": "", "revision": ""})

    def audio(self, features: FeatureConfig, rate: int) -> tuple[FeatureConfig, int]:
        # Rows of 5 ms divide both the window and the stride of the usual convolutions.
        rate = self.architecture.get("sampling_rate", 16000)
        return FeatureConfig(kind="waveform", hop_ms=5), rate

    def frozen_variants(self) -> int:
        return self.cached_variants
