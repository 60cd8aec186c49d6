"""The settings of the Zipformer encoder."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from asrlab.core.config import Settings, option
from asrlab.core.limits import MAX_FACTOR, MAX_KERNEL, MAX_LAYERS, MAX_WIDTH
from asrlab.nn.encoders.config import EncoderConfig

_CHANNEL_STEP = 8  # a stack's sizes are multiples of this, which suits a GPU's matrix products


def round_channels(channels: float) -> int:
    """Return the multiple of 8 that is nearest to `channels`, and at least 8."""
    return max(1, round(channels / _CHANNEL_STEP)) * _CHANNEL_STEP


class StackConfig(Settings):
    """One stack: blocks of one shape at one frame rate. Its sizes follow the encoder's `width`."""

    downsampling: Literal[1, 2, 4, 8] = option(1, "frames of 20 ms in each frame of the stack")
    blocks: int = option(1, "Zipformer blocks in the stack", ge=1, le=MAX_LAYERS)
    width_share: float = option(1.0, "its channels, as a share of the encoder's width", gt=0, le=1)
    feed_forward_factor: float = option(
        2.0, "mean inner width of its feed-forward modules, over its channels", gt=0, le=MAX_FACTOR
    )
    heads: int = option(2, "attention heads", ge=1, le=MAX_FACTOR)
    kernel: int = option(15, "frames of the stack that a convolution spans", ge=1, le=MAX_KERNEL)

    def channels(self, encoder_width: int) -> int:
        """Return the stack's width, in an encoder whose frames have `encoder_width` channels."""
        if self.width_share == 1:
            return encoder_width
        return min(round_channels(self.width_share * encoder_width), encoder_width)


class Config(EncoderConfig):
    """The convolutions at the front, and the stacks that follow them."""

    streams: ClassVar[bool] = True

    width: int = option(96, "channels of each encoder frame", ge=2, le=MAX_WIDTH)
    front_channels: list[Annotated[int, Field(ge=1, le=MAX_WIDTH)]] = option(
        [4, 16, 24], "channels of the three convolutions at the front", min_length=3, max_length=3
    )
    stacks: list[StackConfig] = option(
        [
            StackConfig(downsampling=1, width_share=0.5),
            StackConfig(downsampling=2, width_share=0.8),
            StackConfig(downsampling=4, width_share=1.0, kernel=7),
            StackConfig(downsampling=2, width_share=0.8),
        ],
        "the stacks of blocks, each at 50 frames a second over its downsampling",
        min_length=1,
        max_length=MAX_LAYERS,
    )
    middle_stack: int | None = option(
        2, "intermediate CTC reads this stack's output; null: no such loss", ge=1
    )
    skip_steps: int | None = option(
        None,
        "steps over which the random skipping of modules fades; null: no skipping",
        ge=1,
        may_change_on_resume=True,
    )

    @model_validator(mode="after")
    def _check_stacks(self) -> Self:
        if all(stack.width_share < 1 for stack in self.stacks):
            raise ValueError("one of the stacks must have a width_share of 1, to fill a frame")
        if self.middle_stack and self.middle_stack >= len(self.stacks):
            raise ValueError(
                f"middle_stack must be below the number of stacks ({len(self.stacks)}), or null"
            )
        return self
