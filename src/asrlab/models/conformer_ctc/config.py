"""The section `models.conformer_ctc` of the params."""

from typing import Literal

from asrlab.core.config import option
from asrlab.core.errors import AsrlabError
from asrlab.core.limits import MAX_FACTOR, MAX_FRAMES, MAX_INNER_WIDTH, MAX_LAYERS
from asrlab.models.config import ModelConfig, RunParams
from asrlab.models.heads import Head, PhoneHead
from asrlab.nn.encoders.config import EncoderSection, default_encoder
from asrlab.search.capabilities import Capability


class Config(ModelConfig):
    """An encoder under one CTC head, on text or on phones."""

    encoder: EncoderSection = default_encoder()
    ctc_units: Literal["text", "phone"] = option(
        "text", "what CTC predicts: text, or phone (a translator then gives the text)"
    )
    head_blocks: int = option(
        0, "blocks of the CTC head; they see the whole clip", ge=0, le=MAX_LAYERS
    )
    translator_blocks: int = option(
        2, "blocks of the phone-to-text translator", ge=1, le=MAX_LAYERS
    )
    slots_per_phone: int = option(
        3, "text tokens that the translator can give per phone", ge=1, le=MAX_FACTOR
    )
    stream_frames: int | None = option(
        None,
        "to stream: encode pieces of this many frames alone; null: whole clips",
        ge=1,
        le=MAX_FRAMES,
    )
    frame_weight: float = option(
        0.0,
        "weight of a loss on each frame's phone state; needs align; 0: none",
        ge=0,
        may_change_on_resume=True,
    )
    frame_classes: int = option(
        160,
        "classes of that frame loss: at least 3 per phone, and 1 for silence",
        ge=4,
        le=MAX_INNER_WIDTH,
    )

    def head_specs(self) -> tuple[Head, ...]:
        if self.ctc_units == "phone":
            return (Head(), PhoneHead())
        return (Head(),)

    def check_params(self, family: str, params: RunParams) -> None:
        if self.frame_weight and not params.align:
            raise AsrlabError(f"models.{family}: its frame loss needs align to be true")
        super().check_params(family, params)

    def capabilities(self) -> tuple[Capability, ...]:
        if self.ctc_units == "phone":
            return (Capability.TRANSLATOR,)
        return (Capability.CTC,)

    def stream_chunk(self) -> int:
        if not self.stream_frames:
            raise AsrlabError("it attends to the whole clip; train it with stream_frames")
        return self.stream_frames

    def reads_frame_by_frame(self) -> bool:
        return not self.head_blocks

    def heads_see_whole_clip(self) -> bool:
        return self.head_blocks > 0 or self.ctc_units == "phone"
