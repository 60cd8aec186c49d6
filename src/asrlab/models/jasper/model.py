"""Jasper, and with separable convolutions QuartzNet: stacked 1-D convolutions under CTC."""

from collections.abc import Mapping

from torch import Tensor, nn

from asrlab.models.base import CtcModel
from asrlab.models.jasper.config import Config, Layer
from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Dropout, MaskedBatchNorm, Output, TimeConv
from asrlab.nn.masks import valid_mask


class Unit(nn.Module):
    """A bias-free convolution and batch norm. Its input and output are zero where padded."""

    def __init__(self, inputs: int, layer: Layer, separable: bool = False, stride: int = 1) -> None:
        super().__init__()
        split = separable and layer.kernel > 1
        self.conv = TimeConv(
            inputs,
            inputs if split else layer.channels,
            layer.kernel,
            stride=stride,
            dilation=layer.dilation,
            groups=inputs if split else 1,
            bias=False,
        )
        self.pointwise = TimeConv(inputs, layer.channels, 1, bias=False) if split else nn.Identity()
        self.norm = MaskedBatchNorm(layer.channels, eps=1e-3)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        result: Tensor = self.norm(self.pointwise(self.conv(x)), valid)
        return result


class Block(nn.Module):
    """`count` units; projections of `sources` are added before the last ReLU."""

    def __init__(
        self, inputs: int, layer: Layer, count: int, sources: list[int], separable: bool
    ) -> None:
        super().__init__()
        widths = [inputs] + [layer.channels] * (count - 1)
        self.units = nn.ModuleList(Unit(width, layer, separable) for width in widths)
        projection = Layer(kernel=1, channels=layer.channels)
        self.residuals = nn.ModuleList(Unit(width, projection) for width in sources)
        self.dropout = Dropout(layer.dropout)

    def forward(self, earlier: list[Tensor], valid: Tensor) -> Tensor:
        """`earlier` are the outputs so far, the block's own input last."""
        x = earlier[-1]
        for number, unit in enumerate(self.units, 1):
            x = unit(x, valid)
            if number == len(self.units):
                for back, residual in enumerate(reversed(self.residuals), 1):
                    x = x + residual(earlier[-back], valid)
            x = self.dropout(x.relu())
        return x


class Model(CtcModel):
    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        self.prologue = Unit(feature_dim, config.prologue, stride=config.stride)
        self.dropout = Dropout(config.prologue.dropout)
        widths = [config.prologue.channels]
        self.body = nn.ModuleList()
        for layer in (row for row in config.body for _ in range(config.repeats)):
            sources = {"plain": widths[-1:], "dense": widths, "none": []}[config.residual]
            self.body.append(
                Block(widths[-1], layer, config.convolutions, sources, config.separable)
            )
            widths.append(layer.channels)
        self.epilogue = nn.ModuleList()
        for layer in config.epilogue:
            self.epilogue.append(Block(widths[-1], layer, 1, [], config.separable))
            widths.append(layer.channels)
        self.ctc = Output(widths[-1], vocab_sizes["text"])
        for module in self.modules():
            if isinstance(module, Output) or (isinstance(module, TimeConv) and module.groups == 1):
                nn.init.xavier_uniform_(module.weight)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths - 1) // self.config.stride + 1

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        lengths = self.output_lengths(lengths)
        valid = valid_mask(lengths, (features.shape[1] - 1) // self.config.stride + 1)
        outputs = [self.dropout(self.prologue(features, valid).relu())]
        for block in (*self.body, *self.epilogue):
            outputs = [*outputs, block(outputs, valid)]
            if self.config.residual != "dense":
                del outputs[:-1]
        return Encoded(outputs[-1], lengths)
