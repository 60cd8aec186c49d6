"""Small layers over (batch, time, channels), the layout of every model here."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.linear import Linear, linear
from asrlab.nn.masked_norm import MaskedNormalization, masked_statistics
from asrlab.nn.masks import with_trailing_axes

_INT16_PER_INT64 = 4
_INT16_RANGE = torch.iinfo(torch.int16)
_INT16_VALUES = 2**16
_MAX_TIMESCALE = 10000  # of the Transformer's sinusoidal positions


class Dropout(nn.Module):
    """Dropout that is faster than torch's on a CPU, where drawing random numbers is its main cost.

    Each random 64-bit integer is read as four 16-bit ones, and so decides on four elements.
    """

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, x: Tensor) -> Tensor:
        """In training, zero each element with `probability`, and scale up the rest to match."""
        if not self.training or not self.probability:
            return x
        if x.device.type != "cpu":
            return F.dropout(x, self.probability)
        wide_draws = torch.empty(math.ceil(x.numel() / _INT16_PER_INT64), dtype=torch.int64)
        wide_draws.random_(torch.iinfo(torch.int64).min, None)  # all 64 bits
        draws = wide_draws.view(torch.int16)[: x.numel()].view(x.shape)
        threshold = _INT16_RANGE.min + int(self.probability * _INT16_VALUES)
        keep = draws.ge_(threshold).to(x.dtype)
        return x * keep.mul_(1 / (1 - self.probability))


class MaskedBatchNorm(nn.BatchNorm1d):
    """Batch norm over the last axis, whose statistics leave padding frames out."""

    def forward(self, x: Tensor, valid: Tensor | None = None) -> Tensor:
        """Normalise `x` (batch, time, ..., channels), and zero its padding.

        `valid` (batch, time) is true on real frames. Without it, all of `x` is real.
        """
        if valid is None:
            return self._normalize(x)
        frames = x.flatten(0, 1)
        if not self.training:  # the running statistics apply, which padding cannot affect
            return self._normalize(frames).view(x.shape) * with_trailing_axes(valid, x.ndim)
        if not x.is_cpu or torch.compiler.is_compiling():
            return self._normalize_by_sums(x, valid)
        real_index = valid.flatten().nonzero().squeeze(1)
        normalised = self._normalize(frames.index_select(0, real_index))
        padded = normalised.new_zeros(frames.shape).index_copy_(0, real_index, normalised)
        return padded.view(x.shape)

    def _normalize_by_sums(self, x: Tensor, valid: Tensor) -> Tensor:
        """Do a training step of `forward` with masked sums, and update the running statistics.

        This is for a GPU, where selecting the real frames would make the host wait for their count,
        and for compiling, where it would end the graph.
        """
        mask = with_trailing_axes(valid, x.ndim).expand(*x.shape[:-1], 1)
        mask = mask.flatten(0, -2)  # (rows, 1)
        rows = x.flatten(0, -2)  # (rows, channels)
        count = mask.sum(dtype=torch.float32)
        mean, variance = masked_statistics(rows, mask, count)

        assert self.running_mean is not None and self.running_var is not None and self.momentum
        degrees_of_freedom = count - 1
        momentum = (degrees_of_freedom > 0) * self.momentum  # one row has no variance to learn from
        unbiased_variance = variance * (count / degrees_of_freedom.clamp(min=1))
        self.running_mean.lerp_(mean, momentum)
        self.running_var.lerp_(unbiased_variance, momentum)

        normalised: Tensor = MaskedNormalization.apply(
            rows, self.weight, self.bias, mask, count, mean, variance, self.eps
        )
        return normalised.view(x.shape)

    def _normalize(self, frames: Tensor) -> Tensor:
        """Apply plain batch norm to (..., channels), none of which is padding."""
        rows = frames.reshape(-1, self.num_features)
        if self.training and len(rows) == 1:  # one row has no variance, so use the running one
            rows = F.batch_norm(
                rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        else:
            rows = super().forward(rows)
        return rows.view(frames.shape)


class TimeConv(nn.Conv1d):
    """A convolution along time with "same" zero padding, all on the left if it is `causal`."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        causal: bool = False,
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride, 0, dilation, groups, bias)
        context = dilation * (kernel - 1)  # frames that an output reads besides its own
        self.left_context = context if causal else context // 2
        self.right_context = context - self.left_context

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        """Map (batch, time, inputs), zero where padded, to (batch, ceil(time / stride), outputs).

        In a stream, `cache` holds the earlier frames, and only complete windows give an output.
        """
        if self.kernel_size[0] == self.stride[0] == self.groups == 1:  # a pointwise convolution
            return linear(x, self.weight.squeeze(2), self.bias)
        if cache is None:
            x = F.pad(x, (0, 0, self.left_context, self.right_context))
        else:
            size = self.left_context + 1 + self.right_context
            x = cache.windows(self, x, size, self.stride[0], self.left_context, self.right_context)
        return self.convolve(x)

    def convolve(self, x: Tensor) -> Tensor:
        """Convolve (batch, time, inputs) that has its context on both sides already."""
        if x.is_cuda:
            return self._convolve_as_row(x)
        # Seen as a channels-last image one pixel wide, `x` needs no copy and the kernel is faster.
        image = x.unsqueeze(2).permute(0, 3, 1, 2)
        image = F.conv2d(
            image,
            self.weight.unsqueeze(3),
            self.bias,
            stride=(self.stride[0], 1),
            dilation=(self.dilation[0], 1),
            groups=self.groups,
        )
        return image.permute(0, 2, 3, 1).squeeze(2)

    def _convolve_as_row(self, x: Tensor) -> Tensor:
        """Convolve padded `x` as an image one pixel high, for which cuDNN has faster kernels."""
        image = x.unsqueeze(1).permute(0, 3, 1, 2)
        image = F.conv2d(
            image,
            self.weight.unsqueeze(2),
            self.bias,
            stride=(1, self.stride[0]),
            dilation=(1, self.dilation[0]),
            groups=self.groups,
        )
        return image.permute(0, 2, 3, 1).squeeze(1)


class Output(Linear):
    """An output layer: it maps frames to logits, and has one row of weights for each token.

    The Muon optimiser recognises such layers by this class, and leaves them to AdamW.
    """

    def log_probs(self, x: Tensor) -> Tensor:
        """Map (..., width) to log-probabilities (..., units), in float32 at any precision."""
        logits: Tensor = self(x)
        return logits.float().log_softmax(dim=-1)


def sinusoids(x: Tensor, first: int = 0, lags: Tensor | None = None) -> Tensor:
    """Return the sinusoidal positional encoding (time, width) for `x` (..., time, width).

    `first` is the position of its first frame. Even channels are sines, and odd ones cosines. The
    table is computed at each call, so there is no limit on length. With `lags` (batch,), each
    row's positions are that much lower, and the result is (batch, time, width).
    """
    steps, width = x.shape[-2:]
    even_channels = torch.arange(0, width, 2, device=x.device)
    radians_per_step = torch.exp(even_channels * (-math.log(_MAX_TIMESCALE) / width))
    positions = torch.arange(first, first + steps, device=x.device)
    if lags is not None:
        positions = (positions - lags.unsqueeze(1)).flatten()
    angles = positions.unsqueeze(1) * radians_per_step
    interleaved = torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
    table = interleaved[:, :width].to(x.dtype)  # an odd width has no last cosine
    if lags is None:
        return table
    return torch.unflatten(table, 0, (len(lags), steps))
