"""Greedy search over arrays, for each capability.

Streams and exports use these. For whole clips the PyTorch back end offers the same searches on its
device, in `models/greedy.py`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from asrlab.search.algorithms.whole_clip import WholeClipSearch
from asrlab.search.algorithms.windows import WindowSearch
from asrlab.search.base import Search, SearchContext
from asrlab.search.capabilities import ByCapability, Capability
from asrlab.search.config import WindowConfig
from asrlab.search.interface.hypothesis import (
    MAX_SYMBOLS,
    TOKENS_PER_FRAME,
    Emission,
    Hypothesis,
    trace_back,
)
from asrlab.search.interface.network import EncodedClip, Floats, pad_arrays, penalize_blank


def _on_device(
    context: SearchContext,
    clips: Sequence[EncodedClip],
    capability: Capability,
    max_symbols: int = MAX_SYMBOLS,
) -> list[list[Hypothesis]]:
    """Return the back end's own greedy results as n-best lists, or no list if it has none."""
    hypotheses = context.network.greedy_on_device(clips, capability, max_symbols)
    return [[hypothesis] for hypothesis in hypotheses or ()]


class CtcGreedyState(NamedTuple):
    last_emission: Emission | None
    last_id: int  # the likeliest id of the last step, which may be the blank


class CtcGreedy(Search[CtcGreedyState]):
    """The best path of a CTC head: each step's likeliest id, without repeats and blanks."""

    takes_blank_penalty = True

    def __init__(
        self, context: SearchContext, head: str = "text", blank_penalty: float = 0.0
    ) -> None:
        self._context = context
        self._head = head
        self._blank_penalty = blank_penalty
        if blank_penalty:  # the search on the device has none
            self.host_heads = (head,)
        self._blank_id = context.tokenizers[head].blank_id

    def start(self, nbest: bool = False) -> CtcGreedyState:
        return CtcGreedyState(None, self._blank_id)

    def advance(
        self, states: Sequence[CtcGreedyState], chunks: Sequence[EncodedClip]
    ) -> list[CtcGreedyState]:
        return [self._advance(state, chunk) for state, chunk in zip(states, chunks, strict=True)]

    def _advance(self, state: CtcGreedyState, chunk: EncodedClip) -> CtcGreedyState:
        log_probs, frames = chunk.ctc_scores(self._head)
        log_probs = penalize_blank(log_probs, self._blank_id, self._blank_penalty)
        emission, last_id = state
        for token, frame in zip(log_probs.argmax(axis=1).tolist(), frames.tolist(), strict=True):
            if token != last_id and token != self._blank_id:
                emission = Emission(emission, token, frame, math.nan)
            last_id = token
        return CtcGreedyState(emission, last_id)

    def best(self, state: CtcGreedyState) -> Hypothesis:
        path = trace_back(state.last_emission)
        return Hypothesis(path.tokens, path.frames)  # forced alignment finds the probabilities

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        if self._head != "text" or self._blank_penalty:
            return super().search_clips(clips)
        return _on_device(self._context, clips, Capability.CTC) or super().search_clips(clips)


class TransducerGreedyState(NamedTuple):
    last_emission: Emission | None
    frame_count: int  # encoder frames so far
    prediction: Floats  # (width,): the predictor's output after the last token
    predictor_state: Floats


