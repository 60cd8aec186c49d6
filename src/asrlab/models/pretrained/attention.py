"""Making the attention layers of `transformers` use `fused_attention`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from asrlab.nn.attention_kernel import fused_attention
from asrlab.nn.tracing import is_tracing

IMPLEMENTATION = "asrlab"  # the name under which `transformers` knows `attend`


def attend(
    layer: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    dropout: float = 0.0,
    **unused: Any,
) -> tuple[Tensor, None]:
    """The attention of wav2vec2 and HuBERT, as a function of `transformers.AttentionInterface`.

    It takes (batch, heads, time, head size), and returns (batch, time, heads, head size) and no
    attention weights.
    """
    context = fused_attention(queries, keys, values, mask, dropout)
    return context.transpose(1, 2).contiguous(), None


def fuse_wavlm_attention(layer: Any) -> None:
    """Give a `WavLMAttention` a fused kernel on a GPU. WavLM does not use `AttentionInterface`."""
    layer.torch_multi_head_self_attention = partial(_attend_with_position_bias, layer)


def _attend_with_position_bias(
    layer: Any, x: Tensor, valid: Tensor, position_bias: Tensor, *unused: Any
) -> Any:
    """Return WavLM's self-attention of `x` (batch, time, width), and no attention weights.

    `valid` (batch, time) is true on real frames. `position_bias` is (batch x heads, time, time).
    """
    if x.is_cpu and not is_tracing():
        return type(layer).torch_multi_head_self_attention(layer, x, valid, position_bias, *unused)
    queries, keys, values = (
        projection(x).unflatten(2, (layer.num_heads, -1)).transpose(1, 2)
        for projection in (layer.q_proj, layer.k_proj, layer.v_proj)
    )
    bias = position_bias.unflatten(0, (-1, layer.num_heads)).contiguous()
    mask = torch.where(valid[:, None, None, :], bias, -torch.inf)
    dropout = layer.dropout if layer.training else 0.0
    context = fused_attention(queries, keys, values, mask, dropout)
    return layer.out_proj(context.transpose(1, 2).flatten(2)), None
