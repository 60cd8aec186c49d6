"""The section `models.deepspeech2` of the params."""

from typing import Annotated

from pydantic import Field

from asrlab.core.config import option
from asrlab.core.errors import AsrlabError
from asrlab.core.limits import MAX_FACTOR, MAX_KERNEL, MAX_LAYERS, MAX_WIDTH
from asrlab.models.config import ModelConfig
from asrlab.nn.config import Cell

KernelSize = Annotated[
    list[Annotated[int, Field(ge=1, le=MAX_KERNEL)]], Field(min_length=2, max_length=2)
]

_STREAM_CHUNK = 4  # encoder frames


class Config(ModelConfig):
    """The sizes of DeepSpeech2's convolutions and recurrent layers."""

    conv_layers: int = option(
        2, "2-D convolutions; each halves the frequency bins", ge=1, le=MAX_LAYERS
    )
    conv_channels: int = option(16, "output channels of each convolution", ge=1, le=MAX_WIDTH)
    first_kernel: KernelSize = option([5, 7], "kernel of the first convolution: [bins, frames]")
    later_kernel: KernelSize = option([5, 3], "kernel of the other convolutions: [bins, frames]")
    stride: int = option(4, "time stride of the first convolution", ge=1, le=MAX_FACTOR)
    cell: Cell = option(
        "gru", "the cell: gru or rnn (clipped ReLU); lstm or standard_gru (on cuDNN)"
    )
    recurrent_layers: int = option(
        2, "recurrent layers after the convolutions", ge=1, le=MAX_LAYERS
    )
    width: int = option(128, "hidden size of a recurrent layer, per direction", ge=1, le=MAX_WIDTH)
    bidirectional: bool = option(True, "recurrent layers also run backwards; false can stream")
    dropout: float = option(
        0.1,
        "dropout probability around each recurrent layer",
        ge=0,
        lt=1,
        may_change_on_resume=True,
    )

    def stream_chunk(self) -> int:
        if self.bidirectional:
            raise AsrlabError(
                "it also reads the clip backwards; train it with bidirectional: false"
            )
        return _STREAM_CHUNK
