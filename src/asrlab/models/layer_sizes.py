"""Counting a model's parameters layer by layer, without allocating its weights."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from asrlab.models.base import build_model, count_parameters
from asrlab.models.config import ModelConfig


def count_by_layer(
    family: str, config: ModelConfig, feature_dim: int, vocabulary_sizes: Mapping[str, int]
) -> tuple[int, list[dict[str, Any]]]:
    """Return a model's number of parameters, and each layer's `name`, `type` and `parameters`.

    `vocabulary_sizes` are by head.
    """
    with torch.device("meta"):  # its tensors have shapes but no memory
        model = build_model(family, config, feature_dim, vocabulary_sizes)
    layers = [
        {"name": name, "type": type(layer).__name__, "parameters": count_parameters(layer)}
        for name, layer in _layers(model)
    ]
    return count_parameters(model), layers


def _layers(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yield the dotted name and the module of each part that has parameters.

    A list of blocks is shown block by block, and so a top-level part that holds one, such as the
    encoder, is shown by its own parts.
    """
    is_top_level = not prefix
    for name, child in module.named_children():
        holds_blocks = any(isinstance(part, nn.ModuleList) for part in child.children())
        if isinstance(child, nn.ModuleList) or (is_top_level and holds_blocks):
            yield from _layers(child, f"{prefix}{name}.")
        elif count_parameters(child):
            yield prefix + name, child
