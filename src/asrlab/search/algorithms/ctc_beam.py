"""CTC prefix beam search as a search with state. `ctc_prefix.py` has its compiled inner loop."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asrlab.search.algorithms.ctc_prefix import (
    FloatArray,
    IntArray,
    empty_beam,
    read_prefixes,
    read_ranked_prefixes,
    search_frames,
)
from asrlab.search.base import PendingLists, Search, SearchContext
from asrlab.search.config import BeamConfig, CtcBeamConfig
from asrlab.search.fusion.tables import pruning_margin, rank
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.network import EncodedClip, Floats, penalize_blank


@dataclass
class _PrefixTree:
    """Every prefix that has been in an utterance's beam. It only grows, so states can share it."""

    nodes: IntArray
    size: int  # rows of `nodes` that are in use


class CtcBeamState(NamedTuple):
    tree: _PrefixTree
    beam: IntArray  # the node of each hypothesis, best first
    scores: FloatArray  # a row for each hypothesis, in the columns of `ctc_prefix.py`
    # (hypotheses, 2): the acoustic and the language score if the utterance ended here.
    final_scores: FloatArray | None
    text_margin: float  # hypotheses further than this below the best are dropped


class CtcBeam(Search[CtcBeamState]):
    """Prefix beam search on the text CTC head, with shallow fusion."""

    host_heads = ("text",)

    def __init__(
        self, context: SearchContext, config: BeamConfig, text_margin: float | None = None
    ) -> None:
        self._config = config
        self._fusion = context.fusion(config)
        self._blank_id = context.tokenizer.blank_id
        self._text_margin = text_margin
        self._workers = context.workers
        self._blank_penalty = 0.0
        if isinstance(config, CtcBeamConfig):
            self.takes_blank_penalty = True
            self._blank_penalty = config.blank_penalty or 0.0

    def start(self, nbest: bool = False) -> CtcBeamState:
        nodes, beam, scores = empty_beam(self._config.size, self._blank_id, self._fusion.start)
        margin = pruning_margin(self._fusion, self._text_margin, nbest)
        return CtcBeamState(_PrefixTree(nodes, 1), beam, scores, None, margin)

    def advance(
        self, states: Sequence[CtcBeamState], chunks: Sequence[EncodedClip]
    ) -> list[CtcBeamState]:
        return [
            self._advance(state, chunk.ctc_scores("text").log_probs)
            for state, chunk in zip(states, chunks, strict=True)
        ]

    def best(self, state: CtcBeamState) -> Hypothesis:
        tokens, _ = read_prefixes(state.tree.nodes, state.beam[:1])
        return Hypothesis(tokens[0].tolist())

    def finish(
        self, states: Sequence[CtcBeamState], clips: Sequence[EncodedClip]
    ) -> list[list[Hypothesis]]:
        return [self._finish(state) for state in states]

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        return self.submit_clips(clips, nbest)()

    def submit_clips(self, clips: Sequence[EncodedClip], nbest: bool = False) -> PendingLists:
        """Share the clips among the context's workers. The compiled loop releases the GIL."""

        def search(log_probs: Floats) -> CtcBeamState:
            return self._advance(self.start(nbest), log_probs)

        scores = [clip.ctc_scores("text").log_probs for clip in clips]  # no worker calls a network
        if not self._workers or len(clips) < 2:
            return lambda: self.finish([search(log_probs) for log_probs in scores], clips)
        pool = ThreadPoolExecutor(self._workers)
        states = pool.map(search, scores)
        pool.shutdown(wait=False)  # its threads end once every clip is done
        return lambda: self.finish(list(states), clips)

    def _advance(self, state: CtcBeamState, log_probs: Floats) -> CtcBeamState:
        tree = state.tree
        if len(log_probs):
            log_probs = penalize_blank(log_probs, self._blank_id, self._blank_penalty)
        # A token further down than the text margin would put its hypothesis beyond that margin.
        token_margin = min(float(self._config.margin), state.text_margin)
        tree.nodes, tree.size, beam, scores, final_scores = search_frames(
            np.ascontiguousarray(log_probs, np.float32),
            tree.nodes,
            tree.size,
            state.beam,
            state.scores,
            self._config.size,
            token_margin,
            state.text_margin,
            self._fusion,
        )
        return CtcBeamState(tree, beam, scores, final_scores, state.text_margin)

    def _finish(self, state: CtcBeamState) -> list[Hypothesis]:
        if state.final_scores is None:  # no chunk has come
            return self._finish(self._advance(state, np.zeros((0, 1), np.float32)))
        nodes = state.tree.nodes
        texts, lengths, scores = read_ranked_prefixes(nodes, state.beam, state.final_scores)
        rows = zip(texts.tolist(), lengths.tolist(), scores.tolist(), strict=True)
        hypotheses = [
            Hypothesis(text[:length], scores={"acoustic": acoustic, "language": language})
            for text, length, (acoustic, language) in rows
        ]
        allowed = [ended for ended in hypotheses if ended.scores["language"] > -math.inf]
        # Under `known_words` all may end in half a word, which `rank` then takes off.
        return allowed or rank(self._fusion, hypotheses)
