"""Batch norm's training pass over the rows that a mask marks, with its gradient written out.

PyTorch's batch norm takes no mask, and selecting the real rows would make the host wait for their
count. Left to autograd, the masked sums would keep several float32 copies of the input for the
backward pass. This keeps only the input itself, and launches fewer operations.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@torch.no_grad()
def masked_statistics(rows: Tensor, mask: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the biased variance (channels,) of `rows` (rows, channels), in float32.

    `mask` (rows, 1) is true on the `count` rows that are not padding.
    """
    mean = (rows * mask).sum(dim=0, dtype=torch.float32) / count
    centred = (rows - mean).mul_(mask)
    variance = torch.linalg.vector_norm(centred, dim=0).square() / count
    return mean, variance


class MaskedNormalization(torch.autograd.Function):
    """Normalises `rows` by their `masked_statistics`, and zeroes the padding.

    The gradient of `rows` includes their effect on those statistics.
    """

    @staticmethod
    def forward(
        context: Any,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor,
        mask: Tensor,
        count: Tensor,
        mean: Tensor,
        variance: Tensor,
        epsilon: float,
    ) -> Tensor:
        context.save_for_backward(rows, weight, mask, count, mean, variance)
        context.epsilon = epsilon
        return F.batch_norm(rows, mean, variance, weight, bias, eps=epsilon) * mask

    @staticmethod
    def backward(context: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of `rows`, `weight` and `bias`, and None for the other inputs."""
        rows, weight, mask, count, mean, variance = context.saved_tensors
        output_grad = output_grad * mask
        standardized = F.batch_norm(rows, mean, variance, eps=context.epsilon)
        bias_grad = output_grad.sum(dim=0, dtype=torch.float32)
        weight_grad = (output_grad * standardized).sum(dim=0, dtype=torch.float32)
        through_statistics = (bias_grad / count).addcmul(standardized, weight_grad / count)
        scale = weight * (variance + context.epsilon).rsqrt()
        rows_grad = ((output_grad - through_statistics) * scale).to(rows.dtype) * mask
        return rows_grad, weight_grad, bias_grad, None, None, None, None, None
