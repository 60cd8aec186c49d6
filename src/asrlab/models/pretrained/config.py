"""The section `models.pretrained` of the params."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import model_validator

from asrlab.audio.config import FeatureConfig
from asrlab.core.config import option
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json
from asrlab.core.limits import MAX_REPEATS
from asrlab.models.config import CheckpointConfig
from asrlab.models.pretrained.architecture import MODEL_TYPES, Architecture, read_architecture
from asrlab.models.pretrained.vocabulary import (
    VOCABULARY_FILE,
    published_vocabulary,
    read_token_rows,
)
from asrlab.text.tokenizer import Tokenizer
from asrlab.text.vocab import Unit

_DEFAULT_RATE = 16000  # Hz
# A feature frame is this many milliseconds of raw samples. That divides both the window and the
# stride of the usual convolutions.
_FRAME_MS = 5


class Config(CheckpointConfig):
    """Which wav2vec2, HuBERT or WavLM checkpoint to fine-tune, and which of its parts learn."""

    file_patterns: ClassVar[Sequence[str]] = (
        "config.json",
        "preprocessor_config.json",
        "processor_config.json",
        "vocab.json",
        "tokenizer_config.json",
        "model.safetensors",
        "model-*.safetensors",
        "model.safetensors.index.json",
    )
    model_types: ClassVar[Sequence[str]] = MODEL_TYPES
    published_piece_seconds: ClassVar[float] = 40.0

    source: str = option(
        "facebook/wav2vec2-base-960h", "the checkpoint: a Hugging Face id or a folder", is_path=True
    )
    layers: int | None = option(
        None, "Transformer layers to keep, from the bottom; null: all", ge=1
    )
    freeze_front: bool = option(True, "freeze the convolutions and the position embedding")
    frozen_layers: int = option(8, "Transformer layers to freeze, from the bottom", ge=0)
    cached_variants: int = option(
        1,
        "augmented forms per clip whose frozen output is cached; 0: no cache",
        ge=0,
        may_change_on_resume=True,
        le=MAX_REPEATS,
    )
    encoder_lr: float = option(
        0.1, "the encoder's share of lr; the head has all of it", gt=0, may_change_on_resume=True
    )
    dropout: float = option(
        0.1, "dropout probability in the layers that learn", ge=0, lt=1, may_change_on_resume=True
    )
    mask_share: float = option(
        0.05,
        "share of frames that are masked before the layers that learn",
        ge=0,
        lt=1,
        may_change_on_resume=True,
    )
    architecture: Architecture = option({}, "changes to the checkpoint's config.json")

    @model_validator(mode="after")
    def _require_frozen_front(self) -> Self:
        if not self.freeze_front and (self.frozen_layers or self.cached_variants):
            raise ValueError(
                "frozen_layers and cached_variants must be 0 unless freeze_front is on"
            )
        return self

    def check_checkpoint(self, folder: Path) -> None:
        """Refuse a checkpoint that is not one of the supported speech encoders."""
        super().check_checkpoint(folder)
        model_type = read_json(folder / "config.json").get("model_type")
        if model_type not in MODEL_TYPES:
            raise AsrlabError(
                f"its model_type is {model_type!r}; it must be one of {', '.join(MODEL_TYPES)}"
            )

    def resolved(self, folder: Path) -> Self:
        """Fill `architecture` from the checkpoint. The params' own changes to it take priority."""
        architecture = read_architecture(folder) | self.architecture
        return super().resolved(folder).model_copy(update={"architecture": architecture})

    def as_published(self, folder: Path) -> Self:
        """Require a CTC head that writes text. Nothing is trained, so no layer is set apart."""
        published_vocabulary(folder)
        return self.resolved(folder).model_copy(update={"frozen_layers": 0, "cached_variants": 0})

    def load_tokenizers(self, folder: Path, unit: Unit) -> dict[str, Tokenizer]:
        """Return the project's vocabulary, or in a checkpoint's folder the checkpoint's own."""
        if (folder / VOCABULARY_FILE).is_file():
            return {"text": published_vocabulary(folder)}
        return super().load_tokenizers(folder, unit)

    def alphabet(self, folder: Path) -> Sequence[str]:
        return list(read_token_rows(folder))

    def audio(self, features: FeatureConfig, rate: int) -> tuple[FeatureConfig, int]:
        """Return raw samples at the checkpoint's rate, whatever the params say."""
        checkpoint_rate = self.architecture.get("sampling_rate", _DEFAULT_RATE)
        return FeatureConfig(kind="waveform", hop_ms=_FRAME_MS), checkpoint_rate

    def require_same_architecture(self, stored: Mapping[str, Any]) -> None:
        if stored.get("architecture") != self.architecture:
            raise AsrlabError(
                "is of another architecture. Set `model`, and models.pretrained.source, to those "
                "that it was made from; `lineage` in its config.json names any id."
            )
