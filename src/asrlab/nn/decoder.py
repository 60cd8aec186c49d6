"""An autoregressive Transformer decoder over encoder frames, and its smoothed loss."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.attention import Attention
from asrlab.nn.conformer import FeedForward
from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Dropout, Output, sinusoids
from asrlab.nn.losses.ctc import Tokens
from asrlab.nn.masks import attention_mask, chunk_mask, valid_mask


class DecoderBlock(nn.Module):
    def __init__(self, width: int, heads: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.own_norm = nn.LayerNorm(width)
        self.own = Attention(width, heads)
        self.source_norm = nn.LayerNorm(width)
        self.source = Attention(width, heads)
        self.after = FeedForward(width, inner, dropout)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor, memory: Tensor, memory_mask: Tensor) -> Tensor:
        x = x + self.dropout(self.own(self.own_norm(x), mask))
        x = x + self.dropout(self.source(self.source_norm(x), memory_mask, memory))
        result: Tensor = x + self.dropout(self.after(x))
        return result


class TransformerDecoder(nn.Module):
    """Id 0 both starts and ends a sequence."""

    def __init__(
        self, units: int, blocks: int, width: int, heads: int, inner: int, dropout: float
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(units, width)
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(
            DecoderBlock(width, heads, inner, dropout) for _ in range(blocks)
        )
        self.norm = nn.LayerNorm(width)
        self.output = Output(width, units)

    def forward(self, encoded: Encoded, prefixes: Tensor) -> Tensor:
        """(batch, n) tokens to (batch, n + 1, units): log-probabilities after each prefix."""
        x = self.embedding(F.pad(prefixes, (1, 0)))
        x = self.dropout(x + sinusoids(x))
        mask = chunk_mask(x.shape[1], 1, None, x.device)
        memory_mask = attention_mask(valid_mask(encoded.lengths, encoded.frames.shape[1]))
        # The encoder may have no positions of its own, and the decoder must keep its place.
        memory = encoded.frames + sinusoids(encoded.frames)
        for block in self.blocks:
            x = block(x, mask, memory, memory_mask)
        return self.output.log_probs(self.norm(x))


def _of_tokens(log_probs: Tensor, texts: Tokens) -> Tensor:
    """(batch, n + 1): the log-probability of each token of the texts, and of their ends."""
    return log_probs.gather(2, F.pad(texts.ids, (0, 1)).unsqueeze(2)).squeeze(2)


def text_log_probs(log_probs: Tensor, texts: Tokens) -> Tensor:
    """(batch,): what a decoder's output gives each whole text, end token included."""
    chosen = _of_tokens(log_probs, texts)
    return (chosen * valid_mask(texts.lengths + 1, chosen.shape[1])).sum(dim=1)


def smoothed_loss(log_probs: Tensor, targets: Tokens, smoothing: float) -> Tensor:
    """KL divergence from targets that spread `smoothing` over the other units, end token included.

    Summed over each sequence and averaged over the batch.
    """
    chosen = _of_tokens(log_probs, targets)
    each = smoothing / (log_probs.shape[2] - 1)
    entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(each or 1)
    divergence = -entropy - (1 - smoothing - each) * chosen - each * log_probs.sum(dim=2)
    return (divergence * valid_mask(targets.lengths + 1, chosen.shape[1])).sum() / len(chosen)
