"""The greedy search that fits the model."""

from asrlab.core.config import Settings, option
from asrlab.search.capabilities import Capability

REQUIRES = (tuple(Capability),)


class Config(Settings):
    max_symbols: int = option(10, "transducer: most tokens per frame", ge=1)
