"""Building Whisper's network with `transformers`, and reading a checkpoint's safetensors."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from asrlab.core.errors import AsrlabError, first_few, needs_extra
from asrlab.core.progress import progress
from asrlab.nn.linear import Linear
from asrlab.nn.weights import read_weights

_PREFIX = "model."  # of the weights of a `WhisperForConditionalGeneration`
_NO_TOKEN_IDS = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])


def build_network(architecture: Mapping[str, Any]) -> Any:
    """Return a `WhisperModel` with random weights. `architecture` has keys of config.json."""
    with progress("importing transformers", None):
        try:
            from transformers import WhisperConfig, WhisperModel, logging
        except ImportError:
            raise AsrlabError(f"model whisper {needs_extra('pretrained')}") from None
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with progress("building Whisper", None):
            config = WhisperConfig(**architecture, **_NO_TOKEN_IDS, attn_implementation="sdpa")
            network = WhisperModel(config)
    except Exception as error:  # `transformers` raises classes of its own
        raise AsrlabError(f"models.whisper: the architecture is not valid ({error})") from None
    for module in network.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear  # the same weights, with a faster product on a CPU
    return network


def read_checkpoint_weights(folder: Path, names: Collection[str]) -> dict[str, Tensor]:
    """Return the weights with these names, which begin with `model.`, from one file or shards."""
    files = [folder / "model.safetensors"]
    if not files[0].is_file():
        files = sorted(folder.glob("model-*.safetensors"))
    stored = {
        _PREFIX + name.removeprefix(_PREFIX): weight
        for file in files
        for name, weight in read_weights(file).items()
    }
    missing = [name for name in names if name not in stored]
    if missing:
        raise AsrlabError(f"{folder}: its weights lack {first_few(missing)}")
    return {name: stored[name] for name in names}
