"""A linear layer whose large matrix products on a CPU go to oneDNN.

PyTorch gives them to MKL, which reaches only about 70% of oneDNN's speed on AMD processors. The
two `torch.ops.mkldnn` operators are private to PyTorch; without them, this is torch's own layer.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.tracing import is_tracing_or_compiling

# With fewer weights or fewer input rows than these, setting oneDNN up outweighs its gain.
_MIN_WEIGHTS = 1 << 17
_MIN_ROWS = 32
_TYPICAL_ROWS = 128  # oneDNN chooses a packed weight's layout for inputs of about this many rows
_AVAILABLE = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _onednn_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    """Return `activation(x @ weight.T + bias)`, without a gradient. oneDNN calls SiLU "swish"."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(
        x.contiguous(), weight, bias, activation, [], ""
    )
    return result


class _OneDnnLinear(torch.autograd.Function):
    """`F.linear` and its gradient, on oneDNN. `weight` is (outputs, inputs)."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _onednn_linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of `x`, `weight` and `bias`, or None for those that need none."""
        x, weight = context.saved_tensors
        needs_x, needs_weight, needs_bias = context.needs_input_grad
        x_rows = x.flatten(0, -2)  # (rows, inputs)
        grad_rows = output_grad.flatten(0, -2)  # (rows, outputs)
        x_grad = weight_grad = bias_grad = None
        if needs_weight:
            # oneDNN needs a transposed copy of `grad_rows`, which pays only if that is narrow.
            outputs, inputs = weight.shape
            if outputs <= inputs:
                weight_grad = _onednn_linear(grad_rows.T, x_rows.T)
            else:
                weight_grad = grad_rows.T @ x_rows
        if needs_x:
            x_grad = _onednn_linear(output_grad, weight.T)
        if needs_bias:
            bias_grad = grad_rows.sum(dim=0)
        return x_grad, weight_grad, bias_grad


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    """Return whether this product is large, in float32 on a CPU, and not being traced."""
    if weight.numel() < _MIN_WEIGHTS or is_tracing_or_compiling():
        return False
    is_cpu_float32 = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    has_enough_rows = x.numel() >= _MIN_ROWS * x.shape[-1]
    return _AVAILABLE and is_cpu_float32 and has_enough_rows


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `F.linear(x, weight, bias)`, computed by oneDNN where that is faster."""
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    result: Tensor = _OneDnnLinear.apply(x, weight, bias)
    return result


class Linear(nn.Linear):
    """`nn.Linear` with the same weights, which uses oneDNN where that is faster."""

    packed: Tensor | None = None  # the weight in oneDNN's own layout, once `pack_weights` has run

    def forward(self, input: Tensor, silu: bool = False) -> Tensor:
        """Map (..., inputs) to (..., outputs). `silu` applies SiLU too, fused where it can be."""
        if self.packed is not None and not self.training and _suits_onednn(input, self.weight):
            activation = "swish" if silu else "none"
            return _onednn_linear(input, self.packed, self.bias, activation)
        output = linear(input, self.weight, self.bias)
        if silu:
            return F.silu(output)
        return output


def pack_weights(model: nn.Module) -> None:
    """Give each large `Linear` on the CPU a copy of its weight in oneDNN's layout, for inference.

    That saves reordering the weight at each call. The copy does not follow later changes to the
    weight, so the model must not be trained afterwards.
    """
    for layer in model.modules():
        if not isinstance(layer, Linear) or layer.weight.numel() < _MIN_WEIGHTS:
            continue
        if _AVAILABLE and layer.weight.is_cpu:
            weight = layer.weight.detach()
            layer.packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
