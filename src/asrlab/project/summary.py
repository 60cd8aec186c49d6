"""The layers and size of the configured model, without a corpus and without allocating weights."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from asrlab.core.console import log
from asrlab.core.errors import blame
from asrlab.core.files import read_lines
from asrlab.models.base import build_model, count_parameters
from asrlab.models.config import CheckpointConfig, resolve_family
from asrlab.models.heads import Head
from asrlab.pipeline.project import PARAMS, Project
from asrlab.pipeline.stamps import differences
from asrlab.stages import paths
from asrlab.stages.params import parse_entries


def summarize(project: Project, units: int | None = None) -> dict[str, Any]:
    params = project.params
    with blame(PARAMS):
        config = parse_entries(params)["models"][params.model]
    sizes = {head.name: _vocabulary_size(project, head) for head in config.head_specs()}
    if units:
        sizes["text"] = (units, "--units")
    fetched: Path | None = paths.PRETRAINED
    if isinstance(config, CheckpointConfig) and differences(project, project.graph["fetch"]):
        log.warning("the checkpoint is not fetched yet, so the family's default size is assumed")
        fetched = None
    config, features, rate = resolve_family(config, params.features, params.sample_rate, fetched)
    dimension = features.dimension(rate)
    with torch.device("meta"):
        model = build_model(params.model, config, dimension, {h: n for h, (n, _) in sizes.items()})
    return {
        "model": params.model,
        "parameters": count_parameters(model),
        "feature_dim": dimension,
        "units": {head: {"size": size, "from": source} for head, (size, source) in sizes.items()},
        "layers": [
            {"name": name, "type": type(layer).__name__, "parameters": count_parameters(layer)}
            for name, layer in _layers(model)
        ],
    }


def _vocabulary_size(project: Project, head: Head) -> tuple[int, str]:
    """The size, and where it comes from."""
    graph = project.graph
    if not any(differences(project, graph[name]) for name in ("manifests", "vocab")):
        file = paths.VOCAB / head.vocabulary_file
        return sum(1 for _ in read_lines(file)), str(file)
    return head.assumed_size(project.params.vocab, project.params.phones)


def _layers(module: nn.Module, prefix: str = "") -> list[tuple[str, nn.Module]]:
    """Parts with weights. Lists of blocks, and the parts that hold them, are opened up."""
    found = []
    for name, child in module.named_children():
        holds_blocks = not prefix and any(isinstance(c, nn.ModuleList) for c in child.children())
        if isinstance(child, nn.ModuleList) or holds_blocks:
            found += _layers(child, f"{prefix}{name}.")
        elif count_parameters(child):
            found.append((prefix + name, child))
    return found
