"""The section `models.u2` of the params."""

from typing import Self

from pydantic import model_validator

from asrlab.core.config import option
from asrlab.core.errors import AsrlabError
from asrlab.models.config import ModelConfig
from asrlab.nn.encoders.config import EncoderSection, default_encoder
from asrlab.search.capabilities import Capability


class Config(ModelConfig):
    encoder: EncoderSection = default_encoder(causal=True, conv_norm="layer")
    dynamic_chunks: bool = option(True, "train on random chunk sizes; needs a causal encoder")
    left_chunks: int | None = option(None, "earlier chunks that attention sees; null: all", ge=0)
    decoder_blocks: int = option(1, ge=1)
    reverse_blocks: int = option(1, "the right-to-left decoder of U2++; 0: none", ge=0)
    ctc_weight: float = option(
        0.5, "the rest goes to the decoders", ge=0, lt=1, may_change_on_resume=True
    )
    reverse_weight: float = option(
        0.3, "the right-to-left share of that rest", ge=0, lt=1, may_change_on_resume=True
    )
    label_smoothing: float = option(0.1, ge=0, lt=1, may_change_on_resume=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.dynamic_chunks and not self.encoder.is_causal():
            raise ValueError("dynamic_chunks needs encoder.causal, or chunks would see ahead")
        if self.reverse_blocks and not self.reverse_weight:
            raise ValueError("reverse_weight is 0, so set reverse_blocks to 0 too")
        return self

    def capabilities(self) -> tuple[Capability, ...]:
        return (
            (Capability.CTC, Capability.ATTENTION) if self.ctc_weight else (Capability.ATTENTION,)
        )

    def stream_chunk(self) -> int:
        if not self.dynamic_chunks:
            raise AsrlabError("it was trained on whole clips; train it with dynamic_chunks: true")
        if not self.ctc_weight:
            raise AsrlabError("it has no CTC head to follow the audio; train it with a ctc_weight")
        self.encoder.require_streaming()
        return 16
