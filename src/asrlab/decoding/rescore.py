"""Attention rescoring: the CTC n-best list, ranked again by the attention decoders."""

from dataclasses import replace
from typing import ClassVar, cast

from asrlab.core.config import option
from asrlab.data.dataset import pad_targets
from asrlab.decoding._beam import BeamDecoder
from asrlab.decoding.config import BeamConfig
from asrlab.models.base import Attention, Ctc
from asrlab.models.search import Hypothesis
from asrlab.nn.encoder import Encoded


class Config(BeamConfig):
    attention_weight: float = option(0.5, "share of the decoders; CTC has the rest", ge=0, le=1)


class Decoder(BeamDecoder):
    requires: ClassVar[tuple[type, ...]] = (Attention,)
    also_requires: ClassVar[tuple[type, ...]] = (Ctc,)
    config: Config

    def search(self, clip: Encoded) -> list[Hypothesis]:
        first, share = self.search_ctc(clip), self.config.attention_weight
        texts = pad_targets([{"text": found.tokens} for found in first], self.model.device)["text"]
        attention = cast(Attention, self.model).score(clip.repeat(len(first)), texts).tolist()
        second = []
        for found, score in zip(first, attention, strict=True):
            mixed = {"acoustic": (1 - share) * found.scores["acoustic"], "attention": share * score}
            second.append(replace(found, scores={**found.scores, **mixed}))
        return sorted(second, key=lambda found: -found.score)
