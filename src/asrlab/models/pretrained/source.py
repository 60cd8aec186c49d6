"""Which Hugging Face checkpoints can be used, and which of their files. Imports no torch."""

from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json

# From `model_type` to the start of its class names in `transformers`.
KINDS = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}

# No code, and no pickled weights.
FILES = [
    *("config.json", "preprocessor_config.json", "processor_config.json"),
    *("vocab.json", "tokenizer_config.json"),
    *("model.safetensors", "model-*.safetensors", "model.safetensors.index.json"),
]


def checkpoint_files(folder: Path) -> list[Path]:
    return [file for pattern in FILES for file in sorted(folder.glob(pattern)) if file.is_file()]


def require_speech_encoder(folder: Path) -> None:
    if not (folder / "config.json").is_file():
        raise AsrlabError("has no config.json")
    if (kind := read_json(folder / "config.json").get("model_type")) not in [*KINDS]:
        raise AsrlabError(f"its model_type is {kind!r}; it must be one of {', '.join(KINDS)}")


SHAPE_KEYS = (
    *("model_type", "hidden_size", "hidden_act", "intermediate_size", "layer_norm_eps"),
    *("num_hidden_layers", "num_attention_heads", "do_stable_layer_norm", "num_buckets"),
    *("conv_dim", "conv_kernel", "conv_stride", "conv_bias", "max_bucket_distance"),
    *("feat_extract_norm", "feat_extract_activation", "feat_proj_layer_norm"),
    *("num_conv_pos_embeddings", "num_conv_pos_embedding_groups"),
)


def read_architecture(folder: Path) -> dict[str, Any]:
    """What building the encoder and feeding it take, and no more."""
    config = read_json(folder / "config.json")
    extras = ("add_adapter", "adapter_attn_dim", "conv_pos_batch_norm")
    if unsupported := [key for key in extras if config.get(key)]:
        raise AsrlabError(f"models.pretrained.source: {unsupported[0]} is not supported")
    audio = optional_json(folder / "processor_config.json").get("feature_extractor", {})
    audio = optional_json(folder / "preprocessor_config.json") | audio
    if not audio:
        log.warning(
            "the checkpoint has no preprocessor config; 16 kHz and unit variance are assumed"
        )
    found = {key: config[key] for key in SHAPE_KEYS if key in config}
    return found | {key: audio[key] for key in ("sampling_rate", "do_normalize") if key in audio}


def optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}
