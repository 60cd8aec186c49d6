"""Settings of layers. This module imports no torch, so params are checked without it."""

from typing import Literal, Self

from pydantic import model_validator

from asrlab.core.config import Settings, option


class BlockConfig(Settings):
    width: int = option(96, ge=2)
    heads: int = option(4, ge=1)
    feed_forward: int = option(256, "inner width", ge=1)
    macaron: bool = option(False, "two half-step feed-forwards around the block, not one after")
    kernel: int = option(15, "of the convolution; 0 makes it a Transformer", ge=0)
    conv_first: bool = option(True, "convolution before attention")
    conv_norm: Literal["batch", "layer"] = option("batch", "batch, layer")
    conv_expansion: int = option(1, "above 1: a pointwise layer this much wider follows it", ge=1)
    causal: bool = option(False, "the convolution sees no later frame")
    positions: Literal["none", "absolute", "relative"] = option("none", "none, absolute, relative")
    dropout: float = option(0.1, ge=0, lt=1, may_change_on_resume=True)

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self


Cell = Literal["gru", "lstm", "rnn"]
