"""Forced alignment: the time of each word of a known text in a recording.

This file aligns with a CTC head, and `window_alignment.py` with a multitask decoder.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.loading import Samples
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.recordings import Blocks, CountedBlocks, split_recording
from asrlab.runtime.timing import Span, align_tokens, group_phones, make_words
from asrlab.runtime.transcript import Transcript, Word
from asrlab.runtime.window_alignment import align_windows
from asrlab.search.algorithms.viterbi import BAND, BLANK_FRAME, viterbi
from asrlab.search.capabilities import Capability
from asrlab.search.interface.hypothesis import SpokenWord
from asrlab.search.interface.network import Floats
from asrlab.search.pronunciation.tree import PhoneIds, phone_id_variants
from asrlab.text.normalize import normalize, split_words

MAX_HOURS = 2
_WILDCARD_PENALTY = 1  # nats below a frame's best token, so that a known token wins its own frames
_POOR_CONFIDENCE = 0.01  # if most words are below this, the text is probably not the audio's
_BLANK_COLUMN = 0


class _ScoredFrames(NamedTuple):
    """The CTC scores of a whole recording, for the tokens that an alignment may need."""

    scores: Floats  # (frames, columns)
    times: NDArray[np.float64]  # (frames,): the second at which each begins
    step: float  # the seconds that a frame lasts
    seconds: float  # of the recording
    wildcards: frozenset[int]  # the columns that match any speech

    def between(self, start: float, end: float) -> Floats:
        """Return the scores of the frames from the second `start` to the second `end`."""
        first, last = self.times.searchsorted([start - self.step / 2, end - self.step / 2])
        return self.scores[first:last]


def require_ctc(acoustic: AcousticModel) -> None:
    """Refuse a model that cannot align."""
    if {Capability.CTC, Capability.MULTITASK}.isdisjoint(acoustic.capabilities):
        raise AsrlabError(
            f"alignment needs a CTC head for text, and this {acoustic.config.model} has none"
        )


def align(acoustic: AcousticModel, blocks: Blocks, text: str) -> Transcript:
    """Return the normalised `text`, with the times of its words in the recording `blocks`.

    A token outside the vocabulary, or a word with no pronunciation, matches any speech and gives
    its word a confidence of 0.
    """
    require_ctc(acoustic)
    text = normalize(text, acoustic.config.text)
    if not text:
        raise AsrlabError("the text has no words to align")
    recording = CountedBlocks(blocks)
    align_words = _align_phones if acoustic.gives_only_phones else _align_spelling
    if Capability.MULTITASK in acoustic.capabilities:
        align_words = _align_attention
    words = align_words(acoustic, recording, text)
    poor_words = sum(word.confidence < _POOR_CONFIDENCE for word in words)
    if poor_words > len(words) / 2:
        log.warning("most words of '%s' fit badly; is that what the audio says?", text[:60])
    return Transcript.of(text, words=words, end=round(recording.samples / acoustic.rate, 3))


def _align_attention(acoustic: AcousticModel, recording: CountedBlocks, text: str) -> list[Word]:
    """Time the words of a normalised text by a multitask decoder's attention."""
    return align_windows(acoustic, list(_pieces(acoustic, recording)), split_words(text))


def _pieces(acoustic: AcousticModel, recording: CountedBlocks) -> Iterator[tuple[int, Samples]]:
    """Yield the pieces of a recording, unless it is too long to align."""
    has_pieces = False
    for piece in split_recording(acoustic, recording):
        if recording.samples > MAX_HOURS * 3600 * acoustic.rate:
            raise AsrlabError(f"the audio is over {MAX_HOURS} hours long; align it in parts")
        has_pieces = True
        yield piece
    if acoustic.config.vad and not has_pieces:
        raise AsrlabError(
            "the voice detector finds no speech to align with; --no-vad, or vad=False, turns it off"
        )


def _align_spelling(acoustic: AcousticModel, recording: CountedBlocks, text: str) -> list[Word]:
    """Time the words of a normalised text through the tokens that spell it."""
    vocab = acoustic.vocab
    tokens = vocab.split(text)
    unknown = set(vocab.unknown(text))
    if unknown:
        log.warning("not in the vocabulary, so placed loosely: %s", first_few(sorted(unknown)))

    # To save memory, only the blank's scores and those of the text's tokens are kept, as columns.
    kept_tokens = list(dict.fromkeys([vocab.tokens[vocab.blank_id], *tokens]))
    column_of = {token: column for column, token in enumerate(kept_tokens)}
    ids = [None if token in unknown else vocab.tokens.index(token) for token in kept_tokens]
    frames = _score_recording(acoustic, recording, ids)
    spans = _token_spans(frames, [column_of[token] for token in tokens])
    return make_words([vocab.spell(token) for token in tokens], spans, frames.seconds)