class TransducerGreedy(Search[TransducerGreedyState]):
    """Emits the likeliest token until it is the blank, and then moves to the next frame."""

    times_tokens = True

    def __init__(self, context: SearchContext, max_symbols: int = MAX_SYMBOLS) -> None:
        self._context = context
        self._max_symbols = max_symbols
        start_token = np.array([context.tokenizer.start_id])
        predictions, predictor_states = context.network.predict(start_token, None)
        self._start = TransducerGreedyState(None, 0, predictions[0], predictor_states[0])

    def start(self, nbest: bool = False) -> TransducerGreedyState:
        return self._start

    def advance(
        self, states: Sequence[TransducerGreedyState], chunks: Sequence[EncodedClip]
    ) -> list[TransducerGreedyState]:
        """Advance all utterances together, so that they share each call of the network."""
        network = self._context.network
        blank_id = self._context.tokenizer.blank_id
        frames, lengths = pad_arrays([chunk.frames for chunk in chunks], np.float32)
        emissions = [state.last_emission for state in states]
        predictions = np.array([state.prediction for state in states])
        predictor_states = np.array([state.predictor_state for state in states])
        for time in range(lengths.max()):
            rows = np.flatnonzero(lengths > time)  # the utterances that may still emit here
            for _ in range(self._max_symbols):
                log_probs = network.join(frames[rows, time], predictions[rows])
                tokens = log_probs.argmax(axis=1)
                emits = tokens != blank_id
                if not emits.any():
                    break
                rows = rows[emits]
                tokens = tokens[emits]
                probabilities = np.exp(log_probs[emits, tokens])
                for row, token, probability in zip(rows, tokens, probabilities, strict=True):
                    frame = states[row].frame_count + time
                    emissions[row] = Emission(emissions[row], int(token), frame, float(probability))
                outputs = network.predict(tokens, predictor_states[rows])
                predictions[rows], predictor_states[rows] = outputs
        frame_counts = (lengths + [state.frame_count for state in states]).tolist()
        fields = zip(emissions, frame_counts, predictions, predictor_states, strict=True)
        return [TransducerGreedyState(*row) for row in fields]

    def best(self, state: TransducerGreedyState) -> Hypothesis:
        return trace_back(state.last_emission)

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        results = _on_device(self._context, clips, Capability.TRANSDUCER, self._max_symbols)
        return results or super().search_clips(clips)


class AttentionGreedy(WholeClipSearch):
    """Feeds an attention decoder its own likeliest token, until that is the end token."""

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        return _on_device(self._context, clips, Capability.ATTENTION) or self._search(clips)

    def _search(self, clips: Sequence[EncodedClip]) -> list[list[Hypothesis]]:
        network = self._context.network
        tokenizer = self._context.tokenizer
        texts: list[list[int]] = [[] for _ in clips]
        unfinished = list(range(len(clips)))  # the clip of each row of the cache
        cache = network.start_decoder(clips)
        tokens = np.array([[tokenizer.start_id, *tokenizer.prompt_ids]] * len(clips))
        while True:
            log_probs, cache = network.next_token(tokens, cache)
            best_ids = log_probs.argmax(axis=1)
            kept_rows = []
            for row, clip in enumerate(unfinished):
                if best_ids[row] == tokenizer.end_id:
                    continue
                texts[clip].append(int(best_ids[row]))
                if len(texts[clip]) < TOKENS_PER_FRAME * clips[clip].frame_count:
                    kept_rows.append(row)
            if not kept_rows:
                return [[Hypothesis(text)] for text in texts]
            if len(kept_rows) < len(unfinished):
                cache = cache.select(np.array(kept_rows))
                unfinished = [unfinished[row] for row in kept_rows]
            tokens = best_ids[kept_rows, np.newaxis]


def translate_best_phones(context: SearchContext, clips: Sequence[EncodedClip]) -> list[Floats]:
    """Return each clip's (slots, units) text log-probabilities, given its greedy phones."""
    phones = [nbest[0].tokens for nbest in CtcGreedy(context, "phone").search_clips(clips)]
    return context.network.translate([clip.frames for clip in clips], phones)


class TranslatorGreedy(WholeClipSearch):
    """Translates the greedy phones, and takes each slot's likeliest token up to the end token."""

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        return _on_device(self._context, clips, Capability.TRANSLATOR) or self._search(clips)

    def _search(self, clips: Sequence[EncodedClip]) -> list[list[Hypothesis]]:
        end_id = self._context.tokenizer.end_id
        results = []
        for log_probs in translate_best_phones(self._context, clips):
            tokens = [*log_probs.argmax(axis=1).tolist(), end_id]
            results.append([Hypothesis(tokens[: tokens.index(end_id)])])
        return results


# Each case takes the context, a transducer's most tokens per frame, CTC's blank penalty, and the
# settings for a multitask decoder.
GREEDY_SEARCHES = ByCapability[Callable[[SearchContext, int, float, WindowConfig], Search[Any]]](
    ctc=lambda context, _, penalty, __: CtcGreedy(context, blank_penalty=penalty),
    attention=lambda context, *_: AttentionGreedy(context),
    transducer=lambda context, max_symbols, *_: TransducerGreedy(context, max_symbols),
    translator=lambda context, *_: TranslatorGreedy(context),
    multitask=lambda context, _, __, config: WindowSearch(context, config),
)
