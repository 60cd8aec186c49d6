"""Building and loading a speech encoder with `transformers`, never with a checkpoint's own code."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from asrlab.core.errors import AsrlabError, first_few, needs_extra
from asrlab.core.progress import progress
from asrlab.models.pretrained import attention
from asrlab.models.pretrained.architecture import (
    AUDIO_KEYS,
    CLASS_PREFIXES,
    MODEL_TYPES,
    NETWORK_KEYS,
)

_DROPOUT_KEYS = ("hidden_dropout", "attention_dropout", "activation_dropout", "feat_proj_dropout")


def build_encoder(architecture: Mapping[str, Any], dropout: float) -> Any:
    """Return a `Wav2Vec2Model`, `HubertModel` or `WavLMModel` with random weights.

    `architecture` has keys of config.json. `dropout` is for each dropout that it does not set.
    """
    model_type = architecture.get("model_type", "wav2vec2")
    config_class, model_class = _import_classes(model_type)
    unknown = set(architecture) - {*NETWORK_KEYS, *AUDIO_KEYS, *_DROPOUT_KEYS}
    if unknown:
        raise AsrlabError(
            f"models.pretrained.architecture: unknown key {first_few(sorted(unknown))}"
        )
    values = dict.fromkeys(_DROPOUT_KEYS, dropout) | dict(architecture)
    values.pop("model_type", None)
    is_wavlm = model_type == "wavlm"
    values["attn_implementation"] = "eager" if is_wavlm else attention.IMPLEMENTATION
    try:
        with progress("building the pretrained encoder", None):
            network = model_class(config_class(**values, mask_time_prob=0.0))
    except Exception as error:  # `transformers` raises classes of its own
        raise AsrlabError(f"models.pretrained: the architecture is not valid ({error})") from None
    if is_wavlm:
        for layer in network.encoder.layers:
            attention.fuse_wavlm_attention(layer.attention)
    return network


def read_encoder_weights(folder: Path, config: Any) -> dict[str, Tensor]:
    """Return the encoder's weights in `folder`, in float32 and under `transformers`' names.

    `config` is that of the result of `build_encoder`.
    """
    _, model_class = _import_classes(config.model_type)
    try:
        model, loading_info = model_class.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            local_files_only=True,
            output_loading_info=True,
        )
    except (OSError, RuntimeError, SafetensorError) as error:
        raise AsrlabError(f"{folder}: its weights cannot be loaded ({error})") from None
    missing = sorted(loading_info["missing_keys"])
    if missing:
        raise AsrlabError(f"{folder}: its weights lack {first_few(missing)}")
    return dict(model.state_dict())


def _import_classes(model_type: object) -> tuple[Any, Any]:
    """Return the config class and the model class of a `model_type`, and set `transformers` up."""
    if model_type not in MODEL_TYPES:
        raise AsrlabError(
            f"models.pretrained: model_type is {model_type!r}, not {' or '.join(MODEL_TYPES)}"
        )
    prefix = CLASS_PREFIXES[str(model_type)]
    with progress("importing transformers", None):
        try:
            import transformers
        except ImportError:
            raise AsrlabError(f"model pretrained {needs_extra('pretrained')}") from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")  # from WavLM
        transformers.AttentionInterface.register(attention.IMPLEMENTATION, attention.attend)
        return getattr(transformers, f"{prefix}Config"), getattr(transformers, f"{prefix}Model")
