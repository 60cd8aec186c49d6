"""The section `models.u2` of the params."""

from typing import Self

from pydantic import model_validator

from asrlab.core.config import option
from asrlab.core.errors import AsrlabError
from asrlab.core.limits import MAX_FRAMES, MAX_LAYERS
from asrlab.models.config import ModelConfig
from asrlab.nn.encoders.config import EncoderSection, default_encoder
from asrlab.search.capabilities import Capability

_STREAM_CHUNK = 16  # encoder frames


class Config(ModelConfig):
    """An encoder under a CTC head and one or two attention decoders."""

    encoder: EncoderSection = default_encoder(causal=True, conv_norm="layer")
    dynamic_chunks: bool = option(
        True, "to stream: train on attention chunks of random sizes; needs encoder.causal"
    )
    left_chunks: int | None = option(
        None, "earlier chunks that attention sees; null: all", ge=0, le=MAX_FRAMES
    )
    decoder_blocks: int = option(
        1, "blocks of the left-to-right attention decoder", ge=1, le=MAX_LAYERS
    )
    reverse_blocks: int = option(
        1, "blocks of U2++'s right-to-left decoder; 0: none", ge=0, le=MAX_LAYERS
    )
    ctc_weight: float = option(
        0.5,
        "share of CTC in the loss; the decoders have the rest; 0: no CTC head",
        ge=0,
        lt=1,
        may_change_on_resume=True,
    )
    reverse_weight: float = option(
        0.3,
        "share of the right-to-left decoder in the decoders' loss and scores",
        ge=0,
        lt=1,
        may_change_on_resume=True,
    )
    label_smoothing: float = option(
        0.1,
        "probability that the decoders' targets spread over other tokens",
        ge=0,
        lt=1,
        may_change_on_resume=True,
    )

    @model_validator(mode="after")
    def _require_consistent_parts(self) -> Self:
        if self.dynamic_chunks and not self.encoder.is_causal():
            raise ValueError("dynamic_chunks needs encoder.causal, or chunks would see ahead")
        if self.reverse_blocks and not self.reverse_weight:
            raise ValueError("reverse_weight is 0, so set reverse_blocks to 0 too")
        return self

    def capabilities(self) -> tuple[Capability, ...]:
        if self.ctc_weight:
            return (Capability.CTC, Capability.ATTENTION)
        return (Capability.ATTENTION,)

    def stream_chunk(self) -> int:
        if not self.dynamic_chunks:
            raise AsrlabError("it was trained on whole clips; train it with dynamic_chunks: true")
        if not self.ctc_weight:
            raise AsrlabError("it has no CTC head to follow the audio; train it with a ctc_weight")
        self.encoder.require_streaming()
        return _STREAM_CHUNK
