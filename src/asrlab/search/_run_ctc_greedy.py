"""The best path of the text CTC head, also where that head is only an auxiliary one."""

from typing import ClassVar

from asrlab.models.base import Ctc
from asrlab.models.greedy import Hypothesis, ctc_greedy
from asrlab.nn.encoded import Encoded
from asrlab.search.capabilities import Capability
from asrlab.search.ctc_greedy import Config


class Decoder:
    requires: ClassVar[tuple[Capability, ...]] = (Capability.CTC,)

    def __init__(self, config: Config, model: Ctc, *_: object) -> None:
        self.model = model

    def __call__(self, encoded: Encoded, lists: bool = False) -> list[list[Hypothesis]]:
        return [[best] for best in ctc_greedy(self.model, encoded, "text")]
