"""The section `models.whisper` of the params."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from asrlab.audio.config import FeatureConfig
from asrlab.core.config import option
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json
from asrlab.models.config import CheckpointConfig
from asrlab.models.heads import Head
from asrlab.models.pretrained.architecture import Architecture
from asrlab.models.whisper.architecture import (
    BASE_ARCHITECTURE,
    read_architecture,
    read_generation,
    read_language,
    read_vocabulary,
)
from asrlab.models.whisper.tokenizer import FRAME_SECONDS, WhisperTokenizer, shared_tokenizer
from asrlab.models.whisper.tuning_config import LoraConfig, WindowConfig
from asrlab.search.capabilities import Capability
from asrlab.text.estimate import VocabConfig
from asrlab.text.phones import PhoneConfig
from asrlab.text.vocab import Unit

SAMPLE_RATE = 16000  # Hz
_ENGLISH_ONLY_SIZE = 51864  # tokens; a multilingual vocabulary has more
_MAX_FIRST_TIME = 50  # frames, for a checkpoint that does not say


class WhisperHead(Head):
    """The text head, whose tokens come with the checkpoint."""

    learns_written_text = True

    def __init__(self, config: "Config") -> None:
        self._config = config

    def load_tokenizer(self, folder: Path, unit: Unit) -> WhisperTokenizer:
        return self._config.tokenizer()

    def special_tokens(self) -> WhisperTokenizer:
        return self._config.tokenizer()

    def assumed_size(self, vocab: VocabConfig, phones: PhoneConfig) -> tuple[int, str]:
        return self._config.full_architecture()["vocab_size"], "Whisper's own"


class Config(CheckpointConfig):
    """Which Whisper checkpoint to start from, and how it learns and decodes."""

    model_types: ClassVar[Sequence[str]] = ("whisper",)
    file_patterns: ClassVar[Sequence[str]] = (
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "vocab.json",
        "merges.txt",
        "added_tokens.json",
        "model.safetensors",
        "model-?????-of-?????.safetensors",
        "model.safetensors.index.json",
    )

    source: str = option(
        "openai/whisper-base", "the checkpoint: a Hugging Face id or a folder", is_path=True
    )
    language: str | None = option(None, "filled in from the param `language`; null: detected")
    architecture: Architecture = option({}, "filled in from the checkpoint's config.json")
    generation: dict[str, Any] = option({}, "changes to the checkpoint's generation_config.json")
    vocabulary: dict[str, str] = option({}, "filled in from the checkpoint's tokenizer")
    lr_share: float = option(
        0.1, "factor on lr, so that the default lr suits adapters", gt=0, may_change_on_resume=True
    )
    lora: LoraConfig = option(LoraConfig(), "Low-rank adapters (LoRA)")
    windows: WindowConfig = option(WindowConfig(), "How training clips are packed into windows")

    def full_architecture(self) -> dict[str, Any]:
        """Return `architecture`. Until a checkpoint has filled it in, it is whisper-base's."""
        return BASE_ARCHITECTURE | self.architecture

    def tokenizer(self) -> WhisperTokenizer:
        """Return the checkpoint's tokenizer, set to `language`."""
        size = self.full_architecture()["vocab_size"]
        multilingual = self.generation.get("is_multilingual", size != _ENGLISH_ONLY_SIZE)
        tokens = self.vocabulary.get("tokens", "")
        language = self.language if tokens else None
        merges = self.vocabulary.get("merges", "")
        return shared_tokenizer(tokens, merges, size, multilingual, language)

    def suppressed(self, key: str) -> list[int]:
        """Return the ids that `generation` forbids under `key`, such as `suppress_tokens`."""
        ids = self.generation.get(key) or []
        size = len(self.tokenizer())
        is_list = isinstance(ids, list | tuple)
        if not is_list or not all(isinstance(index, int) and 0 <= index < size for index in ids):
            raise AsrlabError(
                f"models.whisper.generation: {key} must list ids from 0 to {size - 1}. In place "
                "of -1, copy the list from the generation_config.json of OpenAI's checkpoint."
            )
        return list(ids)

    def latest_first_time(self) -> int:
        """Return the last frame at which a window's first segment may start."""
        key = "max_initial_timestamp_index"
        latest = self.generation.get(key, _MAX_FIRST_TIME)
        if not isinstance(latest, int) or latest < 0:
            raise AsrlabError(f"models.whisper.generation: {key} must be a whole number, 0 or more")
        return latest

    def alignment_heads(self) -> list[tuple[int, int]]:
        """Return the layer and index of each head that follows the speech.

        Without a list in the checkpoint, these are all heads of the upper half of the layers.
        """
        architecture = self.full_architecture()
        layers = architecture["decoder_layers"]
        heads = range(architecture["decoder_attention_heads"])
        upper_half = [(layer, head) for layer in range(layers // 2, layers) for head in heads]
        listed = self.generation.get("alignment_heads", ())
        try:
            # A distilled checkpoint may list its teacher's heads.
            if listed and all(layer in range(layers) and head in heads for layer, head in listed):
                return [(layer, head) for layer, head in listed]
        except (TypeError, ValueError):
            raise AsrlabError(
                "models.whisper.generation: alignment_heads must be pairs of a layer and a head"
            ) from None
        return upper_half

    def with_language(self, language: str | None) -> Self:
        return self.model_copy(update={"language": language or self.language})

    def forced_language(self) -> str | None:
        return self.language

    def for_inference(self) -> Self:
        return self.model_copy(update={"lora": LoraConfig(rank=0)})

    def window_seconds(self) -> float:
        frames: int = self.full_architecture()["max_source_positions"]
        return frames * FRAME_SECONDS

    def head_specs(self) -> tuple[Head, ...]:
        return (WhisperHead(self),)

    def capabilities(self) -> tuple[Capability, ...]:
        return (Capability.MULTITASK,)

    def stream_chunk(self) -> int:
        raise AsrlabError("its encoder reads a whole window of 30 s at once")

    def check_checkpoint(self, folder: Path) -> None:
        """Refuse a checkpoint that is not Whisper's encoder and decoder."""
        super().check_checkpoint(folder)
        config = read_json(folder / "config.json")
        if config.get("model_type") != "whisper":
            raise AsrlabError(f"its model_type is {config.get('model_type')!r}, not whisper")
        if not config.get("tie_word_embeddings", True):
            raise AsrlabError("its output layer is not tied to its embedding, as Whisper's is")

    def resolved(self, folder: Path) -> Self:
        """Fill in the checkpoint's architecture, rules of decoding, tokens and language."""
        values = {
            "architecture": read_architecture(folder),
            "generation": read_generation(folder) | self.generation,
            "vocabulary": read_vocabulary(folder),
        }
        config = super().resolved(folder).model_copy(update=values)
        if self.language:
            return config
        return config.with_language(read_language(folder, config.tokenizer().language_ids))

    def audio(self, features: FeatureConfig, rate: int) -> tuple[FeatureConfig, int]:
        """Return Whisper's own features and rate, whatever the params say."""
        mels = self.full_architecture()["num_mel_bins"]
        return FeatureConfig(kind="whisper_mel", mels=mels), SAMPLE_RATE

    def require_same_architecture(self, stored: Mapping[str, Any]) -> None:
        if stored.get("architecture") != self.architecture:
            raise AsrlabError(
                "is of another architecture. Set `model`, and models.whisper.source, to those "
                "that it was made from; `lineage` in its config.json names any id."
            )
