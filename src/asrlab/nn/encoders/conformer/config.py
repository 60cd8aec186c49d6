"""The settings of the Conformer encoder."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from asrlab.core.config import option
from asrlab.core.limits import MAX_LAYERS, MAX_WIDTH
from asrlab.nn.config import BlockConfig
from asrlab.nn.encoders.config import EncoderConfig


class Config(BlockConfig, EncoderConfig):
    """The shape of a block, how many blocks there are, and the subsampling before them."""

    streams: ClassVar[bool] = True

    blocks: int = option(4, "Conformer blocks in the encoder", ge=1, le=MAX_LAYERS)
    subsampling: Literal[2, 3, 4, 6] = option(4, "feature frames per encoder frame: 2, 3, 4, 6")
    subsampling_channels: list[Annotated[int, Field(ge=1, le=MAX_WIDTH)]] = option(
        [16, 32], "channels of the two subsampling convolutions", min_length=2, max_length=2
    )
    middle_block: int | None = option(
        2, "intermediate CTC reads this block's output; null: no such loss", ge=1
    )

    @model_validator(mode="after")
    def _check_middle(self) -> Self:
        if self.middle_block and self.middle_block >= self.blocks:
            raise ValueError(f"middle_block must be below blocks ({self.blocks}), or null")
        return self

    def is_causal(self) -> bool:
        """Return whether the blocks' convolutions are causal, or absent."""
        return self.causal or not self.kernel

    def block_config(self) -> BlockConfig:
        """Give a head's blocks the shape of the encoder's."""
        return self
