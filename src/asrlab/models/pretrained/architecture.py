"""Reading an encoder's architecture from a checkpoint's JSON files. Imports no torch."""

from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json

# For each supported `model_type`, the start of its class names in `transformers`.
CLASS_PREFIXES = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}
MODEL_TYPES = tuple(CLASS_PREFIXES)

# The keys of config.json that decide what the encoder computes.
NETWORK_KEYS = (
    "model_type",
    "hidden_size",
    "hidden_act",
    "intermediate_size",
    "layer_norm_eps",
    "num_hidden_layers",
    "num_attention_heads",
    "do_stable_layer_norm",
    "num_buckets",
    "conv_dim",
    "conv_kernel",
    "conv_stride",
    "conv_bias",
    "max_bucket_distance",
    "feat_extract_norm",
    "feat_extract_activation",
    "feat_proj_layer_norm",
    "num_conv_pos_embeddings",
    "num_conv_pos_embedding_groups",
)
# The keys of the preprocessor's config that describe the audio which the encoder expects.
AUDIO_KEYS = ("sampling_rate", "do_normalize")
_UNSUPPORTED_KEYS = ("add_adapter", "adapter_attn_dim", "conv_pos_batch_norm")


def read_architecture(folder: Path) -> dict[str, Any]:
    """Return the values of `NETWORK_KEYS` and `AUDIO_KEYS` that the checkpoint in `folder` sets."""
    config = read_json(folder / "config.json")
    for key in _UNSUPPORTED_KEYS:
        if config.get(key):
            raise AsrlabError(f"models.pretrained.source: {key} is not supported")
    # `transformers` writes the audio settings to either of these two files.
    preprocessor = read_optional_json(folder / "preprocessor_config.json")
    processor = read_optional_json(folder / "processor_config.json")
    audio = preprocessor | processor.get("feature_extractor", {})
    if not audio:
        log.warning(
            "the checkpoint has no preprocessor config; 16 kHz and unit variance are assumed"
        )
    network = {key: config[key] for key in NETWORK_KEYS if key in config}
    return network | {key: audio[key] for key in AUDIO_KEYS if key in audio}


def read_optional_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or an empty one if there is no such file."""
    if not path.is_file():
        return {}
    return read_json(path)
