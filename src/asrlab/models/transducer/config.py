"""The section `models.transducer` of the params."""

from typing import Literal, Self

from pydantic import model_validator

from asrlab.core.config import option
from asrlab.core.errors import AsrlabError
from asrlab.core.limits import MAX_FRAMES, MAX_KERNEL, MAX_WIDTH
from asrlab.models.config import ModelConfig
from asrlab.nn.encoders.config import EncoderSection, default_encoder
from asrlab.search.capabilities import Capability


class Config(ModelConfig):
    """An encoder, a predictor and a joiner, and the losses that train them."""

    encoder: EncoderSection = default_encoder()
    chunk: int | None = option(
        None,
        "to stream: encoder frames per attention chunk; null: the whole clip",
        ge=1,
        le=MAX_FRAMES,
    )
    left_chunks: int | None = option(
        None, "earlier chunks that attention sees; null: all", ge=0, le=MAX_FRAMES
    )
    predictor: Literal["lstm", "stateless"] = option(
        "stateless", "the prediction network: lstm or stateless"
    )
    context: int = option(3, "tokens that the stateless predictor sees", ge=1, le=MAX_KERNEL)
    embedding: int = option(32, "size of the predictor's token embeddings", ge=1, le=MAX_WIDTH)
    predictor_width: int = option(96, "channels of the predictor's output", ge=1, le=MAX_WIDTH)
    joint_width: int = option(96, "hidden size of the joiner", ge=1, le=MAX_WIDTH)
    band: int | None = option(
        5,
        "text positions per frame in the pruned RNN-T loss; null: the exact loss",
        ge=2,
        le=MAX_KERNEL,
    )
    simple_weight: float = option(
        0.3,
        "share in the pruned loss of the simple joiner, which places the band",
        gt=0,
        lt=1,
        may_change_on_resume=True,
    )
    ctc_weight: float = option(
        0.5, "share of the auxiliary CTC loss; 0: none", ge=0, lt=1, may_change_on_resume=True
    )

    @model_validator(mode="after")
    def _require_causal_chunks(self) -> Self:
        if self.chunk and not self.encoder.is_causal():
            raise ValueError("chunk needs encoder.causal, or chunks would see ahead")
        return self

    def capabilities(self) -> tuple[Capability, ...]:
        if self.ctc_weight:
            return (Capability.TRANSDUCER, Capability.CTC)
        return (Capability.TRANSDUCER,)

    def stream_chunk(self) -> int:
        if not self.chunk:
            raise AsrlabError(
                "it attends to the whole clip; train it with a chunk and encoder.causal"
            )
        self.encoder.require_streaming()
        return self.chunk

    def predictor_context(self) -> int | None:
        if self.predictor == "stateless":
            return self.context
        return None

    def offline_chunk(self) -> int | None:
        return self.chunk
