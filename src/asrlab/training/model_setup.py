"""Setting a model up for training: precision, frozen parts, recomputing, compiling and graphs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from asrlab.core.errors import AsrlabError, did_you_mean
from asrlab.models.base import AsrModel
from asrlab.training.config import Precision, TrainingConfig
from asrlab.training.cuda_graphs import GraphedEncode
from asrlab.training.determinism import use_strict_algorithms

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_GRAPHS_PER_BLOCK = 8  # Dynamo's own limit for a function. A batch of one clip, say, needs a graph


def choose_precision(name: Precision, device: torch.device) -> str:
    """Return a key of `DTYPES`. `auto` is fp32 on a CPU, and on a GPU bf16 if it has that."""
    if name != "auto":
        return name
    if device.type != "cuda":
        return "fp32"
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return "bf16"
    return "fp16"


def set_up_model(model: AsrModel, config: TrainingConfig) -> list[nn.Module]:
    """Apply `strict`, `freeze`, `compile`, `recompute` and `cuda_graphs` to the model, in place.

    Returns the batch norms of the frozen parts. The caller must keep those in evaluation mode, so
    that their statistics do not move either.
    """
    if config.strict:
        use_strict_algorithms()
    frozen = [_find_part(model, name) for name in config.freeze]
    for part in frozen:
        part.requires_grad_(False)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise AsrlabError("training.freeze: leaves nothing to train")
    # Block by block, so that equal blocks compile once and the weights keep their names.
    blocks = list(_blocks(model))
    if config.compile:
        _compile([block for block in blocks if getattr(block, "compiles", True)])
    if config.recompute:
        for block in blocks:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    if config.cuda_graphs and model.device.type == "cuda" and model.encodes_in_graphs():
        model.encode = GraphedEncode(model)  # type: ignore[method-assign]
    layers = [layer for part in frozen for layer in part.modules()]
    return [layer for layer in layers if isinstance(layer, nn.BatchNorm1d)]


def _compile(blocks: list[nn.Module]) -> None:
    """Compile each block's training pass, for any batch size and length.

    Dynamo keeps a limited number of graphs for one function, and runs it uncompiled after that.
    Blocks of one class share their function, but each width or kernel size needs its own graphs.
    So the limit grows with the number of blocks.
    """
    limits = torch._dynamo.config
    needed = _GRAPHS_PER_BLOCK * len(blocks)
    limits.recompile_limit = max(limits.recompile_limit, needed)
    limits.accumulated_recompile_limit = max(limits.accumulated_recompile_limit, needed)
    for block in blocks:
        compiled = torch.compile(block.forward, dynamic=True)
        block.forward = partial(_run_compiled_in_training, compiled, block.forward)


def _run_compiled_in_training(
    compiled: Callable[..., Any], plain: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Call a block. Validation is too short to repay the graphs that it would need of its own."""
    if torch.is_grad_enabled():
        return compiled(*args, **kwargs)
    return plain(*args, **kwargs)


def _find_part(model: nn.Module, name: str) -> nn.Module:
    """Return the submodule of this dotted name, which must have weights."""
    parts: dict[str, nn.Module] = {
        key: part for key, part in model.named_modules() if key and list(part.parameters())
    }
    if name not in parts:
        raise AsrlabError(
            f"training.freeze: the model has no part '{name}'; "
            f"{did_you_mean(name, parts)}`asrlab summary` lists the parts."
        )
    return parts[name]


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the entries of the outermost `ModuleList`s, which are a network's repeated blocks.

    An entry that `holds_blocks` is a group of them, and is searched in turn.
    """
    for child in module.children():
        if isinstance(module, nn.ModuleList) and not getattr(child, "holds_blocks", False):
            yield child
        else:
            yield from _blocks(child)
