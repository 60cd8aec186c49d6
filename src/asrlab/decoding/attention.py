"""Beam search on the left-to-right attention decoder alone."""

from typing import ClassVar, cast

from asrlab.decoding._beam import BeamDecoder
from asrlab.decoding._labels import attention_beam
from asrlab.decoding.config import BeamConfig
from asrlab.models.base import Attention
from asrlab.models.search import Hypothesis
from asrlab.nn.encoder import Encoded


class Config(BeamConfig):
    pass


class Decoder(BeamDecoder):
    requires: ClassVar[tuple[type, ...]] = (Attention,)

    def search(self, clip: Encoded, lists: bool) -> list[Hypothesis]:
        return attention_beam(cast(Attention, self.model), clip, self.config, self.fusion)
