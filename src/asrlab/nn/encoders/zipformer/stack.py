"""A Zipformer stack: blocks that run at a lower frame rate, between down- and upsampling.

A stack's input has `FRAMES_PER_OUTPUT` frames for each frame that the encoder gives. Spans count
the encoder's output frames.

With a downsampling of n, the stack's frame g gives the input frames from gn on, n of them, their
output. It is the mean of the same frames, unless the stack is causal. Then it is the mean of the n
frames up to gn + 1, which ends an output frame. So no frame depends on a later output frame, and a
chunk may have any size.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.encoders.zipformer.block import (
    BlockContext,
    StreamStep,
    ZipformerBlock,
    encode_distances,
)
from asrlab.nn.encoders.zipformer.config import Config, StackConfig
from asrlab.nn.encoders.zipformer.layers import Bypass
from asrlab.nn.encoders.zipformer.skipping import Skipping
from asrlab.nn.layers import Dropout
from asrlab.nn.masks import AttentionSpan, valid_mask
from asrlab.nn.tracing import pad_time

FRAMES_PER_OUTPUT = 2


def resize_channels(x: Tensor, width: int) -> Tensor:
    """Cut the last axis of (batch, time, channels) to `width`, or pad it with zeros."""
    channels = int(x.shape[2])
    if channels >= width:
        return x[:, :, :width]
    return F.pad(x, (0, width - channels))


class Downsampling(nn.Module):
    """A learnt weighted mean of each `factor` frames."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.logits = nn.Parameter(torch.zeros(factor))

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, n x factor, width) to (batch, n, width)."""
        groups = x.reshape(x.shape[0], -1, self.factor, x.shape[2])
        return (groups * self.logits.softmax(dim=0).unsqueeze(1)).sum(dim=2)


class Stack(nn.Module):
    """The blocks that one row of `stacks` describes."""

    holds_blocks = True  # training compiles and recomputes its blocks, and not the whole stack

    def __init__(self, config: Config, stack: StackConfig, unmasked_channels: int) -> None:
        super().__init__()
        self.width = stack.channels(config.width)
        self.factor = stack.downsampling
        self.causal = config.causal
        self.delay = max(0, self.factor - FRAMES_PER_OUTPUT)  # in input frames, if it is causal
        self.skipping = Skipping(config.skip_steps, self.factor, self.width, unmasked_channels)
        self.position_dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(
            ZipformerBlock(stack, self.width, config.dropout, config.causal)
            for _ in range(stack.blocks)
        )
        if self.factor > 1:
            self.downsampling = Downsampling(self.factor)
            self.bypass = Bypass(self.width)

    def forward(self, x: Tensor, lengths: Tensor, span: AttentionSpan | None) -> Tensor:
        """Map (batch, time, any width) to (batch, time, width). `lengths` count input frames."""
        before = resize_channels(x, self.width)
        x = self._downsample(before, lengths) if self.factor > 1 else before
        valid = valid_mask((lengths + self.factor - 1) // self.factor, x.shape[1])
        allowed = valid[:, None, None, :]
        if span is not None:
            times = self._output_frames(0, x.shape[1], x.device)
            allowed = allowed & span.allows(times, times)
        distances = self.position_dropout(encode_distances(x.shape[1], x.shape[1], x.device))
        least_share = self.skipping.least_bypass_share
        x = self._run_blocks(x, BlockContext(~allowed, distances, least_share, valid.unsqueeze(2)))
        if self.factor == 1:
            return x
        repeated = x.unsqueeze(2).expand(-1, -1, self.factor, -1).flatten(1, 2)
        result: Tensor = self.bypass(before, repeated[:, : before.shape[1]], least_share)
        return result

    def stream(self, x: Tensor, cache: Cache, span: AttentionSpan, start: int) -> Tensor:
        """Compute `forward` on whole chunks of a stream, which has given `start` output frames."""
        before = resize_channels(x, self.width)
        end = start + x.shape[1] // FRAMES_PER_OUTPUT
        first = self._frames_before(start)
        count = self._frames_before(end) - first
        x = before
        if self.factor > 1:
            consumed = count * self.factor
            x = cache.append(self.downsampling, x, before=self.delay, forget=consumed)
            x = self.downsampling(pad_time(x[:, :consumed], self.factor))

        first_key = self._frames_before(span.first_visible(start))
        expired = self._frames_before(span.first_visible(end)) - first_key
        key_times = self._output_frames(first_key, first + x.shape[1], x.device)
        allowed = span.allows(key_times[first - first_key :], key_times)
        if cache.lags is not None:  # the keys from before a stream's start are padding
            allowed = allowed & (key_times >= cache.lags.view(-1, 1, 1, 1))
        distances = encode_distances(x.shape[1], key_times.shape[0], x.device)
        least_share = self.skipping.least_bypass_share
        step = StreamStep(cache, count, expired)
        x = self._run_blocks(x, BlockContext(~allowed, distances, least_share, stream=step))
        if self.factor == 1:
            return x

        # The first input frames may still get their output from the last frame of an earlier call.
        x = step.with_frames_before(self, x, 1)
        inputs = torch.arange(before.shape[1], device=x.device) + start * FRAMES_PER_OUTPUT
        repeated = x.index_select(1, inputs // self.factor - (first - 1))
        result: Tensor = self.bypass(before, repeated, least_share)
        return result

    def _run_blocks(self, x: Tensor, context: BlockContext) -> Tensor:
        channels = self.skipping.draw_channels(x)
        if channels is not None:
            x = x * channels
        for block in self.blocks:
            x = block(x, context, self.skipping.draw_parts(x))
            if channels is not None:
                x = x * channels
        return x

    def _downsample(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Downsample whole clips. A clip's last frame fills up its last group."""
        size = (x.shape[1] + self.factor - 1) // self.factor * self.factor
        if self.causal:  # no group reaches past the end of its clip
            padded = F.pad(x, (0, 0, self.delay, 0))[:, :size]
        else:
            last_frames = x.gather(1, (lengths - 1).view(-1, 1, 1).expand(-1, 1, self.width))
            is_real = valid_mask(lengths, size).unsqueeze(2)
            padded = torch.where(is_real, F.pad(x, (0, 0, 0, size - x.shape[1])), last_frames)
        result: Tensor = self.downsampling(padded)
        return result

    def _frames_before(self, output_frame: int) -> int:
        """Return how many of the stack's frames begin before the output frame with this index."""
        return (output_frame * FRAMES_PER_OUTPUT + self.factor - 1) // self.factor

    def _output_frames(self, start: int, end: int, device: torch.device) -> Tensor:
        """Return the output frame in which each of the stack's frames `start` to `end` begins."""
        return torch.arange(start, end, device=device) * self.factor // FRAMES_PER_OUTPUT
