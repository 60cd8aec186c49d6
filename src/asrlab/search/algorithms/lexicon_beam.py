"""The lexicon search as a search with state. `search/pronunciation/` has its compiled parts."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from asrlab.search.base import PendingLists, Search, SearchContext
from asrlab.search.config import UNTUNED_LM_WEIGHT, CtcBeamConfig
from asrlab.search.fusion.hotwords import START_NODE
from asrlab.search.fusion.spelling import build_hotwords
from asrlab.search.interface.hypothesis import Hypothesis, SpokenWord
from asrlab.search.interface.network import EncodedClip, Floats
from asrlab.search.pronunciation.cache import GraphCache, with_room
from asrlab.search.pronunciation.graph import NONE, Records
from asrlab.search.pronunciation.lattice import LINK, best_path, best_texts
from asrlab.search.pronunciation.token_passing import (
    HYPOTHESIS,
    Scores,
    Settings,
    final_scores,
    search_frames,
)

_INITIAL_LINKS = 1 << 16


@dataclass
class _Lattice:
    """Every word history of an utterance. It only grows, so states can share it."""

    links: Records
    size: int = 0  # rows of `links` that are in use


class LexiconState(NamedTuple):
    cache: GraphCache  # the graph whose states the beam is in
    lattice: _Lattice
    beam: Records  # with the best hypothesis first
    scores: Scores
    nbest: bool


class LexiconBeam(Search[LexiconState]):
    """Beam search on a CTC head of phones, for the best path through the words of a lexicon."""

    reads_phones = True
    takes_blank_penalty = True

    def __init__(
        self, context: SearchContext, config: CtcBeamConfig, text_margin: float, list_size: int
    ) -> None:
        self.head = context.phone_head
        self.host_heads = (self.head,)
        self._graphs = context.lexicon_graphs
        self._pronunciations = self._graphs.pronunciations
        self._list_size = list_size
        self._workers = context.workers
        tree = self._pronunciations.tree
        lm_weight = UNTUNED_LM_WEIGHT if config.lm_weight is None else config.lm_weight
        self._settings = Settings(
            blank=context.tokenizers[self.head].blank_id,
            size=config.size,
            token_margin=float(config.margin),
            text_margin=float(text_margin),
            lm_weight=float(lm_weight),
            word_bonus=float(config.word_bonus or 0),
            blank_penalty=float(config.blank_penalty or 0),
            hotword_bonus=float(config.hotword_bonus if context.hotwords else 0),
            hotwords=build_hotwords(context.hotwords, config.hotword_bonus),
            keeps_alternatives=False,
            max_successors=2 + tree.max_children * (1 + tree.max_homophones),
        )

    def start(self, nbest: bool = False) -> LexiconState:
        with self._graphs.borrow() as cache:
            return self._start(cache, nbest)

    def advance(
        self, states: Sequence[LexiconState], chunks: Sequence[EncodedClip]
    ) -> list[LexiconState]:
        return [
            self._advance(state, chunk.ctc_scores(self.head).log_probs)
            for state, chunk in zip(states, chunks, strict=True)
        ]

    def best(self, state: LexiconState) -> Hypothesis:
        """Return the words that the best hypothesis has completed."""
        return self._hypothesis(best_path(state.lattice.links, int(state.beam["history"][0])))

    def finish(
        self, states: Sequence[LexiconState], clips: Sequence[EncodedClip]
    ) -> list[list[Hypothesis]]:
        return [self._finish(state) for state in states]

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        return self.submit_clips(clips, nbest)()

    def submit_clips(self, clips: Sequence[EncodedClip], nbest: bool = False) -> PendingLists:
        """Share the clips among the context's workers, each with a graph of its own."""

        def search(log_probs: Floats) -> list[Hypothesis]:
            with self._graphs.borrow() as cache:
                return self._finish(self._advance(self._start(cache, nbest), log_probs))

        scores = [clip.ctc_scores(self.head).log_probs for clip in clips]
        if not self._workers or len(clips) < 2:
            return lambda: [search(log_probs) for log_probs in scores]
        pool = ThreadPoolExecutor(self._workers)
        nbest_lists = pool.map(search, scores)
        pool.shutdown(wait=False)  # its threads end once every clip is done
        return lambda: list(nbest_lists)

    def _start(self, cache: GraphCache, nbest: bool) -> LexiconState:
        settings = self._settings
        beam = np.array([(cache.start_state, settings.blank, START_NODE, NONE, 0)], HYPOTHESIS)
        scores = np.array([settings.lm_weight * cache.start_log_prob])
        return LexiconState(cache, _Lattice(np.empty(_INITIAL_LINKS, LINK)), beam, scores, nbest)

    def _advance(self, state: LexiconState, log_probs: Floats) -> LexiconState:
        cache, lattice, beam, scores, nbest = state
        settings = self._settings._replace(keeps_alternatives=nbest)
        remaining = np.ascontiguousarray(log_probs, np.float32)
        with cache.lock:
            while len(remaining):  # the compiled loop stops when it needs larger arrays
                cache.make_room()
                lattice.links = with_room(lattice.links, lattice.size, 2 * settings.max_successors)
                done, lattice.size, beam, scores = search_frames(
                    remaining, cache.graph, lattice.links, lattice.size, beam, scores, settings
                )
                remaining = remaining[done:]
        # A stream keeps many states, and a copy frees the compiled loop's larger buffers.
        return LexiconState(cache, lattice, beam.copy(), scores.copy(), nbest)

    def _finish(self, state: LexiconState) -> list[Hypothesis]:
        finals = final_scores(state.cache.graph, state.beam, state.scores, self._settings)
        if finals.max() == -math.inf:  # all hypotheses end in half a word, which they lose
            finals = state.scores
        links = state.lattice.links
        histories = state.beam["history"]
        if not state.nbest:
            best = finals.argmax()
            path = best_path(links, int(histories[best]))
            return [self._hypothesis(path).with_score("path", float(finals[best]))]
        ended = finals > -math.inf
        ends = zip(finals[ended].tolist(), histories[ended].tolist(), strict=True)
        texts = islice(best_texts(links, ends, self._pronunciations.words), self._list_size)
        return [self._hypothesis(path).with_score("path", score) for score, path in texts]

    def _hypothesis(self, path: Sequence[int]) -> Hypothesis:
        """Return the phones and words of a sequence of pronunciations."""
        phones = self._pronunciations.phones
        words = [SpokenWord(self._pronunciations.words[i], len(phones[i])) for i in path]
        return Hypothesis([phone for i in path for phone in phones[i]], words=words)
