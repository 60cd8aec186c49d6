"""The settings of the Conformer encoder."""

from typing import Self

from pydantic import PositiveInt, model_validator

from asrlab.core.config import option
from asrlab.nn.config import BlockConfig


class EncoderConfig(BlockConfig):
    blocks: int = option(4, ge=1)
    subsampling_channels: list[PositiveInt] = option([16, 32], min_length=2, max_length=2)
    middle_block: int | None = option(2, "a second CTC loss after this block; null: none", ge=1)
    middle_weight: float = option(
        0.3, "its share of the CTC loss", ge=0, lt=1, may_change_on_resume=True
    )

    @model_validator(mode="after")
    def _check_middle(self) -> Self:
        if self.middle_block and self.middle_block >= self.blocks:
            raise ValueError(f"middle_block must be below blocks ({self.blocks}), or null")
        return self
