"""The section `models.deepspeech2` of the params."""

from typing import Annotated

from pydantic import Field, PositiveInt

from asrlab.core.config import option
from asrlab.core.errors import AsrlabError
from asrlab.models.config import ModelConfig
from asrlab.nn.config import Cell

Pair = Annotated[list[PositiveInt], Field(min_length=2, max_length=2)]


class Config(ModelConfig):
    conv_layers: int = option(2, ge=1)
    conv_channels: int = option(16, ge=1)
    first_kernel: Pair = option([5, 7], "frequency, time")
    later_kernel: Pair = option([5, 3])
    stride: int = option(4, "in time, of the first convolution; each one halves frequency", ge=1)
    cell: Cell = option("gru", "gru, lstm, rnn (clipped ReLU)")
    recurrent_layers: int = option(2, ge=1)
    width: int = option(128, "per direction", ge=1)
    bidirectional: bool = option(True, "false is the streaming form")
    dropout: float = option(0.1, ge=0, lt=1, may_change_on_resume=True)

    def stream_chunk(self) -> int:
        if self.bidirectional:
            raise AsrlabError(
                "it also reads the clip backwards; train it with bidirectional: false"
            )
        return 4
