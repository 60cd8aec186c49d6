"""Jasper, and with separable convolutions QuartzNet: stacked 1-D convolutions under CTC.

Activations are (batch, time, channels), and zero past each clip's length. `valid` is the mask
(batch, time) of the frames that are not padding.
"""

from collections.abc import Mapping

from torch import Tensor, nn

from asrlab.models.base import CtcModel
from asrlab.models.jasper.config import Config, Layer
from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Dropout, MaskedBatchNorm, Output, TimeConv
from asrlab.nn.masks import valid_mask

_BATCH_NORM_EPSILON = 1e-3


class ConvNorm(nn.Module):
    """A convolution without bias, then batch norm. A separable one is depthwise, then pointwise."""

    def __init__(self, inputs: int, layer: Layer, separable: bool = False, stride: int = 1) -> None:
        super().__init__()
        is_depthwise = separable and layer.kernel > 1
        self.conv = TimeConv(
            inputs,
            inputs if is_depthwise else layer.channels,
            layer.kernel,
            stride=stride,
            dilation=layer.dilation,
            groups=inputs if is_depthwise else 1,
            bias=False,
        )
        self.pointwise: nn.Module = nn.Identity()
        if is_depthwise:
            self.pointwise = TimeConv(inputs, layer.channels, 1, bias=False)
        self.norm = MaskedBatchNorm(layer.channels, eps=_BATCH_NORM_EPSILON)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        """Transform `x`. `valid` is the mask of the output's frames, after any stride."""
        result: Tensor = self.norm(self.pointwise(self.conv(x)), valid)
        return result


class Block(nn.Module):
    """`count` convolutions, each with batch norm, ReLU and dropout, and residual connections.

    `residual_widths` are the channels of the latest outputs so far, oldest first. A 1x1 convolution
    of each of those outputs is added before the block's last ReLU.
    """

    def __init__(
        self, inputs: int, layer: Layer, count: int, residual_widths: list[int], separable: bool
    ) -> None:
        super().__init__()
        widths = [inputs] + [layer.channels] * (count - 1)
        self.units = nn.ModuleList(ConvNorm(width, layer, separable) for width in widths)
        projection = Layer(kernel=1, channels=layer.channels)
        self.residuals = nn.ModuleList(ConvNorm(width, projection) for width in residual_widths)
        self.dropout = Dropout(layer.dropout)

    def forward(self, earlier: list[Tensor], valid: Tensor) -> Tensor:
        """Return the block's output. `earlier` are the outputs so far; the last is its input."""
        *first_units, last_unit = self.units
        x = earlier[-1]
        for unit in first_units:
            x = self.dropout(unit(x, valid).relu())
        x = last_unit(x, valid)
        for residual, source in zip(reversed(self.residuals), reversed(earlier), strict=False):
            x = x + residual(source, valid)
        result: Tensor = self.dropout(x.relu())
        return result


class Model(CtcModel):
    """The Jasper network. Only its prologue has a stride."""

    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        self.prologue = ConvNorm(feature_dim, config.prologue, stride=config.stride)
        self.dropout = Dropout(config.prologue.dropout)
        widths = [config.prologue.channels]  # of every output so far
        self.body = nn.ModuleList()
        for layer in config.body:
            for _ in range(config.repeats):
                residuals = {"plain": widths[-1:], "dense": widths, "none": []}[config.residual]
                block = Block(widths[-1], layer, config.convolutions, residuals, config.separable)
                self.body.append(block)
                widths.append(layer.channels)
        self.epilogue = nn.ModuleList()
        for layer in config.epilogue:
            self.epilogue.append(Block(widths[-1], layer, 1, [], config.separable))
            widths.append(layer.channels)
        self.ctc = Output(widths[-1], vocab_sizes["text"])
        self._initialize_weights()

    def _initialize_weights(self) -> None:
        """Give Xavier weights to the CTC layer and to every convolution that is not depthwise."""
        for module in self.modules():
            if isinstance(module, Output) or (isinstance(module, TimeConv) and module.groups == 1):
                nn.init.xavier_uniform_(module.weight)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths - 1) // self.config.stride + 1

    def frame_centres(self) -> slice:
        return slice(0, None, self.config.stride)

    def encodes_in_graphs(self) -> bool:
        return True

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Encode `features` (batch, time, bins). There is no attention, so `chunk` is unused."""
        lengths = self.output_lengths(lengths)
        padded_length = (features.shape[1] - 1) // self.config.stride + 1
        valid = valid_mask(lengths, padded_length)
        outputs = [self.dropout(self.prologue(features, valid).relu())]
        for block in (*self.body, *self.epilogue):
            # A new list, since a block that is recomputed in the backward pass reads its own again.
            outputs = [*outputs, block(outputs, valid)]
            if self.config.residual != "dense":
                outputs = outputs[-1:]
        return Encoded(outputs[-1], lengths)
