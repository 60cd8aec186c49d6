"""DeepSpeech2: 2-D convolutions, then recurrent layers, under CTC."""

from collections.abc import Mapping
from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.models.base import CtcModel
from asrlab.models.deepspeech2.config import Config
from asrlab.nn.cache import Cache
from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Dropout, MaskedBatchNorm, Output
from asrlab.nn.masks import valid_mask
from asrlab.nn.recurrent import RecurrentLayer, clipped_relu
from asrlab.nn.tracing import at_least, full_length, pad_time


class ConvLayer(nn.Module):
    """Over (batch, time, frequency, channels); zero where padded, in and out."""

    def __init__(self, inputs: int, outputs: int, kernel: list[int], stride: int) -> None:
        super().__init__()
        bins, frames = kernel
        self.margins = (0, 0, (bins - 1) // 2, bins // 2, (frames - 1) // 2, frames // 2)
        self.conv = nn.Conv2d(inputs, outputs, (frames, bins), (stride, 2), bias=False)
        self.norm = MaskedBatchNorm(outputs)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """`lengths` are those of the output."""
        x = self._convolve(F.pad(x, self.margins))
        return clipped_relu(self.norm(x, valid_mask(lengths, x.shape[1])))

    def stream(self, x: Tensor, cache: Cache) -> Tensor:
        size, stride = self.conv.kernel_size[0], self.conv.stride[0]
        x = cache.windows(self, x, size, stride, *self.margins[4:])
        count = at_least(x.shape[1] - size + stride, 0) // stride
        x = self._convolve(F.pad(pad_time(x, size), self.margins[:4]))
        return clipped_relu(self.norm(x))[:, :count]

    def _convolve(self, x: Tensor) -> Tensor:
        image: Tensor = self.conv(x.permute(0, 3, 1, 2))
        return image.permute(0, 2, 3, 1).contiguous()


class Model(CtcModel):
    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        channels = config.conv_channels
        self.convs = nn.ModuleList([ConvLayer(1, channels, config.first_kernel, config.stride)])
        for _ in range(config.conv_layers - 1):
            self.convs.append(ConvLayer(channels, channels, config.later_kernel, 1))
        width = channels * ((feature_dim - 1) // 2**config.conv_layers + 1)
        self.recurrent = nn.ModuleList()
        for _ in range(config.recurrent_layers):
            self.recurrent.append(
                RecurrentLayer(config.cell, width, config.width, config.bidirectional)
            )
            width = config.width * (2 if config.bidirectional else 1)
        self.dropout = Dropout(config.dropout)
        self.ctc = Output(width, vocab_sizes["text"])

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths - 1) // self.config.stride + 1

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        lengths = self.output_lengths(lengths)
        x = features.unsqueeze(3)
        for conv in self.convs:
            x = conv(x, lengths)
        x = x.flatten(2)
        for layer in self.recurrent:
            x = layer(self.dropout(x), lengths)
        return Encoded(self.dropout(x), lengths)

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        x = features.unsqueeze(3)
        for conv in self.convs:
            x = cast(ConvLayer, conv).stream(x, cache)
        if (ready := cache.enough(x, 1)) is None:
            return x.new_zeros(1, 0, self.config.width)
        x, lengths = ready.flatten(2), full_length(ready, x.device)
        for layer in self.recurrent:
            x = layer(x, lengths, cache)
        return x
