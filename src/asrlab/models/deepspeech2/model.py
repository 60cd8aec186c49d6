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
from asrlab.nn.recurrent import build_recurrent_layer, clipped_relu
from asrlab.nn.tracing import at_least, full_length, pad_time

_FREQUENCY_STRIDE = 2


class ConvLayer(nn.Module):
    """A 2-D convolution, batch norm and a clipped ReLU, over (batch, time, bins, channels).

    Its input and its output are zero past each clip's length. `kernel` is [bins, frames], and
    `stride` is in time.
    """

    def __init__(self, inputs: int, outputs: int, kernel: list[int], stride: int) -> None:
        super().__init__()
        bins, frames = kernel
        # "Same" padding, in `F.pad`'s order: before and after, from the last dimension back.
        self.bin_padding = (0, 0, (bins - 1) // 2, bins // 2)
        self.time_padding = ((frames - 1) // 2, frames // 2)
        strides = (stride, _FREQUENCY_STRIDE)
        self.conv = nn.Conv2d(inputs, outputs, (frames, bins), strides, bias=False)
        self.norm = MaskedBatchNorm(outputs)

    def forward(self, x: Tensor, output_lengths: Tensor) -> Tensor:
        """Transform a padded batch. `output_lengths` (batch,) count frames after the stride."""
        x = self._convolve(F.pad(x, self.bin_padding + self.time_padding))
        return clipped_relu(self.norm(x, valid_mask(output_lengths, x.shape[1])))

    def stream(self, x: Tensor, cache: Cache) -> Tensor:
        """Take a stream's next frames, and return the output frames that they complete, if any."""
        size = self.conv.kernel_size[0]
        stride = self.conv.stride[0]
        x = cache.windows(self, x, size, stride, *self.time_padding)
        complete_frames = at_least(x.shape[1] - size + stride, 0) // stride
        x = pad_time(x, size)  # the convolution needs one whole window, even if none is complete
        x = self._convolve(F.pad(x, self.bin_padding))
        return clipped_relu(self.norm(x))[:, :complete_frames]

    def _convolve(self, x: Tensor) -> Tensor:
        """Apply the convolution, which wants the channels second, to channels-last `x`."""
        image: Tensor = self.conv(x.permute(0, 3, 1, 2))
        return image.permute(0, 2, 3, 1).contiguous()


class Model(CtcModel):
    """The DeepSpeech2 network. Only its first convolution has a stride in time."""

    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        channels = config.conv_channels
        self.convs = nn.ModuleList([ConvLayer(1, channels, config.first_kernel, config.stride)])
        for _ in range(config.conv_layers - 1):
            self.convs.append(ConvLayer(channels, channels, config.later_kernel, 1))
        bins = (feature_dim - 1) // _FREQUENCY_STRIDE**config.conv_layers + 1
        directions = 2 if config.bidirectional else 1
        width = channels * bins
        self.recurrent = nn.ModuleList()
        for _ in range(config.recurrent_layers):
            layer = build_recurrent_layer(config.cell, width, config.width, config.bidirectional)
            self.recurrent.append(layer)
            width = config.width * directions
        self.dropout = Dropout(config.dropout)
        self.ctc = Output(width, vocab_sizes["text"])

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths - 1) // self.config.stride + 1

    def frame_centres(self) -> slice:
        return slice(0, None, self.config.stride)

    def encodes_in_graphs(self) -> bool:
        """The other cells are cuDNN's, which launches a whole layer at once."""
        return self.config.cell in ("rnn", "gru")

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Encode `features` (batch, time, bins). There is no attention, so `chunk` is unused."""
        lengths = self.output_lengths(lengths)
        x = features.unsqueeze(3)  # one input channel
        for conv in self.convs:
            x = conv(x, lengths)
        x = x.flatten(2)
        for layer in self.recurrent:
            x = layer(self.dropout(x), lengths)
        return Encoded(self.dropout(x), lengths)

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        """Return the frames (1, time, width) that a stream's next features complete, if any."""
        x = features.unsqueeze(3)
        for conv in self.convs:
            x = cast(ConvLayer, conv).stream(x, cache)
        ready = cache.enough(x, 1)
        if ready is None:
            return x.new_zeros(1, 0, self.config.width)
        x = ready.flatten(2)
        lengths = full_length(ready, x.device)
        for layer in self.recurrent:
            x = layer(x, lengths, cache)
        return x
