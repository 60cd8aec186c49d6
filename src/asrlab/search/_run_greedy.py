"""The greedy search that fits the model."""

from typing import ClassVar

from asrlab.models.base import Network
from asrlab.models.greedy import Hypothesis, greedy
from asrlab.nn.encoded import Encoded
from asrlab.search.capabilities import Capability
from asrlab.search.greedy import Config


class Decoder:
    requires: ClassVar[tuple[Capability, ...]] = (
        Capability.CTC,
        Capability.TRANSDUCER,
        Capability.TRANSLATOR,
        Capability.ATTENTION,
    )

    def __init__(self, config: Config, model: Network, *_: object) -> None:
        self.config = config
        self.model = model

    def __call__(self, encoded: Encoded, lists: bool = False) -> list[list[Hypothesis]]:
        return [[best] for best in greedy(self.model, encoded, self.config.max_symbols)]
