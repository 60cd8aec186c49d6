"""The greedy search that fits the model."""

from typing import ClassVar

from asrlab.core.config import Settings, option
from asrlab.models.base import Attention, Ctc, Network, Transducer, Translator
from asrlab.models.search import MAX_SYMBOLS, Hypothesis, greedy
from asrlab.nn.encoder import Encoded


class Config(Settings):
    max_symbols: int = option(MAX_SYMBOLS, "transducer: most tokens per frame", ge=1)


class Decoder:
    requires: ClassVar[tuple[type, ...]] = (Ctc, Transducer, Translator, Attention)

    def __init__(self, config: Config, model: Network, *_: object) -> None:
        self.config = config
        self.model = model

    def __call__(self, encoded: Encoded, lists: bool = False) -> list[list[Hypothesis]]:
        return [[best] for best in greedy(self.model, encoded, self.config.max_symbols)]
