"""Searching one utterance of a stream, chunk by chunk, for its partial and final results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from asrlab.audio.loading import Samples
from asrlab.audio.pauses import is_silent
from asrlab.runtime.acoustic import AcousticModel, ChunkOutput
from asrlab.runtime.chunks import ChunkEncoder, GrowingArray
from asrlab.runtime.engine import Engine
from asrlab.runtime.timing import Span, align_tokens
from asrlab.runtime.transcript import Transcript
from asrlab.search.algorithms.greedy import GREEDY_SEARCHES, CtcGreedy
from asrlab.search.base import Search
from asrlab.search.config import WindowConfig
from asrlab.search.interface.hypothesis import MAX_SYMBOLS, Hypothesis
from asrlab.search.interface.network import ArrayClip, CtcScores, EncodedClip

_SILENCE_CONTEXT_SECONDS = 1  # of earlier audio, with which a new chunk is tested for silence


class _Checkpoint(NamedTuple):
    """The search's state after a chunk, and how much of the utterance it has advanced over."""

    state: Any
    frame_count: int
    step_counts: dict[str, int]  # by CTC head


class _RunningSearch:
    """A search with its state in one utterance."""

    def __init__(self, search: Search[Any]) -> None:
        self._search = search
        self.state = search.start(nbest=True)  # after the settled output so far
        self._provisional_state = self.state  # after the provisional output too

    def advance(self, chunk: ChunkOutput) -> None:
        (self.state,) = self._search.advance([self.state], [chunk.settled])
        self._provisional_state = self.state
        if chunk.provisional is not None:
            (self._provisional_state,) = self._search.advance([self.state], [chunk.provisional])

    def best(self) -> Hypothesis:
        return self._search.best(self._provisional_state)


class Utterance:
    """The encoder and the searches of one utterance. The work for a chunk does not grow with it.

    The engine's search gives the text. A greedy search beside it tells when tokens came, which
    endpointing needs. That one runs on the phone head if there is one, since phones come soonest.
    """

    def __init__(self, engine: Engine, chunk: int) -> None:
        acoustic = engine.acoustic
        self._engine = engine
        self.encoder = ChunkEncoder(acoustic, chunk)
        self._text_search = _RunningSearch(engine.search)
        self._greedy_search = self._start_greedy_search()
        no_steps = dict.fromkeys(acoustic.ctc_heads, 0)
        self._checkpoints = [_Checkpoint(self._text_search.state, 0, no_steps)]
        self._aligner = None
        if engine.search.head in acoustic.ctc_heads:
            self._aligner = _IncrementalAligner(acoustic, engine.search.head)
        self._has_speech = False
        self._tested_samples = 0  # those that have been tested for silence
        self.partial_text = ""  # of the latest partial result
        # What the stream's voice detector has found. Without a voice, partial texts are empty.
        self.has_voice = True
        self.has_certain_voice = False

    def add(self, samples: Samples) -> bool:
        """Encode and search the next samples. Returns whether they completed any frame."""
        chunk = self.encoder.add(samples)
        if chunk is None:
            return False
        self._text_search.advance(chunk)
        if self._greedy_search is not self._text_search:
            self._greedy_search.advance(chunk)
        if self._aligner:
            self._aligner.add(chunk)
        if self.encoder.is_exact:
            self._add_checkpoint(chunk.settled)
        return True

    def token_frames(self) -> list[int]:
        """Return the encoder frame of each token of the greedy search so far."""
        return self._greedy_search.best().frames or []

    def new_partial(self) -> Transcript | None:
        """Return the best text so far as a partial result, or None if it has not changed."""
        acoustic = self._engine.acoustic
        silent = self._is_silent() or not self.has_voice
        best = Hypothesis([], [], []) if silent else self._text_search.best()
        text = self._engine.text(best)
        if text == self.partial_text:
            return None
        self.partial_text = text
        spans = self._engine.emission_spans(best)
        if spans is None and self._aligner:
            spans = self._aligner.align(best.tokens)
        seconds = len(self.encoder.samples) / acoustic.rate
        words = self._engine.words(best, spans, seconds)
        partial = Transcript.of(text, words=words, nbest=[], end=seconds, final=False)
        if "phone" in acoustic.vocabularies:
            phones = [] if silent else self._greedy_search.best().tokens
            partial.phones = acoustic.vocabularies["phone"].decode(phones)
        elif acoustic.gives_only_phones:
            partial.phones = acoustic.vocab.decode(best.tokens)
        return partial

    def cut(self, frame_count: int) -> Transcript:
        """Return the final result of the first `frame_count` encoder frames."""
        sample_count = frame_count * self._engine.acoustic.frame_samples
        return self._final(self.encoder.encoded(frame_count), self.encoder.samples[:sample_count])

    def finish(self, samples: Samples) -> Transcript:
        """Take the last samples, and return the final result of the whole utterance."""
        clip = self.encoder.finish(samples)
        return self._final(clip, self.encoder.samples)

    def _final(self, clip: EncodedClip, samples: Samples) -> Transcript:
        """Resume the search from the last checkpoint within `clip`, and take it to the end."""
        frame_count = len(clip.frames)
        checkpoint = next(
            saved for saved in reversed(self._checkpoints) if saved.frame_count <= frame_count
        )
        heads = {
            head: clip.ctc_scores(head).part(slice(step_count, None))
            for head, step_count in checkpoint.step_counts.items()
        }
        rest = ArrayClip(clip.frames[checkpoint.frame_count :], heads)
        search = self._engine.search
        (nbest,) = search.finish(search.advance([checkpoint.state], [rest]), [clip])
        return self._engine.transcript(clip, nbest, samples, self.has_certain_voice)

    def _start_greedy_search(self) -> _RunningSearch:
        """Start the search that times the tokens, unless the engine's own is that search."""
        context = self._engine.context
        if "phone" in context.tokenizers:
            return _RunningSearch(CtcGreedy(context, "phone"))
        search = GREEDY_SEARCHES.main(context.capabilities)(
            context, MAX_SYMBOLS, 0.0, WindowConfig()
        )
        if type(search) is type(self._engine.search):
            return self._text_search
        return _RunningSearch(search)

    def _add_checkpoint(self, settled: EncodedClip) -> None:
        last = self._checkpoints[-1]
        step_counts = {
            head: count + len(settled.ctc_scores(head).frames)
            for head, count in last.step_counts.items()
        }
        frame_count = last.frame_count + len(settled.frames)
        self._checkpoints.append(_Checkpoint(self._text_search.state, frame_count, step_counts))

    def _is_silent(self) -> bool:
        """Return whether there has been no speech yet. Only the latest audio is examined."""
        if self._has_speech:
            return False
        rate = self._engine.acoustic.rate
        samples = self.encoder.samples
        context = _SILENCE_CONTEXT_SECONDS * rate
        silent = is_silent(samples[max(0, self._tested_samples - context) :], rate)
        self._tested_samples = len(samples)
        # Steady noise passes for speech at first, so the start is tested again.
        self._has_speech = not silent and len(samples) >= context
        return silent


