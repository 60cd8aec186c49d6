"""Settings of layers. This module imports no torch, so params are checked without it."""

from typing import Literal, Self

from pydantic import model_validator

from asrlab.core.config import Settings, option
from asrlab.core.limits import MAX_FACTOR, MAX_INNER_WIDTH, MAX_KERNEL, MAX_WIDTH

Cell = Literal["gru", "lstm", "rnn", "standard_gru"]  # the kinds of recurrent layer


class BlockConfig(Settings):
    """The shape of a Conformer block."""

    width: int = option(96, "channels of each encoder frame", ge=2, le=MAX_WIDTH)
    heads: int = option(4, "attention heads; they must divide width", ge=1)
    feed_forward: int = option(
        256, "inner width of the feed-forward modules", ge=1, le=MAX_INNER_WIDTH
    )
    macaron: bool = option(False, "a feed-forward module at both ends of a block, not just one")
    kernel: int = option(
        15, "frames that a block's convolution spans; 0: a Transformer", ge=0, le=MAX_KERNEL
    )
    conv_first: bool = option(True, "a block's convolution comes before its attention")
    conv_norm: Literal["batch", "layer"] = option(
        "batch", "normalisation after the convolution: batch, layer"
    )
    conv_expansion: int = option(
        1, "factor by which the convolution's output is widened", ge=1, le=MAX_FACTOR
    )
    causal: bool = option(False, "convolutions see no later frame, as streaming needs")
    positions: Literal["none", "absolute", "relative"] = option(
        "none", "positional encoding: none, absolute, relative"
    )
    dropout: float = option(
        0.1, "dropout probability in the encoder and heads", ge=0, lt=1, may_change_on_resume=True
    )

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self
