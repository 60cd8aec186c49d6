"""Scaled dot-product attention, on a fused GPU kernel that needs no plan.

Left to itself, PyTorch gives 16-bit attention on an H100 to cuDNN, which builds a plan for each new
shape. And if there is a mask and the head size is not a multiple of 8, it uses no fused kernel at
all. Here a call with a mask gets the memory-efficient kernel, and a 16-bit one without gets
FlashAttention. The rules are in PyTorch's `sdp_utils.cpp`. PyTorch aligns the mask itself.
"""

import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

_HEAD_SIZE_MULTIPLE = 8
_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def fused_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float = 0.0
) -> Tensor:
    """Return each query's weighted mean of the values. All are (batch, heads, time, head size).

    `mask` broadcasts to (batch, heads, queries, keys). It is true where attention is allowed, or
    else holds numbers that are added to the scores. `dropout` applies to the attention weights.
    """
    if queries.is_cpu:
        return F.scaled_dot_product_attention(queries, keys, values, mask, dropout)
    head_size = queries.shape[3]
    missing = -head_size % _HEAD_SIZE_MULTIPLE
    if missing:  # channels of zeros add nothing to a score
        queries, keys, values = (F.pad(x, (0, missing)) for x in (queries, keys, values))
    with sdpa_kernel(_WITHOUT_CUDNN):
        context = F.scaled_dot_product_attention(
            queries, keys, values, mask, dropout, scale=head_size**-0.5
        )
    if missing:
        return context[..., :head_size]
    return context
