"""What the beam searches have in common."""

from collections.abc import Collection
from typing import cast

from asrlab.lm.model import LanguageModel
from asrlab.models.base import Ctc, Network
from asrlab.models.greedy import Hypothesis
from asrlab.nn.encoded import Encoded
from asrlab.search._fusion import build_fusion
from asrlab.search._prefix import prefix_beam
from asrlab.search.config import BeamConfig
from asrlab.text.vocab import Vocabulary


class BeamDecoder:
    def __init__(
        self,
        config: BeamConfig,
        model: Network,
        vocab: Vocabulary,
        lm: LanguageModel | None = None,
        hotwords: Collection[str] = (),
    ) -> None:
        self.config = config
        self.model = model
        self.fusion = build_fusion(config, vocab, lm, hotwords)

    def __call__(self, encoded: Encoded, lists: bool = False) -> list[list[Hypothesis]]:
        return [self.search(encoded.clip(i), lists) for i in range(len(encoded.lengths))]

    def search(self, clip: Encoded, lists: bool) -> list[Hypothesis]:
        raise NotImplementedError

    def search_ctc(self, clip: Encoded, text_margin: float | None = None) -> list[Hypothesis]:
        log_probs = cast(Ctc, self.model).ctc_log_probs(clip, "text")
        real = log_probs[0, : clip.of("text").lengths[0]]
        return prefix_beam(real, self.config, self.fusion, text_margin)
