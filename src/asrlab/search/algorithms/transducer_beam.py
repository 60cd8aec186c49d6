"""Frame-synchronous beam search for transducers, which sums the alignments of each text."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrlab.search.algorithms.prefixes import Extension, Prefix, best_extensions, entry_threshold
from asrlab.search.base import Search, SearchContext
from asrlab.search.config import BeamConfig
from asrlab.search.fusion.tables import pruning_margin, rank
from asrlab.search.interface.hypothesis import Emission, Hypothesis, trace_back
from asrlab.search.interface.network import EncodedClip, Floats


class _Path(NamedTuple):
    """A hypothesis in the beam, with what the predictor needs to go on from it."""

    prefix: Prefix
    acoustic_score: float  # summed over the alignments of its text
    last_emission: Emission | None  # the likeliest of those alignments
    prediction: Floats  # (width,)
    predictor_state: Floats

    @property
    def total(self) -> float:
        return self.acoustic_score + self.prefix.language_score


class TransducerBeamState(NamedTuple):
    beam: list[_Path]  # best first
    frame_count: int  # encoder frames so far
    text_margin: float  # hypotheses further than this below the best are dropped


class TransducerBeam(Search[TransducerBeamState]):
    """Keeps the best hypotheses after each frame, in which each may emit `max_symbols` tokens."""

    def __init__(
        self,
        context: SearchContext,
        config: BeamConfig,
        text_margin: float | None,
        max_symbols: int,
    ) -> None:
        self._network = context.network
        self._tokenizer = context.tokenizer
        self._config = config
        self._fusion = context.fusion(config)
        self._text_margin = text_margin
        self._max_symbols = max_symbols

    def start(self, nbest: bool = False) -> TransducerBeamState:
        predictions, states = self._network.predict(np.array([self._tokenizer.start_id]), None)
        empty = _Path(Prefix(self._fusion.start, 0.0), 0.0, None, predictions[0], states[0])
        margin = pruning_margin(self._fusion, self._text_margin, nbest)
        return TransducerBeamState([empty], 0, margin)

    def advance(
        self, states: Sequence[TransducerBeamState], chunks: Sequence[EncodedClip]
    ) -> list[TransducerBeamState]:
        advanced = []
        for (beam, time, margin), chunk in zip(states, chunks, strict=True):
            for frame in chunk.frames:
                beam = self._search_frame(beam, frame, time, margin)
                time += 1
            advanced.append(TransducerBeamState(beam, time, margin))
        return advanced

    def best(self, state: TransducerBeamState) -> Hypothesis:
        return trace_back(state.beam[0].last_emission)

    def finish(
        self, states: Sequence[TransducerBeamState], clips: Sequence[EncodedClip]
    ) -> list[list[Hypothesis]]:
        return [rank(self._fusion, [*map(_hypothesis, state.beam)]) for state in states]

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        # Clip by clip, since a start state keeps every prefix that grew from it in memory.
        results = []
        for clip in clips:
            results += self.finish(self.advance([self.start(nbest)], [clip]), [clip])
        return results

    def _search_frame(
        self, beam: list[_Path], frame: Floats, time: int, margin: float
    ) -> list[_Path]:
        """Return the beam after one (width,) encoder frame, whose index is `time`."""
        config = self._config
        blank_id = self._tokenizer.blank_id
        ended: dict[Prefix, _Path] = {}  # the paths that have left this frame with a blank
        for symbols in range(self._max_symbols + 1):
            predictions = np.array([path.prediction for path in beam])
            log_probs = self._network.join(frame[np.newaxis], predictions)
            for path, blank in zip(beam, log_probs[:, blank_id].tolist(), strict=True):
                _merge(ended, path._replace(acoustic_score=path.acoustic_score + blank))
            if symbols == self._max_symbols:
                break
            totals = [path.total for path in ended.values()]
            threshold = max(entry_threshold(totals, config), max(totals) - margin)
            prefixes = [path.prefix for path in beam]
            scores = [path.acoustic_score for path in beam]
            extensions = best_extensions(
                prefixes, scores, log_probs, blank_id, threshold, config, self._fusion
            )
            if not extensions:
                break
            beam = self._emit(beam, extensions, time)
        ranked = sorted(ended.values(), key=lambda path: -path.total)[: config.size]
        return [path for path in ranked if path.total >= ranked[0].total - margin]

    def _emit(self, beam: list[_Path], extensions: list[Extension], time: int) -> list[_Path]:
        """Return the path of each extension, after feeding its token to the predictor."""
        tokens = np.array([new.token for new in extensions])
        states = np.array([beam[new.parent].predictor_state for new in extensions])
        predictions, states = self._network.predict(tokens, states)
        paths = []
        for new, prediction, state in zip(extensions, predictions, states, strict=True):
            parent = beam[new.parent]
            emission = Emission(parent.last_emission, new.token, time, math.exp(new.log_prob))
            score = parent.acoustic_score + new.log_prob
            paths.append(_Path(new.prefix, score, emission, prediction, state))
        return paths


def _merge(paths: dict[Prefix, _Path], path: _Path) -> None:
    """Add `path` to `paths`. Two of one text sum their scores and keep the likelier's times."""
    other = paths.get(path.prefix)
    if other is not None:
        total = float(np.logaddexp(other.acoustic_score, path.acoustic_score))
        if other.acoustic_score >= path.acoustic_score:
            path = other
        path = path._replace(acoustic_score=total)
    paths[path.prefix] = path


def _hypothesis(path: _Path) -> Hypothesis:
    return trace_back(path.last_emission).with_score("acoustic", path.acoustic_score)
