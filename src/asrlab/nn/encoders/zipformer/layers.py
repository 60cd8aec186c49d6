"""Zipformer's activations, its norm and its bypass.

Attribute names in this folder are the names of stored weights, so they cannot change.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.linear import Linear
from asrlab.nn.tracing import is_tracing_or_compiling

_SWOOSH_SLOPE = 0.08
_MAX_EXPONENT = 30.0  # beyond it, softplus is a straight line in float32
_FIRST_LOG_SCALE = 1.0
_MAX_LOG_SCALE = 1.5  # in magnitude
_NORM_FLOOR = 1e-8  # added to a mean square
_FIRST_BYPASS_SHARE = 0.5


def swoosh_r(x: Tensor) -> Tensor:
    """Apply SwooshR, a softplus with a negative slope on its left. It passes through the origin."""
    return _swoosh(x, shift=1.0, offset=0.313261687)


def swoosh_l(x: Tensor) -> Tensor:
    """Apply SwooshL, which is nearly off up to 4, for modules whose units are seldom active."""
    return _swoosh(x, shift=4.0, offset=0.035)


def _swoosh(x: Tensor, shift: float, offset: float) -> Tensor:
    if is_tracing_or_compiling():
        return _plain_swoosh(x, shift, offset)
    result: Tensor = _Swoosh.apply(x, shift, offset)
    return result


def _plain_swoosh(x: Tensor, shift: float, offset: float) -> Tensor:
    return F.softplus(x - shift).sub(x, alpha=_SWOOSH_SLOPE) - offset


class _Swoosh(torch.autograd.Function):
    """`_plain_swoosh` in less time and memory.

    On a CPU, torch's softplus takes several times as long as an exponential and a logarithm. On a
    GPU, autocast would compute it in float32, and keep that for the backward pass.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, shift: float, offset: float) -> Tensor:
        context.save_for_backward(x)
        context.shift = shift
        if not x.is_cpu or x.dtype != torch.float32:
            with torch.autocast("cuda", enabled=False):
                return _plain_swoosh(x, shift, offset)
        # softplus(x - shift) + shift is log(exp(x) + exp(shift)), and for a large x just x.
        y = x.clamp(-_MAX_EXPONENT, _MAX_EXPONENT).exp_().add_(math.exp(shift)).log_()
        return y.clamp_(min=x).sub_(x, alpha=_SWOOSH_SLOPE).sub_(shift + offset)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (x,) = context.saved_tensors
        slope = (x - context.shift).sigmoid_().sub_(_SWOOSH_SLOPE)
        return slope.mul_(grad), None, None


def scaled_linear(inputs: int, outputs: int, gain: float, bias: bool = True) -> Linear:
    """Return a linear layer whose first weights are `gain` times PyTorch's usual ones."""
    layer = Linear(inputs, outputs, bias)
    with torch.no_grad():
        for weight in layer.parameters():
            weight.mul_(gain)
    return layer


class _HoldInRange(torch.autograd.Function):
    """The identity, whose gradient changes sign where a step would lead further out of a range.

    Unlike a clamp, it leaves a weight that is out of range a gradient to come back by.
    """

    @staticmethod
    def forward(context: Any, weight: Tensor, excess: Tensor) -> Tensor:
        context.save_for_backward(excess)
        return weight.view_as(weight)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None]:
        (excess,) = context.saved_tensors
        return torch.where(excess * grad < 0, -grad, grad), None


def hold_in_range(weight: Tensor, least: float | Tensor, most: float) -> Tensor:
    """Return `weight` as it is, with a gradient that steers it to between `least` and `most`."""
    value = weight.detach()
    excess = value - value.clamp(max=most).clamp(min=least)
    held: Tensor = _HoldInRange.apply(weight, excess)
    return held


class BiasNorm(nn.Module):
    """Divides each frame by its root mean square distance from a learnt bias, and scales it.

    Unlike layer norm, it lets a frame keep some information in its length.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(width))
        self.log_scale = nn.Parameter(torch.full((1,), _FIRST_LOG_SCALE))

    def forward(self, x: Tensor) -> Tensor:
        """Normalise (..., width). The result is in float32 at any precision."""
        log_scale: Tensor = self.log_scale
        if self.training:
            log_scale = hold_in_range(log_scale, -_MAX_LOG_SCALE, _MAX_LOG_SCALE)
        centred = x - self.bias
        mean_square = (centred * centred).mean(dim=-1, keepdim=True)
        return x * (log_scale.exp() * (mean_square + _NORM_FLOOR).rsqrt())


class Bypass(nn.Module):
    """Mixes the input and the output of some layers, in a learnt proportion for each channel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.full((width,), _FIRST_BYPASS_SHARE))  # of the output

    def forward(
        self, before: Tensor, after: Tensor, least_share: Tensor, keep: Tensor | None = None
    ) -> Tensor:
        """Mix two tensors (batch, time, width). Training steers the shares to `least_share` or up.

        A clip whose entry of `keep` (batch, 1, 1) is 0 gets `before` alone.
        """
        share: Tensor = self.share
        if self.training:
            share = hold_in_range(share, least_share, 1.0)
        if keep is not None:
            share = share * keep
        return before.addcmul(after - before, share)
