"""LoRA: adding peft's adapters to a network, and folding trained ones into plain weights."""

from collections.abc import Mapping

from torch import Tensor, nn

from asrlab.core.errors import AsrlabError, needs_extra
from asrlab.core.progress import progress
from asrlab.models.whisper.tuning_config import LoraConfig

# How peft names the weights of a layer that has an adapter, after the layer's own name.
_FROZEN = ".base_layer"
_DOWN = ".lora_A.default.weight"  # (rank, inputs)
_UP = ".lora_B.default.weight"  # (outputs, rank); zero at first, so an adapter changes nothing


def add_adapters(network: nn.Module, config: LoraConfig) -> None:
    """Give a `WhisperModel` adapters and freeze all its own weights, unless the rank is 0."""
    if not config.rank:
        return
    with progress("importing peft", None):
        try:
            import peft
        except ImportError:
            raise AsrlabError(f"models.whisper.lora {needs_extra('pretrained')}") from None
    frozen = tuple(f"encoder.layers.{block}." for block in range(config.frozen_blocks))
    targets = [
        name
        for name, _ in network.named_modules()
        if name.rpartition(".")[2] in config.layers and not name.startswith(frozen)
    ]
    settings = peft.LoraConfig(
        r=config.rank, lora_alpha=config.alpha, lora_dropout=config.dropout, target_modules=targets
    )
    peft.inject_adapter_in_model(settings, network)


def with_plain_weights(
    state: Mapping[str, Tensor], plain: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return a network's own adapters from its `state`, and the `plain` weights under its names."""
    names = {plain_name(name): name for name in state}
    adapters = {name: value for name, value in state.items() if is_adapter(name)}
    return adapters | {names.get(name, name): value for name, value in plain.items()}


def plain_name(name: str) -> str:
    """Return the name that a weight has in a network without adapters."""
    return name.replace(_FROZEN, "")


def is_adapter(name: str) -> bool:
    """Return whether the weight with this name belongs to an adapter."""
    return name.endswith((_DOWN, _UP))


def merge_adapters(weights: Mapping[str, Tensor], config: LoraConfig) -> dict[str, Tensor]:
    """Return the weights of the network without adapters that computes the same as `weights`."""
    merged = {plain_name(name): value for name, value in weights.items() if not is_adapter(name)}
    for name, down in weights.items():
        if name.endswith(_DOWN):
            layer = name.removesuffix(_DOWN)
            scale = config.alpha / len(down)
            try:
                frozen = merged[f"{layer}.weight"]
                merged[f"{layer}.weight"] = frozen.addmm(weights[layer + _UP], down, alpha=scale)
            except (KeyError, RuntimeError):
                raise AsrlabError(f"the adapter of {layer} does not fit that layer") from None
    return merged
