"""Attention rescoring: the CTC n-best list, ranked again by the attention decoders."""

from asrlab.core.config import option
from asrlab.search.capabilities import Capability
from asrlab.search.config import BeamConfig

REQUIRES = ((Capability.ATTENTION,), (Capability.CTC,))


class Config(BeamConfig):
    attention_weight: float = option(0.5, "share of the decoders; CTC has the rest", ge=0, le=1)
