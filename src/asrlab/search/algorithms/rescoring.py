"""Attention rescoring: CTC prefix beam search, then a second pass over its n-best list."""

from collections.abc import Sequence
from dataclasses import replace

from asrlab.search.algorithms.ctc_beam import CtcBeam, CtcBeamState
from asrlab.search.base import SearchContext
from asrlab.search.config import BeamConfig
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.network import EncodedClip

# The most encoder frames over all hypotheses of a call, which bounds the memory. A GPU's limit lets
# a batch of the default size, with the default beam, take one call.
_FRAMES_PER_CPU_CALL = 8_000
_FRAMES_PER_GPU_CALL = 64_000


class AttentionRescoring(CtcBeam):
    """Mixes each CTC hypothesis's score with the attention decoders' when an utterance ends."""

    def __init__(self, context: SearchContext, config: BeamConfig, attention_weight: float) -> None:
        super().__init__(context, config)
        self._network = context.network
        self._attention_weight = attention_weight

    def finish(
        self, states: Sequence[CtcBeamState], clips: Sequence[EncodedClip]
    ) -> list[list[Hypothesis]]:
        first_pass = super().finish(states, clips)
        attention_scores = iter(self._attention_scores(first_pass, clips))
        second_pass = []
        for nbest in first_pass:
            mixed = [self._mix(hypothesis, next(attention_scores)) for hypothesis in nbest]
            second_pass.append(sorted(mixed, key=lambda hypothesis: -hypothesis.score))
        return second_pass

    def _attention_scores(
        self, nbest_lists: Sequence[Sequence[Hypothesis]], clips: Sequence[EncodedClip]
    ) -> list[float]:
        """Score every hypothesis, in order. The hypotheses of several clips share a call."""
        owners = []  # the clip of each text
        texts = []
        for nbest, clip in zip(nbest_lists, clips, strict=True):
            owners += [clip] * len(nbest)
            texts += [hypothesis.tokens for hypothesis in nbest]
        rows_per_call = self._rows_per_call(max(clip.frame_count for clip in clips))
        scores: list[float] = []
        for first in range(0, len(texts), rows_per_call):
            rows = slice(first, first + rows_per_call)
            scores += self._network.score_texts(owners[rows], texts[rows]).tolist()
        return scores

    def _rows_per_call(self, longest: int) -> int:
        """Return how many hypotheses to score at once, for clips of up to `longest` frames."""
        frames = _FRAMES_PER_GPU_CALL if self._network.on_gpu else _FRAMES_PER_CPU_CALL
        rows = max(1, frames // max(1, longest))
        size = self._config.size
        if rows < size:
            return rows
        return rows - rows % size  # whole beams, whose hypotheses share the work on their frames

    def _mix(self, hypothesis: Hypothesis, attention_score: float) -> Hypothesis:
        scores = dict(hypothesis.scores)
        scores["acoustic"] *= 1 - self._attention_weight
        scores["attention"] = self._attention_weight * attention_score
        return replace(hypothesis, scores=scores)
