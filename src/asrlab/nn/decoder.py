"""An autoregressive Transformer decoder over encoder frames, and its label-smoothed loss."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.attention import MultiHeadAttention
from asrlab.nn.config import BlockConfig
from asrlab.nn.conformer import FeedForward
from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Dropout, Output, sinusoids
from asrlab.nn.losses.ctc import Tokens
from asrlab.nn.masks import AttentionSpan, attention_mask, valid_mask
from asrlab.nn.special_ids import END_ID, START_ID


class DecoderCache(NamedTuple):
    """The attention keys and values that a decoder keeps from one token to the next.

    `past` has a row for each hypothesis. The hypotheses form equal groups of consecutive rows, such
    as the beams of several clips. `memory` and `memory_lengths` have a row for each group.
    """

    past: Tensor  # (hypotheses, blocks, tokens so far, 2 width), for self-attention
    memory: Tensor  # (groups, blocks, frames, 2 width), for cross-attention
    memory_lengths: Tensor  # (groups,): the encoder frames that are not padding

    def select(self, rows: Tensor, groups: Tensor | None = None) -> "DecoderCache":
        """Return the cache of the hypotheses with the indices `rows`, which may repeat.

        `groups` are the rows of `memory` that the new groups read. Without them `memory` stays as
        it is, which saves copying it.
        """
        past = self.past.index_select(0, rows)
        if groups is None:
            return self._replace(past=past)
        return DecoderCache(past, self.memory[groups], self.memory_lengths[groups])


class DecoderBlock(nn.Module):
    """Self-attention, cross-attention over the encoder frames, and a feed-forward module.

    In the stored weights, `own` is the self-attention and `source` the cross-attention.
    """

    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        self.own_norm = nn.LayerNorm(config.width)
        self.own = MultiHeadAttention(config.width, config.heads)
        self.source_norm = nn.LayerNorm(config.width)
        self.source = MultiHeadAttention(config.width, config.heads)
        self.after = FeedForward(config.width, config.feed_forward, config.dropout)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, mask: Tensor, memory: Tensor, memory_mask: Tensor) -> Tensor:
        """Transform all positions (batch, tokens, width), given the encoder frames `memory`.

        `memory` has a row for each of several equal groups of the batch's rows.
        """
        x = x + self.dropout(self.own(self.own_norm(x), mask))
        queries = _by_group(self.source_norm(x), memory)
        x = x + self.dropout(self.source(queries, memory_mask, memory).reshape(x.shape))
        result: Tensor = x + self.dropout(self.after(x))
        return result

    def step(
        self, x: Tensor, past: Tensor, memory: Tensor, memory_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Transform one new position (batch, 1, width), without dropout.

        `past` and `memory` are this block's part of a `DecoderCache`. Returns the output, and
        `past` with the new position added.
        """
        normalised = self.own_norm(x)
        past = torch.cat([past, self.own.key_value(normalised)], dim=1)
        x = x + self.own.attend(normalised, past, None)
        queries = _by_group(self.source_norm(x), memory)
        x = x + self.source.attend(queries, memory, memory_mask).reshape(x.shape)
        return x + self.after(x), past


