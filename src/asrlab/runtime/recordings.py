"""Transcribing any number of recordings of any length, in batches and in bounded memory.

Each recording is cut at pauses into pieces. Pieces of several recordings gather in a pool, where
those of similar length form batches. The transcripts of a recording's pieces are then joined.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from asrlab.audio.loading import Samples
from asrlab.audio.pauses import split_at_pauses
from asrlab.core.errors import AsrlabError
from asrlab.data.batching import sorted_batches
from asrlab.data.config import BatchConfig
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.engine import Engine
from asrlab.runtime.transcript import Transcript, join, shift
from asrlab.runtime.windows import is_recovered_speech, split_into_windows

_POOL_SECONDS = 600  # of audio that is read ahead and sorted by length
# What a window counts for in a batch that is sized in seconds, however full the window is.
_WINDOW_SHARE = 0.5

Blocks = Iterable[Samples]  # one recording, read on demand, at the model's rate


class CountedBlocks:
    """A recording's blocks of samples, with the number of `samples` that have been read so far."""

    def __init__(self, blocks: Blocks) -> None:
        self.samples = 0
        self._blocks = blocks

    def __iter__(self) -> Iterator[Samples]:
        for block in self._blocks:
            self.samples += len(block)
            yield block


@dataclass
class PooledRecording:
    """A recording on its way through the pool."""

    audio: CountedBlocks
    parts: list[Transcript] = field(default_factory=list)  # of its decoded pieces, in any order
    error: AsrlabError | None = None  # why it could not be read to its end

    def result(self, rate: int, nbest: int) -> Transcript | AsrlabError:
        """Return the error, or else the joined transcript. Every piece must have been decoded."""
        if self.error:
            return self.error
        parts = sorted(self.parts, key=lambda part: part.start)
        return join(parts, self.audio.samples / rate, nbest)


class Piece(NamedTuple):
    """A stretch of a recording that is short enough to decode as one clip."""

    recording: PooledRecording
    first_sample: int  # its place in the recording
    samples: Samples
    was_skipped: bool = False  # by the decoder of a window, so it may be noise

    def part(self, start: int, end: int | None = None) -> "Piece":
        """Return the samples `start:end` as a piece."""
        first_sample = self.first_sample + start
        return self._replace(first_sample=first_sample, samples=self.samples[start:end])


def split_recording(acoustic: AcousticModel, blocks: Blocks) -> Iterator[tuple[int, Samples]]:
    """Yield the pieces that a model decodes a recording in, each with its first sample's index."""
    window_seconds = acoustic.family.window_seconds()
    config = acoustic.config
    if window_seconds:
        return split_into_windows(blocks, acoustic.rate, window_seconds, config.vad)
    return split_at_pauses(blocks, acoustic.rate, config.piece_seconds, vad=config.vad)


def transcribe_recordings(
    engine: Engine, recordings: Iterable[Blocks], batching: BatchConfig, nbest: int = 1
) -> Iterator[Transcript | AsrlabError]:
    """Yield a result for each recording, in order. One that cannot be read gives its error."""
    if nbest < 1:
        raise AsrlabError(f"nbest must be at least 1, not {nbest}")
    rate = engine.acoustic.rate
    pool: list[Piece] = []
    pooled_samples = 0
    fully_read: list[PooledRecording] = []  # whose results are due once the pool has been decoded

    def flush_pool() -> Iterator[Transcript | AsrlabError]:
        decode_pool(engine, pool, batching, nbest)
        pool.clear()
        for finished in fully_read:
            yield finished.result(rate, nbest)
        fully_read.clear()

    for blocks in recordings:
        recording = PooledRecording(CountedBlocks(blocks))
        try:
            for first_sample, samples in split_recording(engine.acoustic, recording.audio):
                pool.append(Piece(recording, first_sample, samples))
                pooled_samples += len(samples)
                if pooled_samples >= _POOL_SECONDS * rate:
                    yield from flush_pool()
                    pooled_samples = 0
        except AsrlabError as error:
            recording.error = error
        fully_read.append(recording)
    yield from flush_pool()


def decode_pool(engine: Engine, pool: list[Piece], batching: BatchConfig, nbest: int) -> None:
    """Decode all pieces. With windows, long recordings have a search and batches of their own."""
    window_seconds = engine.acoustic.family.window_seconds()
    if not window_seconds:
        _decode_pieces(engine, pool, batching, nbest)
        return
    if batching.unit == "seconds":
        window_count = max(1, batching.size // (_WINDOW_SHARE * window_seconds))
        batching = BatchConfig(size=window_count, unit="utterances")
    window_size = window_seconds * engine.acoustic.rate
    short = [piece for piece in pool if piece.recording.audio.samples <= window_size]
    long = [piece for piece in pool if piece.recording.audio.samples > window_size]
    for group_engine, pieces in ((engine, short), (engine.for_long_recording(), long)):
        while pieces:
            pieces = _decode_pieces(group_engine, pieces, batching, nbest)


def _decode_pieces(
    engine: Engine, pieces: list[Piece], batching: BatchConfig, nbest: int
) -> list[Piece]:
    """Decode pieces in batches of similar length, and add each transcript to its recording.

    Returns the rest of each piece whose transcript stops before its end, as a window's may.
    """
    rate = engine.acoustic.rate
    durations = [len(piece.samples) / rate for piece in pieces]
    batches = [[pieces[index] for index in batch] for batch in sorted_batches(durations, batching)]
    waveforms = ([piece.samples for piece in batch] for batch in batches)
    rests = []
    for batch, transcripts in zip(
        batches, engine.decode_batches(waveforms, nbest > 1), strict=True
    ):
        for piece, transcript in zip(batch, transcripts, strict=True):
            if piece.was_skipped and not is_recovered_speech(transcript, piece.samples, rate):
                continue
            transcript.nbest = transcript.nbest[:nbest]
            piece.recording.parts.append(shift(transcript, piece.first_sample / rate))
            rests += _undecoded_parts(piece, transcript, rate)
    return rests


def _undecoded_parts(piece: Piece, transcript: Transcript, rate: int) -> list[Piece]:
    """Return the parts of a piece that come after the end of its transcript."""
    done = round(transcript.end * rate)
    parts = [piece.part(done)]
    if transcript.skipped_until:
        resumed = round(transcript.skipped_until * rate)
        parts = [piece.part(done, resumed)._replace(was_skipped=True), piece.part(resumed)]
    return [part for part in parts if len(part.samples)]
