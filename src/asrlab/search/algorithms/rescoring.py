"""Attention rescoring: CTC prefix beam search, then a second pass over its n-best list."""

from collections.abc import Sequence
from dataclasses import replace

from asrlab.search.algorithms.ctc_beam import CtcBeam, CtcBeamState
from asrlab.search.base import SearchContext
from asrlab.search.config import BeamConfig
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.network import EncodedClip

_FRAMES_PER_CALL = 8000  # encoder frames over all hypotheses of a call, which bounds the memory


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
        frames = []
        texts = []
        for nbest, clip in zip(nbest_lists, clips, strict=True):
            frames += [clip.frames] * len(nbest)
            texts += [hypothesis.tokens for hypothesis in nbest]
        rows_per_call = max(1, _FRAMES_PER_CALL // max(map(len, frames)))
        scores: list[float] = []
        for first in range(0, len(texts), rows_per_call):
            rows = slice(first, first + rows_per_call)
            scores += self._network.score_texts(frames[rows], texts[rows]).tolist()
        return scores

    def _mix(self, hypothesis: Hypothesis, attention_score: float) -> Hypothesis:
        scores = dict(hypothesis.scores)
        scores["acoustic"] *= 1 - self._attention_weight
        scores["attention"] = self._attention_weight * attention_score
        return replace(hypothesis, scores=scores)
