"""Forced alignment: the time of each word of a known text in a recording, from a CTC head."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.pauses import split_at_pauses
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.recordings import Blocks, CountedBlocks
from asrlab.runtime.timing import align_tokens, make_words
from asrlab.runtime.transcript import Transcript
from asrlab.search.capabilities import Capability
from asrlab.search.interface.network import Floats
from asrlab.text.normalize import normalize

MAX_HOURS = 2
_WILDCARD_PENALTY = 1  # nats below a frame's best token, so that a known token wins its own frames
_POOR_CONFIDENCE = 0.01  # if most words are below this, the text is probably not the audio's


def require_ctc(acoustic: AcousticModel) -> None:
    """Refuse a model that cannot align."""
    if Capability.CTC not in acoustic.capabilities:
        raise AsrlabError(
            f"alignment needs a CTC head for text, and this {acoustic.config.model} has none"
        )


def align(acoustic: AcousticModel, blocks: Blocks, text: str) -> Transcript:
    """Return the normalised `text`, with the times of its words in the recording `blocks`.

    A token outside the vocabulary matches any speech, and gives its word a confidence of 0.
    """
    require_ctc(acoustic)
    vocab = acoustic.vocab
    text = normalize(text, acoustic.config.text)
    tokens = vocab.split(text)
    if not tokens:
        raise AsrlabError("the text has no words to align")
    unknown = set(vocab.unknown(text))
    if unknown:
        log.warning("not in the vocabulary, so placed loosely: %s", first_few(sorted(unknown)))

    # To save memory, only the blank's scores and those of the text's tokens are kept, as columns.
    kept_tokens = list(dict.fromkeys([vocab.tokens[vocab.blank_id], *tokens]))
    column_of = {token: column for column, token in enumerate(kept_tokens)}
    ids = [None if token in unknown else vocab.tokens.index(token) for token in kept_tokens]
    recording = CountedBlocks(blocks)
    scores, times = _score_recording(acoustic, recording, ids)
    seconds = recording.samples / acoustic.rate

    columns = [column_of[token] for token in tokens]
    spans = align_tokens(scores, times, acoustic.frame_seconds, columns, blank_id=0)
    if spans is None:
        raise AsrlabError(
            f"the text is too long for the audio, or is not what it says: {len(tokens)} tokens "
            f"do not fit the {len(times)} frames of its {seconds:.2f} s"
        )
    for position, token in enumerate(tokens):
        if token in unknown:
            spans[position] = spans[position]._replace(probability=0.0)
    words = make_words([vocab.spell(token) for token in tokens], spans, seconds)
    poor_words = sum(word.confidence < _POOR_CONFIDENCE for word in words)
    if poor_words > len(words) / 2:
        log.warning("most words of '%s' fit badly; is that what the audio says?", text[:60])
    return Transcript.of(text, words=words, end=round(seconds, 3))


def _score_recording(
    acoustic: AcousticModel, recording: CountedBlocks, ids: Sequence[int | None]
) -> tuple[Floats, NDArray[np.float64]]:
    """Return a recording's (frames, ids) CTC log-probabilities, and each frame's start in seconds.

    An id of None is a wildcard, which scores a little below the frame's best token but the blank.
    The recording is encoded in pieces, and long pauses between those have no frames.
    """
    rate = acoustic.rate
    blank_id = acoustic.vocab.blank_id
    wildcards = [column for column, token in enumerate(ids) if token is None]
    ids_to_copy = [blank_id if token is None else token for token in ids]
    scores = [np.zeros((0, len(ids)), np.float32)]
    times = [np.zeros(0)]
    for first_sample, piece in split_at_pauses(recording, rate, acoustic.config.piece_seconds):
        if recording.samples > MAX_HOURS * 3600 * rate:
            raise AsrlabError(f"the audio is over {MAX_HOURS} hours long; align it in parts")
        (encoded,) = acoustic.encode([piece])
        log_probs, starts = acoustic.text_frames(encoded)
        piece_scores = log_probs[:, ids_to_copy]
        if wildcards:
            best_token = np.delete(log_probs, blank_id, axis=1).max(axis=1, keepdims=True)
            piece_scores[:, wildcards] = best_token - _WILDCARD_PENALTY
        scores.append(piece_scores)
        times.append(starts + first_sample / rate)
    return np.concatenate(scores), np.concatenate(times)
