"""The section `models.jasper` of the params."""

from typing import Literal

from asrlab.core.config import Settings, option
from asrlab.core.limits import MAX_FACTOR, MAX_KERNEL, MAX_LAYERS, MAX_WIDTH
from asrlab.models.config import ModelConfig


class Layer(Settings):
    """The shape of the convolutions of one block."""

    kernel: int = option(11, "frames that the convolution spans", ge=1, le=MAX_KERNEL)
    channels: int = option(160, "output channels of the convolution", ge=1, le=MAX_WIDTH)
    dilation: int = option(1, "spacing of the kernel's taps, in frames", ge=1, le=MAX_KERNEL)
    dropout: float = option(
        0.05, "dropout probability after the ReLU", ge=0, lt=1, may_change_on_resume=True
    )


class Config(ModelConfig):
    """Jasper BxR: a prologue, B blocks of R convolutions each, and an epilogue."""

    stride: int = option(4, "time stride of the prologue", ge=1, le=MAX_FACTOR)
    prologue: Layer = option(Layer(), "the first convolution")
    body: list[Layer] = option(
        [Layer(kernel=kernel) for kernel in (9, 11, 13, 15, 17)],
        "the blocks; the B of BxR is these rows times `repeats`",
        min_length=1,
    )
    repeats: int = option(1, "blocks for each row of `body`", ge=1, le=MAX_LAYERS)
    convolutions: int = option(2, "convolutions in each block: the R of BxR", ge=1, le=MAX_LAYERS)
    epilogue: list[Layer] = option(
        [Layer(kernel=1, channels=256)], "single convolutions between the body and the CTC layer"
    )
    residual: Literal["plain", "dense", "none"] = option(
        "plain", "a block adds: plain (its input), dense (all earlier outputs), none"
    )
    separable: bool = option(True, "QuartzNet's separable convolutions, except in the prologue")
