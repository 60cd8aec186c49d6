"""Small layers over (batch, time, channels), the layout of every model here."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.linear import Linear, linear


class Dropout(nn.Module):
    """On a CPU, drawing random numbers is the cost of dropout, so one draw serves four elements."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.probability:
            return x
        if x.device.type != "cpu":
            return F.dropout(x, self.probability)
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        threshold = int(self.probability * 2**16) - 2**15
        keep = draws.view(torch.int16)[: x.numel()].view(x.shape).ge_(threshold)
        return x * keep.to(x.dtype).mul_(1 / (1 - self.probability))


class MaskedBatchNorm(nn.BatchNorm1d):
    """Batch norm over the last axis whose statistics leave padding out. Padding comes back zero."""

    def forward(self, x: Tensor, valid: Tensor | None = None) -> Tensor:
        """`x` is (batch, time, ..., channels) and `valid` (batch, time); or all of `x` is real."""
        if valid is None:
            return self._normalize(x)
        frames = x.flatten(0, 1)
        if self.training and not x.is_cpu:
            return self._normalize_by_sums(x, valid)
        if self.training:
            index = valid.flatten().nonzero().squeeze(1)
            real = self._normalize(frames.index_select(0, index))
            return real.new_zeros(frames.shape).index_copy_(0, index, real).view(x.shape)
        return self._normalize(frames).view(x.shape) * valid.view(valid.shape + (1,) * (x.ndim - 2))

    def _normalize_by_sums(self, x: Tensor, valid: Tensor) -> Tensor:
        """The same without picking the real frames out, for which the host would have to wait."""
        mask = valid.view(valid.shape + (1,) * (x.ndim - 2)).expand(*x.shape[:-1], 1).flatten(0, -2)
        rows, count = x.flatten(0, -2).float() * mask, mask.sum()
        mean = rows.sum(dim=0) / count
        variance = ((rows - mean) * mask).square().sum(dim=0) / count
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        pull = (count > 1) * self.momentum
        self.running_mean.lerp_(mean.detach(), pull)
        self.running_var.lerp_(variance.detach() * count / (count - 1).clamp(min=1), pull)
        scaled = (rows - mean) * (self.weight * (variance + self.eps).rsqrt()) + self.bias
        return (scaled * mask).view(x.shape).to(x.dtype)

    def _normalize(self, frames: Tensor) -> Tensor:
        rows = frames.reshape(-1, self.num_features)
        if self.training and len(rows) == 1:  # one frame has no variance to learn from
            return F.batch_norm(
                rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            ).view(frames.shape)
        return super().forward(rows).view(frames.shape)


class TimeConv(nn.Conv1d):
    """A convolution along time that gives ceil(time / stride) frames. Padding must be zero."""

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
        reach = dilation * (kernel - 1)
        self.before = reach if causal else reach // 2
        self.after = reach - self.before

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        if self.kernel_size[0] == self.stride[0] == self.groups == 1:
            return linear(x, self.weight.squeeze(2), self.bias)
        if cache:
            size = self.before + 1 + self.after
            x = cache.windows(self, x, size, self.stride[0], self.before, self.after)
        else:
            x = F.pad(x, (0, 0, self.before, self.after))
        # Seen as a channels-last image one pixel wide, which needs no transpose and runs faster.
        image = x.unsqueeze(2).permute(0, 3, 1, 2)
        stride, dilation = (self.stride[0], 1), (self.dilation[0], 1)
        image = F.conv2d(
            image, self.weight.unsqueeze(3), self.bias, stride, 0, dilation, self.groups
        )
        return image.permute(0, 2, 3, 1).squeeze(2)


class Output(Linear):
    """A layer with one row per token. Muon leaves such tables, and embeddings, to AdamW."""

    def log_probs(self, x: Tensor) -> Tensor:
        logits: Tensor = self(x)
        return logits.float().log_softmax(dim=-1)


def sinusoids(x: Tensor, first: int = 0) -> Tensor:
    """(time, channels) positions for `x`, computed each time so that there is no length limit."""
    steps, width = x.shape[-2:]
    rates = torch.exp(torch.arange(0, width, 2, device=x.device) * (-math.log(10000) / width))
    angles = torch.arange(first, first + steps, device=x.device).unsqueeze(1) * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width].to(x.dtype)
