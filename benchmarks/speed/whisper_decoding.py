"""Decoding with whisper-tiny, against `generate` of `transformers`, in batches of the same size.

Both sides start from samples. asrlab's time also includes word times, which the peer does not
give. The clips are evenly spread ones of `CORPUS_DIR`, or else synthetic speech.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from asrlab import Recognizer
from asrlab.audio.loading import Samples
from asrlab.corpora import custom, synthetic
from asrlab.corpora._synthesis import synthesise_chunk
from asrlab.data.clips import load_clip
from asrlab.data.manifest import Utterance, corpus_root
from asrlab.models.whisper.config import SAMPLE_RATE
from asrlab.runtime.recognizer import load_engine
from speed.timing import Row, compare

_MODEL = "openai/whisper-tiny"
_CLIPS = 50  # whose greedy tokens are compared
_BATCH_CLIPS = 8  # asrlab's default; one batch is timed
_BEAM_SIZE = 5
_WINDOW_SAMPLES = 30 * SAMPLE_RATE
_ROUNDS = 3


class _Peer:
    """The model and the feature extractor of `transformers`."""

    def __init__(self) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._extractor = transformers.WhisperFeatureExtractor.from_pretrained(_MODEL)
        self._model = transformers.WhisperForConditionalGeneration.from_pretrained(_MODEL)

    def generate(self, clips: Sequence[Samples], beams: int = 1) -> list[list[int]]:
        """Return the tokens of each clip's text, in the language that is detected."""
        features = self._extractor(clips, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        rows = self._model.generate(features.input_features, num_beams=beams).tolist()
        return [[token for token in row if token < self._model.config.eos_token_id] for row in rows]


def decoding_rows() -> Iterator[Row]:
    """Yield the speed of greedy search, which must give the peer's tokens, and of beam search."""
    clips = _read_clips()
    peer = _Peer()
    engine = load_engine(_MODEL, "cpu", "greedy")
    plain = engine.with_settings({"no_speech_threshold": None, "loop_guard": False})  # as the peer
    equal = 0
    for first in range(0, len(clips), _BATCH_CLIPS):
        batch = clips[first : first + _BATCH_CLIPS]
        found = plain.search.search_clips(engine.acoustic.encode(batch))
        pairs = zip(found, peer.generate(batch), strict=True)
        equal += sum(nbest[0].tokens == tokens for nbest, tokens in pairs)

    batch = clips[:: max(1, len(clips) // _BATCH_CLIPS)][:_BATCH_CLIPS]
    ours = partial(_transcribe, Recognizer(engine), batch)
    row = compare(
        "Whisper greedy search", "generate", 1, ours, partial(peer.generate, batch), _ROUNDS
    )
    row.details |= {"clips": len(clips), "with_equal_tokens": equal}
    row.sound = equal == len(clips)
    yield row

    beam = Recognizer.load(_MODEL, device="cpu", decoder="beam", size=_BEAM_SIZE)
    ours = partial(_transcribe, beam, batch)
    theirs = partial(peer.generate, batch, _BEAM_SIZE)
    yield compare(f"Whisper beam search, size {_BEAM_SIZE}", "generate", 1, ours, theirs, _ROUNDS)


def _transcribe(recognizer: Recognizer, clips: Sequence[Samples]) -> None:
    list(recognizer.transcribe_many(clips))


def _read_clips() -> list[Samples]:
    """Return the waveforms, each cut off at the end of a window."""
    if "CORPUS_DIR" in os.environ:
        path = Path(os.environ["CORPUS_DIR"])
        listed = [
            item for item in custom.read(path, custom.Config()) if isinstance(item, Utterance)
        ]
        clips = listed[:: max(1, len(listed) // _CLIPS)][:_CLIPS]
        return [load_clip(corpus_root(path), clip, SAMPLE_RATE)[:_WINDOW_SAMPLES] for clip in clips]
    with tempfile.TemporaryDirectory() as folder:
        plans = list(islice(synthetic.plan_clips(synthetic.Config()), _CLIPS))
        synthesise_chunk(Path(folder), plans, "en")
        return [load_clip(Path(folder), plan.utterance, SAMPLE_RATE) for plan in plans]
