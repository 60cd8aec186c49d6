"""The beam search that fits the model."""

from asrlab.core.config import option
from asrlab.search.capabilities import Capability
from asrlab.search.config import BeamConfig

REQUIRES = (tuple(Capability),)


class Config(BeamConfig):
    text_margin: float | None = option(10.0, "CTC, transducer: drop texts this far behind", gt=0)
    max_symbols: int = option(10, "transducer: most tokens per frame", ge=1)