class _IncrementalAligner:
    """CTC forced alignment of a partial text that changes at its end. Earlier times are kept."""

    def __init__(self, acoustic: AcousticModel, head: str) -> None:
        self._acoustic = acoustic
        self._head = head
        self._log_probs = GrowingArray()  # (steps, units) of the settled steps
        self._frames = GrowingArray()  # (steps,): the encoder frame of each
        self._provisional: CtcScores | None = None
        self._tokens: list[int] = []  # the text that was last aligned
        self._spans: list[Span] = []  # one for each of its tokens

    def add(self, chunk: ChunkOutput) -> None:
        log_probs, frames = chunk.settled.ctc_scores(self._head)
        self._log_probs.append(log_probs)
        self._frames.append(frames)
        if chunk.provisional is not None:
            self._provisional = chunk.provisional.ctc_scores(self._head)

    def align(self, tokens: list[int]) -> list[Span] | None:
        """Return the time of each token, or None if the tokens do not fit the steps so far."""
        kept = _common_length(self._tokens, tokens)
        # The last unchanged token may have gone on, so it is aligned again. If what follows it
        # does not fit, twice as many are.
        step_back = 1
        while True:
            kept = max(0, kept - step_back)
            new_spans = self._align_from(kept, tokens)
            if new_spans is not None:
                self._tokens = tokens
                self._spans = self._spans[:kept] + new_spans
                return self._spans
            if not kept:
                return None
            step_back *= 2

    def _align_from(self, first_token: int, tokens: list[int]) -> list[Span] | None:
        """Align `tokens[first_token:]` with the steps from where that token began last time."""
        frame_seconds = self._acoustic.frame_seconds
        first_frame = 0
        if first_token:
            first_frame = round(self._spans[first_token].start / frame_seconds)
        parts = [CtcScores(self._log_probs.values, self._frames.values)]
        if self._provisional is not None:
            parts.append(self._provisional)
        tails = [part.part(slice(part.frames.searchsorted(first_frame), None)) for part in parts]
        log_probs = np.concatenate([tail.log_probs for tail in tails])
        times = np.concatenate([tail.frames for tail in tails]) * frame_seconds
        blank_id = self._acoustic.vocabularies[self._head].blank_id
        return align_tokens(log_probs, times, frame_seconds, tokens[first_token:], blank_id)


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the number of tokens with which both sequences begin."""
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))
