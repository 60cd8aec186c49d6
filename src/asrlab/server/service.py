"""The model as all clients share it: how many may use it at once, and the threads that run it.

Whole recordings and live streams have threads of their own, so that neither waits for a batch of
the other. A recording is decoded in *turns* of bounded length, between which other requests have
theirs. So a long one neither holds up the rest nor lies in memory whole.
"""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import lru_cache
from http import HTTPStatus
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from asrlab.audio.voice import has_speech
from asrlab.core.errors import AsrlabError
from asrlab.core.threads import usable_cores
from asrlab.runtime.engine import Engine
from asrlab.runtime.lockstep import run_in_lockstep, sharing_batches
from asrlab.runtime.recordings import (
    Blocks,
    CountedBlocks,
    Piece,
    PooledRecording,
    decode_pool,
    split_recording,
)
from asrlab.runtime.stream import ENDPOINT_SECONDS, Stream
from asrlab.runtime.timing import align_tokens
from asrlab.runtime.transcript import Transcript
from asrlab.search.base import stream_chunk
from asrlab.search.config import DecodingConfig
from asrlab.search.interface.network import WindowNetwork
from asrlab.server.batcher import Batcher
from asrlab.server.errors import Refusal, stopping
from asrlab.server.limits import Limits
from asrlab.server.metrics import Metrics

Result = TypeVar("Result")
Kind = Literal["requests", "streams"]

TURN_SECONDS = 120  # of one recording's audio
_POOL_SECONDS = 240  # of turns that are sorted into batches together
_LOCKSTEP_SECONDS = 30  # of streams' packets that are fed together
_READER_THREADS = 4  # several, so that measuring a long upload holds up no other
_LANGUAGES_KEPT = 4
_STOP_SECONDS = 3  # that streams get to end by themselves when the server stops


class _Turn(NamedTuple):
    """The next pieces of one recording."""

    engine: Engine
    nbest: int
    recording: PooledRecording
    pieces: list[Piece]


