"""The section `models.conformer_ctc` of the params."""

from typing import Literal

from asrlab.core.config import option
from asrlab.core.errors import AsrlabError
from asrlab.models.config import ModelConfig
from asrlab.nn.encoders.config import EncoderSection, default_encoder
from asrlab.search.capabilities import Capability


class Config(ModelConfig):
    encoder: EncoderSection = default_encoder()
    ctc_units: Literal["text", "phone"] = option("text", "text, or phone with a translator to text")
    head_blocks: int = option(0, "blocks of the CTC head; they see the whole clip", ge=0)
    translator_blocks: int = option(2, ge=1)
    slots_per_phone: int = option(3, "text tokens that the translator can give per phone", ge=1)
    stream_frames: int | None = option(None, "encode pieces of this many frames alone", ge=1)
    frame_weight: float = option(
        0.0, "of a loss on each frame's phone state; needs align", ge=0, may_change_on_resume=True
    )
    frame_classes: int = option(160, "its outputs: at least 3 for each phone, and 1", ge=4)

    def state_classes(self) -> int:
        return self.frame_classes if self.frame_weight else 0

    def heads(self) -> tuple[str, ...]:
        return ("text",) if self.ctc_units == "text" else ("text", "phone")

    def capabilities(self) -> tuple[Capability, ...]:
        return (Capability.CTC,) if self.ctc_units == "text" else (Capability.TRANSLATOR,)

    def stream_chunk(self) -> int:
        if not self.stream_frames:
            raise AsrlabError("it attends to the whole clip; train it with stream_frames")
        return self.stream_frames

    def reads_frame_by_frame(self) -> bool:
        return not self.head_blocks

    def heads_see_whole_clip(self) -> bool:
        return self.head_blocks > 0 or self.ctc_units == "phone"
