"""The convolutions at Zipformer's front, which halve the frame rate."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.encoders.zipformer.config import Config
from asrlab.nn.encoders.zipformer.layers import BiasNorm, scaled_linear, swoosh_l, swoosh_r
from asrlab.nn.layers import Dropout
from asrlab.nn.linear import Linear

RECEPTIVE_FIELD = 9  # feature frames that the three unpadded convolutions read for one frame
STRIDE = 2
_KERNEL = 3
# On PyTorch's first weights of the three convolutions. SwooshR is nearly flat at 0, and without
# this gain the frames of normalised features would at first hardly differ.
_CONVOLUTION_GAIN = 3.0
_CONVNEXT_KERNEL = 7
_CONVNEXT_EXPANSION = 3
_CONVNEXT_GAIN = 0.01


class ConvNext(nn.Module):
    """A depthwise 7x7 convolution over time and bins, then a feed-forward module on channels."""

    def __init__(self, channels: int, causal: bool) -> None:
        super().__init__()
        context = _CONVNEXT_KERNEL - 1
        self.left_context = context if causal else context // 2
        self.right_context = context - self.left_context
        self.depthwise = nn.Conv2d(
            channels, channels, _CONVNEXT_KERNEL, padding=(0, context // 2), groups=channels
        )
        self.widen = Linear(channels, _CONVNEXT_EXPANSION * channels)
        self.out = scaled_linear(_CONVNEXT_EXPANSION * channels, channels, _CONVNEXT_GAIN)

    def forward(self, x: Tensor, cache: Cache | None) -> Tensor:
        """Transform (batch, time, bins, channels), zero where padded. The caller adds `x`."""
        if cache is None:
            x = F.pad(x, (0, 0, 0, 0, self.left_context, self.right_context))
        else:
            x = cache.append(self, x, before=self.left_context, forget=x.shape[1])
        x = self.depthwise(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        result: Tensor = self.out(swoosh_l(self.widen(x)))
        return result


class Front(nn.Module):
    """Three 3x3 convolutions, a ConvNeXt layer, and a linear layer to `width` channels."""

    def __init__(self, config: Config, feature_dim: int, width: int) -> None:
        super().__init__()
        first, second, third = config.front_channels
        self.first = nn.Conv2d(1, first, _KERNEL, padding=(0, 1))
        self.second = nn.Conv2d(first, second, _KERNEL, stride=STRIDE)
        self.third = nn.Conv2d(second, third, _KERNEL, stride=(1, 2))
        with torch.no_grad():
            for convolution in (self.first, self.second, self.third):
                convolution.weight.mul_(_CONVOLUTION_GAIN)
        self.convnext = ConvNext(third, config.causal)
        bins = ((feature_dim - 1) // 2 - 1) // 2
        self.project = Linear(third * bins, width)
        self.norm = BiasNorm(width)
        self.dropout = Dropout(config.dropout)

    def forward(
        self, features: Tensor, valid: Tensor | None = None, cache: Cache | None = None
    ) -> Tensor:
        """Map (batch, time, bins) to (batch, (time - 7) // 2, width).

        Whole clips need `valid` (batch, frames), which marks the real frames, and a stream `cache`.
        """
        image = self.first(features.unsqueeze(3).permute(0, 3, 1, 2))
        image = swoosh_r(image.contiguous(memory_format=torch.channels_last))
        image = swoosh_r(self.second(image))
        x = swoosh_r(self.third(image)).permute(0, 2, 3, 1)  # (batch, frames, bins, channels)
        if valid is not None:
            x = x * valid[:, :, None, None]
        x = x + self.convnext(x, cache)
        result: Tensor = self.dropout(self.norm(self.project(x.flatten(2))))
        return result
