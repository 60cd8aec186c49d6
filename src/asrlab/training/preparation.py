"""Setting a model up for training: precision, frozen parts, recomputing and compiling."""

import os
from collections.abc import Iterator
from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from asrlab.core.errors import AsrlabError, nearest
from asrlab.training.config import Precision, TrainingConfig

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_precision(name: Precision, device: torch.device) -> str:
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    if name != "auto":
        return name
    return "bf16" if has_bf16 else "fp16" if device.type == "cuda" else "fp32"


def prepare_model(model: nn.Module, config: TrainingConfig) -> list[nn.Module]:
    """Returns the batch norms of frozen parts, whose statistics must not move either."""
    if config.strict:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    parts = [_find_part(model, name) for name in config.freeze]
    for part in parts:
        part.requires_grad_(False)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise AsrlabError("training.freeze: leaves nothing to train")
    # Block by block, so that equal blocks compile once and the weights keep their names.
    for block in _blocks(model):
        if config.compile and getattr(block, "compiles", True):
            block.forward = torch.compile(block.forward, dynamic=True)
        if config.recompute:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    return [m for part in parts for m in part.modules() if isinstance(m, nn.BatchNorm1d)]


def _find_part(model: nn.Module, name: str) -> nn.Module:
    parts: dict[str, nn.Module] = {
        key: part for key, part in model.named_modules() if key and [*part.parameters()]
    }
    if name not in parts:
        raise AsrlabError(
            f"training.freeze: the model has no part '{name}'; did you mean "
            f"'{nearest(name, parts)}'? `asrlab summary` lists the parts."
        )
    return parts[name]


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists of layers."""
    for child in module.children():
        yield from child if isinstance(child, nn.ModuleList) else _blocks(child)
