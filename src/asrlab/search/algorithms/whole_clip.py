"""The base of searches that read a whole utterance for each token: attention and translation."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from asrlab.search.base import Search, SearchContext
from asrlab.search.capabilities import ctc_heads
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.network import ArrayClip, CtcScores, EncodedClip

SEGMENT_FRAMES = 125  # 5 s at the usual 40 ms a frame


class WholeClipSearch(Search[Any]):
    """A search that does all its work in `finish`, once the utterance has ended.

    Its state belongs to `partial_search`, which gives a stream's partial results until then. By
    default that is this same search, on segments of bounded length.
    """

    def __init__(self, context: SearchContext, partial_search: Search[Any] | None = None) -> None:
        self._context = context
        self._partial_search = partial_search or _SegmentSearch(self, context)

    @abstractmethod
    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]: ...

    def start(self, nbest: bool = False) -> Any:
        return self._partial_search.start()

    def advance(self, states: Sequence[Any], chunks: Sequence[EncodedClip]) -> list[Any]:
        return self._partial_search.advance(states, chunks)

    def best(self, state: Any) -> Hypothesis:
        return self._partial_search.best(state)

    def finish(self, states: Sequence[Any], clips: Sequence[EncodedClip]) -> list[list[Hypothesis]]:
        return self.search_clips(clips, nbest=True)


class _Segments(NamedTuple):
    """An utterance so far, as segments that were searched one by one."""

    closed_tokens: tuple[int, ...] = ()  # of the segments that have reached their full length
    open_chunks: tuple[EncodedClip, ...] = ()  # the segment that is still growing
    open_tokens: tuple[int, ...] = ()


class _SegmentSearch(Search[_Segments]):
    """Bounds the work of a `WholeClipSearch` per chunk, by searching only the newest segment.

    A word that spans two segments may come out wrong, which only a partial result shows.
    """

    def __init__(self, search: WholeClipSearch, context: SearchContext) -> None:
        self._search = search
        self._heads = ctc_heads(list(context.tokenizers), context.capabilities)

    def start(self, nbest: bool = False) -> _Segments:
        return _Segments()

    def advance(
        self, states: Sequence[_Segments], chunks: Sequence[EncodedClip]
    ) -> list[_Segments]:
        return [self._advance(state, chunk) for state, chunk in zip(states, chunks, strict=True)]

    def best(self, state: _Segments) -> Hypothesis:
        return Hypothesis([*state.closed_tokens, *state.open_tokens])

    def _advance(self, state: _Segments, chunk: EncodedClip) -> _Segments:
        if not len(chunk.frames):
            return state
        chunks = (*state.open_chunks, chunk)
        segment = self._concatenate(chunks)
        (nbest,) = self._search.search_clips([segment])
        tokens = tuple(nbest[0].tokens)
        if len(segment.frames) >= SEGMENT_FRAMES:
            return _Segments(state.closed_tokens + tokens)
        return _Segments(state.closed_tokens, chunks, tokens)

    def _concatenate(self, chunks: Sequence[EncodedClip]) -> ArrayClip:
        heads = {}
        for head in self._heads:
            log_probs, frames = zip(*(chunk.ctc_scores(head) for chunk in chunks), strict=True)
            heads[head] = CtcScores(np.concatenate(log_probs), np.concatenate(frames))
        return ArrayClip(np.concatenate([chunk.frames for chunk in chunks]), heads)
