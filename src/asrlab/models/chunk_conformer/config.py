"""The section `models.chunk_conformer` of the params."""

from typing import Self

from pydantic import model_validator

from asrlab.core.config import option
from asrlab.core.limits import MAX_FACTOR, MAX_FRAMES, MAX_KERNEL, MAX_LAYERS
from asrlab.models.config import ModelConfig
from asrlab.models.heads import Head, PhoneHead
from asrlab.nn.encoders.config import EncoderSection, default_encoder

_STREAM_CHUNK = 4  # encoder frames


class Config(ModelConfig):
    """A causal encoder, a phone picker, and a text decoder that reads the picked frames."""

    encoder: EncoderSection = default_encoder(causal=True, conv_norm="layer", blocks=3, dropout=0.0)
    window: int = option(
        36, "earlier frames that attention sees, in every block", ge=0, le=MAX_FRAMES
    )
    delay: int = option(
        4, "encoder frames that the picker waits before it names a phone", ge=0, le=MAX_KERNEL
    )
    picker_blocks: int = option(
        1, "blocks of the picker, which keeps frames with a phone", ge=0, le=MAX_LAYERS
    )
    helper_blocks: int = option(
        1, "blocks of the context helper, over the picked frames", ge=0, le=MAX_LAYERS
    )
    decoder_blocks: int = option(1, "blocks of the text decoder", ge=1, le=MAX_LAYERS)
    look_ahead: int = option(
        8, "later picked frames that each decoder block sees", ge=0, le=MAX_KERNEL
    )
    tokens_per_pick: int = option(
        3,
        "text frames for each picked frame; 1 suits Mandarin, 3 English letters",
        ge=1,
        le=MAX_FACTOR,
    )
    text_file: str | None = option(
        None, "sentences without audio, to train the decoder; null: the transcripts", tracked="file"
    )

    @model_validator(mode="after")
    def _require_causal_encoder(self) -> Self:
        if not self.encoder.is_causal():
            raise ValueError("this family streams, so encoder.causal must be true")
        return self

    def head_specs(self) -> tuple[Head, ...]:
        return (Head(), PhoneHead())

    def stream_chunk(self) -> int:
        self.encoder.require_streaming()
        return _STREAM_CHUNK

    def reads_frame_by_frame(self) -> bool:
        return False
