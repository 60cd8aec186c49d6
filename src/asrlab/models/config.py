"""The settings that every family has. This module imports no torch."""

from pathlib import Path
from typing import Self

from asrlab.audio.config import FeatureConfig
from asrlab.core import registry
from asrlab.core.config import Settings, parse
from asrlab.core.errors import AsrlabError
from asrlab.search.capabilities import Capability


class ModelConfig(Settings):
    """Answers what must be known before any stage runs, without building the model."""

    def heads(self) -> tuple[str, ...]:
        """The vocabularies it needs. A `phone` head is always a CTC head."""
        return ("text",)

    def capabilities(self) -> tuple[Capability, ...]:
        """The protocols that lead to text, the one that greedy search should use first."""
        return (Capability.CTC,)

    def stream_chunk(self) -> int:
        """A `Streaming` model's usual chunk, in encoder frames. Any other says why it has none."""
        raise AsrlabError("this family has no streaming form")

    def reads_frame_by_frame(self) -> bool:
        """Return whether `read_stream` treats each frame alone, so needs only a chunk's frames."""
        return True

    def heads_see_whole_clip(self) -> bool:
        """Return whether the partial results of a stream need all of its frames so far.

        That is so if a CTC head, or a translator, attends to the whole clip. The work for each
        chunk then grows with the utterance, however little context the encoder has.
        """
        return False

    def offline_chunk(self) -> int | None:
        """The chunk that `encode` limits attention to when it is given none."""
        return None

    def text_only_file(self) -> str | None:
        """A file of sentences without audio, for `Batch.text_only`."""
        return None

    def state_classes(self) -> int:
        """If it learns from `Batch.states`: how many states it can tell apart."""
        return 0

    def resolved(self, folder: Path) -> Self:
        """With all that it must know of the checkpoint which the `fetch` stage put in `folder`."""
        return self

    def audio(self, features: FeatureConfig, rate: int) -> tuple[FeatureConfig, int]:
        """The features and sample rate that it reads, given those of the params."""
        return features, rate

    def frozen_variants(self) -> int:
        """If `frozen_frames` is to be cached: for how many augmented forms of each clip."""
        return 0


def family_config(name: str, values: object) -> ModelConfig:
    """Validate the section `models.<name>`."""
    config: ModelConfig = parse(registry.load("models", name).Config, values, f"models.{name}")
    return config
