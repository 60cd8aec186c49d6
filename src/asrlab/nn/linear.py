"""A linear layer whose large products on a CPU go to oneDNN.

PyTorch gives them to MKL, which reaches only about 70% of oneDNN's speed on AMD processors.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.tracing import is_tracing_or_compiling

_LEAST_WEIGHTS, _LEAST_ROWS = 1 << 17, 32  # below these, setting oneDNN up outweighs its gain
_AVAILABLE = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, then, [], "")
    return result


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs = context.saved_tensors, context.needs_input_grad
        rows, gradients = x.flatten(0, -2), gradient.flatten(0, -2)
        for_weight = None
        if needs[1]:  # the narrower of the two is the one to transpose in memory
            narrow = weight.shape[0] <= weight.shape[1]
            for_weight = _product(gradients.T, rows.T) if narrow else gradients.T @ rows
        for_x = _product(gradient, weight.T) if needs[0] else None
        return for_x, for_weight, gradients.sum(dim=0) if needs[2] else None


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    if weight.numel() < _LEAST_WEIGHTS or is_tracing_or_compiling():
        return False
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return _AVAILABLE and plain and x.numel() >= _LEAST_ROWS * x.shape[-1]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    result: Tensor = _OneDnnLinear.apply(x, weight, bias)
    return result


class Linear(nn.Linear):
    packed: Tensor | None = None  # the weight in oneDNN's own layout

    def forward(self, input: Tensor, silu: bool = False) -> Tensor:
        if self.packed is not None and not self.training and _suits_onednn(input, self.weight):
            return _product(input, self.packed, self.bias, "swish" if silu else "none")
        output = linear(input, self.weight, self.bias)
        return F.silu(output) if silu else output


def pack_weights(model: nn.Module) -> None:
    """For a model that will not be trained: keep a copy that need not be laid out for each use."""
    for layer in model.modules():
        if not isinstance(layer, Linear) or layer.weight.numel() < _LEAST_WEIGHTS:
            continue
        if _AVAILABLE and layer.weight.is_cpu:
            layer.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 128)
