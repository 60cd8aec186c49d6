"""The section `models.jasper` of the params."""

from typing import Literal

from asrlab.core.config import Settings, option
from asrlab.models.config import ModelConfig


class Layer(Settings):
    kernel: int = option(11, ge=1)
    channels: int = option(160, ge=1)
    dilation: int = option(1, ge=1)
    dropout: float = option(0.05, ge=0, lt=1, may_change_on_resume=True)


class Config(ModelConfig):
    stride: int = option(4, "of the prologue", ge=1)
    prologue: Layer = Layer()
    body: list[Layer] = option(
        [Layer(kernel=kernel) for kernel in (9, 11, 13, 15, 17)],
        "B is the number of these rows times `repeats`",
        min_length=1,
    )
    repeats: int = option(1, "blocks per row", ge=1)
    convolutions: int = option(2, "per block: the R of BxR", ge=1)
    epilogue: list[Layer] = option([Layer(kernel=1, channels=256)])
    residual: Literal["plain", "dense", "none"] = option("plain", "plain, dense, none")
    separable: bool = option(True, "depthwise then pointwise, as in QuartzNet; not the prologue")