class TransformerDecoder(nn.Module):
    """Predicts each token of a text from the tokens before it and the encoder frames.

    `forward` takes whole texts, for training and rescoring. A search calls `start` once, and then
    `step` for each token. Of `config`, the width, heads, feed-forward width and dropout apply.
    """

    def __init__(
        self, units: int, blocks: int, config: BlockConfig, start_id: int = START_ID
    ) -> None:
        super().__init__()
        self.start_id = start_id
        self.embedding = nn.Embedding(units, config.width)
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(DecoderBlock(config) for _ in range(blocks))
        self.norm = nn.LayerNorm(config.width)
        self.output = Output(config.width, units)

    def forward(self, encoded: Encoded, prefixes: Tensor) -> Tensor:
        """Return (batch, n + 1, units) log-probabilities after 0 to n of the (batch, n) tokens.

        `encoded` may have fewer rows than the batch. Each then serves equally many texts in a row.
        """
        x = self.embedding(F.pad(prefixes, (1, 0), value=self.start_id))
        x = self.dropout(x + sinusoids(x))
        causal_mask = AttentionSpan().mask(x.shape[1], x.device)
        memory_mask = attention_mask(valid_mask(encoded.lengths, encoded.frames.shape[1]))
        memory = _with_positions(encoded.frames)
        for block in self.blocks:
            x = block(x, causal_mask, memory, memory_mask)
        return self.output.log_probs(self.norm(x))

    def start(self, encoded: Encoded) -> DecoderCache:
        """Return the cache before the first token, with one hypothesis for each clip."""
        frames = _with_positions(encoded.frames)
        memory = torch.stack([block.source.key_value(frames) for block in self._blocks()], dim=1)
        return DecoderCache(memory[:, :, :0], memory, encoded.lengths)

    def step(self, tokens: Tensor, cache: DecoderCache) -> tuple[Tensor, DecoderCache]:
        """Feed each hypothesis its latest token, (hypotheses,); the first is `start_id`.

        Returns the next token's log-probabilities, (hypotheses, units), and the new cache.
        """
        x = self.embedding(tokens.unsqueeze(1))
        x = x + sinusoids(x, first=cache.past.shape[2])
        memory_mask = attention_mask(valid_mask(cache.memory_lengths, cache.memory.shape[2]))
        pasts = []
        for number, block in enumerate(self._blocks()):
            x, past = block.step(x, cache.past[:, number], cache.memory[:, number], memory_mask)
            pasts.append(past)
        log_probs = self.output.log_probs(self.norm(x))[:, 0]
        return log_probs, cache._replace(past=torch.stack(pasts, dim=1))

    def _blocks(self) -> list[DecoderBlock]:
        """Return `blocks` with their type, which a ModuleList does not keep."""
        return [block for block in self.blocks if isinstance(block, DecoderBlock)]


def _by_group(x: Tensor, memory: Tensor) -> Tensor:
    """Join the positions of all rows of `x` that read the same row of `memory`.

    Cross-attention treats each query alone, so a group needs only one copy of its keys and values.
    """
    return x.reshape(memory.shape[0], -1, x.shape[2])


def _with_positions(frames: Tensor) -> Tensor:
    """Add positions to encoder frames, which may have none, so the decoder can keep its place."""
    return frames + sinusoids(frames)


def _target_log_probs(log_probs: Tensor, texts: Tokens, end_id: int) -> Tensor:
    """Pick from (batch, n + 1, units) each text's tokens and then its end, as (batch, n + 1)."""
    targets = F.pad(texts.ids, (0, 1))
    targets = targets.masked_fill(~valid_mask(texts.lengths, targets.shape[1]), end_id)
    return log_probs.gather(2, targets.unsqueeze(2)).squeeze(2)


def text_log_probs(log_probs: Tensor, texts: Tokens, end_id: int = END_ID) -> Tensor:
    """Return (batch,): each text's log-probability under a decoder's output, end included."""
    of_targets = _target_log_probs(log_probs, texts, end_id)
    return (of_targets * valid_mask(texts.lengths + 1, of_targets.shape[1])).sum(dim=1)


def smoothed_loss(
    log_probs: Tensor, targets: Tokens, smoothing: float, end_id: int = END_ID
) -> Tensor:
    """Return the label-smoothed loss of a decoder's output (batch, n + 1, units).

    The loss is the KL divergence from a distribution that gives the target 1 - `smoothing` and
    spreads the rest evenly. It is summed over each text and its end, and averaged over the batch.
    """
    of_targets = _target_log_probs(log_probs, targets, end_id)
    other_probability = smoothing / (log_probs.shape[2] - 1)
    entropy = -(1 - smoothing) * math.log(1 - smoothing)
    if smoothing:
        entropy -= smoothing * math.log(other_probability)
    # The sum over all units includes the target, so the target's own weight is that much less.
    target_weight = 1 - smoothing - other_probability
    divergence = -entropy - target_weight * of_targets - other_probability * log_probs.sum(dim=2)
    valid = valid_mask(targets.lengths + 1, of_targets.shape[1])
    return (divergence * valid).sum() / len(of_targets)
