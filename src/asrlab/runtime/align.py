"""Forced alignment: when each word of a known text was said."""

import numpy as np

from asrlab.audio.pauses import split_at_pauses
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.recordings import Blocks, Counted
from asrlab.runtime.timing import align_tokens, make_words
from asrlab.runtime.transcript import Transcript
from asrlab.search.capabilities import Capability
from asrlab.text.normalize import normalize

MAX_HOURS = 2


def require_ctc(acoustic: AcousticModel) -> None:
    if Capability.CTC not in acoustic.model.config.capabilities():
        raise AsrlabError(
            f"alignment needs a CTC head for text, and this {acoustic.config.model} has none"
        )


def align(acoustic: AcousticModel, blocks: Blocks, text: str) -> Transcript:
    """A token that the model lacks matches any sound, and gives its word a confidence of 0."""
    require_ctc(acoustic)
    vocab, text = acoustic.vocab, normalize(text, acoustic.config.text)
    if not (tokens := vocab.split(text)):
        raise AsrlabError("the text has no words to align")
    unknown = set(vocab.unknown(text))
    if unknown:
        log.warning("not in the vocabulary, so placed loosely: %s", first_few(sorted(unknown)))
    columns = {token: i for i, token in enumerate(dict.fromkeys([vocab.tokens[0], *tokens]))}
    ids = [0 if token in unknown else vocab.tokens.index(token) for token in columns]
    loose = [columns[token] for token in unknown]

    recording, rate = Counted(blocks), acoustic.rate
    scores, times = [np.zeros((0, len(ids)), np.float32)], [np.zeros(0)]
    for first, piece in split_at_pauses(recording, rate, acoustic.config.piece_seconds):
        if recording.samples > MAX_HOURS * 3600 * rate:
            raise AsrlabError(f"the audio is over {MAX_HOURS} hours long; align it in parts")
        log_probs, starts = acoustic.text_frames(acoustic.encode([piece]))
        scores.append(log_probs[:, ids])
        scores[-1][:, loose] = log_probs[:, 1:].max(axis=1, keepdims=True) - 1
        times.append(starts + first / rate)
    seconds, wanted = recording.samples / rate, [columns[token] for token in tokens]
    spans = align_tokens(
        np.concatenate(scores), np.concatenate(times), acoustic.frame_seconds, wanted
    )
    if spans is None:
        raise AsrlabError(
            f"the text is too long for the audio, or is not what it says: {len(tokens)} tokens "
            f"do not fit the {sum(map(len, times))} frames of its {seconds:.2f} s"
        )
    pairs = zip(tokens, spans, strict=True)
    spans = [span._replace(probability=0.0) if token in unknown else span for token, span in pairs]
    words = make_words([vocab.spell(token) for token in tokens], spans, seconds)
    if 2 * sum(word.confidence < 0.01 for word in words) > len(words):
        log.warning("most words of '%s' fit badly; is that what the audio says?", text[:60])
    return Transcript.of(text, words=words, end=round(seconds, 3))
