"""Transcribing any number of recordings of any length, in batches and in bounded memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from asrlab.audio.loading import Samples
from asrlab.audio.pauses import split_at_pauses
from asrlab.core.errors import AsrlabError
from asrlab.data.batching import sorted_batches
from asrlab.data.config import BatchConfig
from asrlab.runtime.engine import Engine
from asrlab.runtime.transcript import Transcript, join, shift

_POOL_SECONDS = 600  # of audio that is read ahead and sorted by length

Blocks = Iterable[Samples]  # one recording, read on demand, at the model's rate


class Counted:
    """Blocks, with the number of samples read so far."""

    def __init__(self, blocks: Blocks) -> None:
        self.samples = 0
        self._blocks = blocks

    def __iter__(self) -> Iterator[Samples]:
        for block in self._blocks:
            self.samples += len(block)
            yield block


@dataclass
class _Recording:
    audio: Counted
    parts: list[Transcript] = field(default_factory=list)
    error: AsrlabError | None = None


def transcribe_recordings(
    engine: Engine, recordings: Iterable[Blocks], batching: BatchConfig, nbest: int = 1
) -> Iterator[Transcript | AsrlabError]:
    """A result for each recording, in order. One that cannot be read gives its error."""
    if nbest < 1:
        raise AsrlabError(f"nbest must be at least 1, not {nbest}")
    rate, piece_seconds = engine.acoustic.rate, engine.acoustic.config.piece_seconds
    pool: list[tuple[_Recording, int, Samples]] = []
    waiting: list[_Recording] = []
    pooled = 0

    def empty_pool() -> Iterator[Transcript | AsrlabError]:
        for indices in sorted_batches([len(piece) / rate for *_, piece in pool], batching):
            clips = [pool[i][2] for i in indices]
            found = engine.decode(engine.acoustic.encode(clips), clips, nbest > 1)
            for index, transcript in zip(indices, found, strict=True):
                owner, first, _ = pool[index]
                transcript.nbest = transcript.nbest[:nbest]
                owner.parts.append(shift(transcript, first / rate))
        for done in waiting:
            parts = sorted(done.parts, key=lambda part: part.start)
            yield done.error or join(parts, done.audio.samples / rate, nbest)
        pool.clear()
        waiting.clear()

    for blocks in recordings:
        recording = _Recording(Counted(blocks))
        try:
            for first, piece in split_at_pauses(recording.audio, rate, piece_seconds):
                pool.append((recording, first, piece))
                if (pooled := pooled + len(piece)) >= _POOL_SECONDS * rate:
                    yield from empty_pool()
                    pooled = 0
        except AsrlabError as error:
            recording.error = error
        waiting.append(recording)
    yield from empty_pool()
