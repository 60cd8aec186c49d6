"""The section `models.chunk_conformer` of the params."""

from typing import Self

from pydantic import model_validator

from asrlab.core.config import option
from asrlab.models.config import ModelConfig
from asrlab.nn.encoders.config import EncoderSection, default_encoder


class Config(ModelConfig):
    encoder: EncoderSection = default_encoder(causal=True, conv_norm="layer", blocks=3, dropout=0.0)
    window: int = option(36, "earlier frames that attention sees", ge=0)
    delay: int = option(4, "frames that the picker waits before it names a phone", ge=0)
    picker_blocks: int = option(1, ge=0)
    helper_blocks: int = option(1, ge=0)
    decoder_blocks: int = option(1, ge=1)
    look_ahead: int = option(8, "picked frames, in each decoder block", ge=0)
    tokens_per_pick: int = option(3, "1 suits Mandarin; English has more letters than phones", ge=1)
    text_file: str | None = option(
        None, "sentences without audio; null: the transcripts", tracked="file"
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.encoder.is_causal():
            raise ValueError("this family streams, so encoder.causal must be true")
        return self

    def heads(self) -> tuple[str, ...]:
        return ("text", "phone")

    def stream_chunk(self) -> int:
        self.encoder.require_streaming()
        return 4

    def reads_frame_by_frame(self) -> bool:
        return False

    def text_only_file(self) -> str | None:
        return self.text_file