class Service:
    """A loaded model, known to clients as `name`. `chunk` is that of its streams."""

    def __init__(self, engine: Engine, name: str, limits: Limits, chunk: int | None = None) -> None:
        self.engine = engine
        self.name = name
        self.limits = limits
        self.metrics = Metrics()
        self.started = int(time.time())
        self.streams_end = math.inf  # by `time.monotonic`; it is set when the server stops
        self.can_stream = _can_stream(engine)
        self._chunk = chunk
        self._stream_engine = sharing_batches(engine)
        if chunk is not None:
            self.start_stream(engine.acoustic.rate)  # refuses a chunk that the model cannot have
        self._active: Counter[Kind] = Counter()
        self._readers = ThreadPoolExecutor(_READER_THREADS)
        self._with_language = lru_cache(_LANGUAGES_KEPT)(self._make_engine)
        sizes = self.metrics.batch_size
        self._turns = Batcher(
            _decode_turns, _POOL_SECONDS, sizes.labels("requests"), _decoding_threads(engine)
        )
        self._packets: Batcher[Callable[[], Any], Any] = Batcher(
            run_in_lockstep, _LOCKSTEP_SECONDS, sizes.labels("streams")
        )

    def warm_up(self) -> None:
        """Run the model on noise, so that no client waits for compiled code to load."""
        acoustic = self.engine.acoustic
        noise = np.random.default_rng(0).normal(0, 0.1, acoustic.rate).astype(np.float32)
        encoded = acoustic.encode([noise])
        search = self.engine.search
        search.search_clips(encoded)
        align_tokens(np.zeros((2, 2), np.float32), np.zeros(2), 1, [1], 0)
        if self.can_stream:
            search.best(search.advance([search.start()], encoded)[0])
        if acoustic.config.vad:
            has_speech(noise, acoustic.rate)

    def stop(self) -> None:
        """Admit no more work, and have the open streams end soon."""
        self.streams_end = time.monotonic() + _STOP_SECONDS

    @contextmanager
    def admit(self, kind: Kind) -> Iterator[None]:
        """Hold one of the places for requests or for streams, or refuse at once if none is free."""
        if self.streams_end < math.inf:
            raise stopping()
        limit = self.limits.requests if kind == "requests" else self.limits.streams
        if self._active[kind] >= limit:
            message = f"the server is full, at {limit} {kind}; try again, or raise --max-{kind}"
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"too_many_{kind}", message)
        self._active[kind] += 1
        try:
            with self.metrics.active.labels(kind).track_inprogress():
                yield
        finally:
            self._active[kind] -= 1

    async def engine_for(self, language: str) -> Engine:
        """Return the engine for speech in `language`, from a model that can be told which."""
        return await asyncio.wrap_future(self._readers.submit(self._with_language, language))

    async def transcribe(
        self, engine: Engine, blocks: Blocks, turn_seconds: float = TURN_SECONDS, nbest: int = 1
    ) -> AsyncIterator[list[Transcript]]:
        """Yield the transcripts of a recording's pieces, in order, a turn at a time."""
        rate = engine.acoustic.rate
        recording = PooledRecording(CountedBlocks(blocks))
        found = split_recording(engine.acoustic, recording.audio)
        pieces = (Piece(recording, first_sample, samples) for first_sample, samples in found)
        seconds = turn_seconds
        while seconds >= turn_seconds:
            reading = self._readers.submit(_take_pieces, pieces, turn_seconds * rate)
            taken = await asyncio.wrap_future(reading)
            if not taken:
                return
            seconds = sum(len(piece.samples) for piece in taken) / rate
            yield await self._turns.submit(_Turn(engine, nbest, recording, taken), seconds)

    def start_stream(self, rate: int) -> Stream:
        """Return a stream of audio at `rate` Hz, which shares batches when `run_live` feeds it."""
        return Stream(self._stream_engine, rate, self._chunk, ENDPOINT_SECONDS)

    async def run_live(self, work: Callable[[], Result], seconds: float = 0) -> Result:
        """Call `work`, which feeds one stream `seconds` of audio, beside that of other streams."""
        result: Result = await self._packets.submit(work, seconds)
        return result

    def _make_engine(self, language: str) -> Engine:
        network = self.engine.context.network
        assert isinstance(network, WindowNetwork)
        engine = copy(self.engine)
        engine.context = replace(engine.context, network=network.with_language(language))
        return engine.with_settings({})


def _decoding_threads(engine: Engine) -> int:
    """Return how many batches of recordings are decoded at once.

    The voice detector and the word times use one core, so two batches on half of the cores each
    are faster than one on all.
    """
    backend = engine.acoustic.backend
    has_room_for_two = not backend.on_gpu and 2 * backend.threads <= usable_cores()
    return 2 if has_room_for_two else 1


def _can_stream(engine: Engine) -> bool:
    config = engine.acoustic.config
    try:
        stream_chunk(config.model, engine.acoustic.family, config.features)
    except AsrlabError:
        return False
    return True


def _take_pieces(pieces: Iterator[Piece], sample_count: float) -> list[Piece]:
    """Read pieces until they have `sample_count` samples, or the recording ends."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        sample_count -= len(piece.samples)
        if sample_count <= 0:
            break
    return taken


def _decode_turns(turns: Sequence[_Turn]) -> list[list[Transcript] | Exception]:
    """Return the transcripts of each turn's pieces. A turn that fails takes no other with it."""
    pools: dict[tuple[Engine, int], list[Piece]] = defaultdict(list)
    for turn in turns:
        turn.recording.parts.clear()
        pools[turn.engine, turn.nbest] += turn.pieces
    try:
        for (engine, nbest), pool in pools.items():
            decode_pool(engine, pool, DecodingConfig(), nbest)
    except Exception as error:
        if len(turns) == 1:
            return [error]
        return [_decode_turns([turn])[0] for turn in turns]
    return [sorted(turn.recording.parts, key=lambda part: part.start) for turn in turns]