def _align_phones(acoustic: AcousticModel, recording: CountedBlocks, text: str) -> list[Word]:
    """Time the words of a normalised text through their pronunciations.

    The main ones are aligned first. Each word then takes the variant that best fits the frames
    between its neighbours, and the text is aligned again.
    """
    words = split_words(text)
    pronounce = phone_id_variants(acoustic.lexicon.variants, acoustic.vocab)
    variants = {word: pronounce(word) for word in words}
    unknown = [word for word, found in variants.items() if not found]
    if unknown:
        log.warning("no pronunciation, so placed loosely: %s", first_few(sorted(unknown)))
    wildcard = len(acoustic.vocab)  # the column after those of the phones
    variants |= {word: [(wildcard,)] for word in unknown}
    frames = _score_recording(acoustic, recording, [*range(wildcard), None])

    chosen = [variants[word][0] for word in words]
    spans = _token_spans(frames, list(chain.from_iterable(chosen)))
    first = 0  # the index in `spans` of the word's first phone
    for position, word in enumerate(words):
        end = first + len(chosen[position])
        if len(variants[word]) > 1:
            after = spans[first - 1].end if first else 0.0
            before = spans[end].start if end < len(spans) else math.inf
            chosen[position] = _best_variant(frames.between(after, before), variants[word])
        first = end
    try:
        spans = _token_spans(frames, list(chain.from_iterable(chosen)))
    except AsrlabError:  # a variant repeats its neighbour's phone, with no frame for a blank
        chosen = [variants[word][0] for word in words]
    spoken = [SpokenWord(word, len(phones)) for word, phones in zip(words, chosen, strict=True)]
    return group_phones(spoken, spans, frames.seconds)


def _best_variant(scores: Floats, variants: Sequence[PhoneIds]) -> PhoneIds:
    """Return the pronunciation with the best CTC path through (frames, columns) `scores`."""

    def path_score(phones: PhoneIds) -> float:
        path = viterbi(scores, np.array(phones), _BLANK_COLUMN, BAND)
        if not len(path):
            return -math.inf
        columns = np.where(path == BLANK_FRAME, _BLANK_COLUMN, np.array(phones)[path])
        return float(scores[np.arange(len(path)), columns].sum())

    return max(variants, key=path_score)


def _token_spans(frames: _ScoredFrames, columns: Sequence[int]) -> list[Span]:
    """Align the tokens in these columns with all frames. A wildcard has the probability 0."""
    spans = align_tokens(frames.scores, frames.times, frames.step, columns, _BLANK_COLUMN)
    if spans is None:
        raise AsrlabError(
            f"the text is too long for the audio, or is not what it says: {len(columns)} tokens "
            f"do not fit the {len(frames.times)} frames of its {frames.seconds:.2f} s"
        )
    return [
        span._replace(probability=0.0) if column in frames.wildcards else span
        for span, column in zip(spans, columns, strict=True)
    ]


def _score_recording(
    acoustic: AcousticModel, recording: CountedBlocks, ids: Sequence[int | None]
) -> _ScoredFrames:
    """Return a recording's CTC log-probabilities, with a column for each id, the blank's first.

    An id of None is a wildcard, which scores a little below the frame's best token but the blank.
    The recording is encoded in pieces, and long pauses between those have no frames.
    """
    rate = acoustic.rate
    blank_id = acoustic.vocab.blank_id
    wildcards = [column for column, token in enumerate(ids) if token is None]
    ids_to_copy = [blank_id if token is None else token for token in ids]
    scores = [np.zeros((0, len(ids)), np.float32)]
    times = [np.zeros(0)]
    for first_sample, piece in _pieces(acoustic, recording):
        (encoded,) = acoustic.encode([piece])
        log_probs, starts = acoustic.text_frames(encoded)
        piece_scores = log_probs[:, ids_to_copy]
        if wildcards:
            best_token = np.delete(log_probs, blank_id, axis=1).max(axis=1, keepdims=True)
            piece_scores[:, wildcards] = best_token - _WILDCARD_PENALTY
        scores.append(piece_scores)
        times.append(starts + first_sample / rate)
    return _ScoredFrames(
        scores=np.ascontiguousarray(np.concatenate(scores)),
        times=np.concatenate(times),
        step=acoustic.frame_seconds,
        seconds=recording.samples / rate,
        wildcards=frozenset(wildcards),
    )
