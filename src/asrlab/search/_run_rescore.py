"""Attention rescoring: the CTC n-best list, ranked again by the attention decoders."""

from dataclasses import replace
from itertools import chain
from typing import ClassVar, cast

from asrlab.models.base import Attention
from asrlab.models.batch import pad_targets
from asrlab.models.greedy import Hypothesis
from asrlab.nn.encoded import Encoded
from asrlab.search._beam import BeamDecoder
from asrlab.search.capabilities import Capability
from asrlab.search.rescore import Config

_FRAMES_AT_ONCE = 8000  # over all texts, which bounds the memory


class Decoder(BeamDecoder):
    requires: ClassVar[tuple[Capability, ...]] = (Capability.ATTENTION,)
    also_requires: ClassVar[tuple[Capability, ...]] = (Capability.CTC,)
    config: Config

    def __call__(self, encoded: Encoded, lists: bool = False) -> list[list[Hypothesis]]:
        """The texts of several clips go through the decoders together."""
        beams = [self.search_ctc(encoded.clip(i)) for i in range(len(encoded.lengths))]
        rows = [(clip, found.tokens) for clip, first in enumerate(beams) for found in first]
        size = max(1, _FRAMES_AT_ONCE // encoded.frames.shape[1])
        scores = chain.from_iterable(
            self._attention(encoded, rows[first : first + size])
            for first in range(0, len(rows), size)
        )
        mixed = [[self._mix(found, next(scores)) for found in first] for first in beams]
        return [sorted(second, key=lambda found: -found.score) for second in mixed]

    def _attention(self, encoded: Encoded, rows: list[tuple[int, list[int]]]) -> list[float]:
        clips = [clip for clip, _ in rows]
        lengths = encoded.lengths[clips]
        texts = pad_targets([{"text": tokens} for _, tokens in rows], self.model.device)["text"]
        heard = Encoded(encoded.frames[clips, : int(lengths.max())], lengths)
        return cast(Attention, self.model).score(heard, texts).tolist()

    def _mix(self, found: Hypothesis, attention: float) -> Hypothesis:
        share = self.config.attention_weight
        mixed = {"acoustic": (1 - share) * found.scores["acoustic"], "attention": share * attention}
        return replace(found, scores={**found.scores, **mixed})
