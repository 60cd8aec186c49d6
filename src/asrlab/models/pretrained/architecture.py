"""Reading an encoder's architecture from a checkpoint's JSON files. Imports no torch."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json
from asrlab.core.limits import MAX_INNER_WIDTH, MAX_KERNEL, MAX_LAYERS, MAX_TOKENS, MAX_WIDTH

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

# The largest value of a key of config.json, or of each entry of its list, here and for Whisper.
_LIMITS = {
    **dict.fromkeys(["num_hidden_layers", "encoder_layers", "decoder_layers"], MAX_LAYERS),
    **dict.fromkeys(["hidden_size", "d_model", "conv_dim"], MAX_WIDTH),
    **dict.fromkeys(["conv_kernel", "conv_stride", "num_conv_pos_embeddings"], MAX_KERNEL),
    "vocab_size": MAX_TOKENS,
    "num_mel_bins": 512,
    "sampling_rate": 96000,
}


def check_sizes(architecture: dict[str, Any]) -> dict[str, Any]:
    """Return an architecture in the keys of `transformers`, unless a size is beyond all reason."""
    for key, value in architecture.items():
        limit = _LIMITS.get(key, MAX_INNER_WIDTH)
        for size in value if isinstance(value, list) else [value]:
            if isinstance(size, int | float) and size > limit:
                raise AsrlabError(f"the architecture's {key} is {size}, and can be at most {limit}")
    return architecture


Architecture = Annotated[dict[str, Any], AfterValidator(check_sizes)]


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
    return check_sizes(network | {key: audio[key] for key in AUDIO_KEYS if key in audio})


def read_optional_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or an empty one if there is no such file."""
    if not path.is_file():
        return {}
    return read_json(path)
