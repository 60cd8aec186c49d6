"""Beam search on the left-to-right attention decoder alone."""

from typing import ClassVar, cast

from asrlab.models.base import Attention
from asrlab.models.greedy import Hypothesis
from asrlab.nn.encoded import Encoded
from asrlab.search._beam import BeamDecoder
from asrlab.search._labels import attention_beam
from asrlab.search.capabilities import Capability


class Decoder(BeamDecoder):
    requires: ClassVar[tuple[Capability, ...]] = (Capability.ATTENTION,)

    def search(self, clip: Encoded, lists: bool) -> list[Hypothesis]:
        return attention_beam(cast(Attention, self.model), clip, self.config, self.fusion)
