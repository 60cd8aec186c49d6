"""One client's live audio on its way through the shared model, whether or not that can stream."""

from functools import partial
from typing import Protocol

from asrlab.audio.loading import Samples
from asrlab.runtime.pause_cutter import Cut, PauseCutter
from asrlab.runtime.stream import Stream
from asrlab.runtime.transcript import Transcript, join, shift
from asrlab.server.service import Service


class Live(Protocol):
    """A live transcription. Its results are those of a `Stream`."""

    async def feed(self, samples: Samples, seconds: float) -> list[Transcript]:
        """Take the next `seconds` of audio. Returns new results, partial and final."""

    async def finish(self) -> list[Transcript]:
        """End the audio. Returns the remaining results."""


async def start_live(service: Service, rate: int, nbest: int) -> Live:
    """Start a live transcription of audio at `rate` Hz, with at least `nbest` texts if it can."""
    if service.can_stream:
        return _Streaming(service, await service.run_live(partial(service.start_stream, rate)))
    cutter = await service.run_live(partial(PauseCutter, service.engine.acoustic, rate))
    return _AtPauses(service, cutter, nbest)


class _Streaming:
    def __init__(self, service: Service, stream: Stream) -> None:
        self._service = service
        self._stream = stream

    async def feed(self, samples: Samples, seconds: float) -> list[Transcript]:
        if not self._stream.accept(samples):  # most packets complete no chunk, and need no turn
            return []
        return await self._service.run_live(self._stream.advance, seconds)

    async def finish(self) -> list[Transcript]:
        return await self._service.run_live(self._stream.finish)


class _AtPauses:
    """Gives only final results: each utterance is decoded whole, in the batches of requests."""

    def __init__(self, service: Service, cutter: PauseCutter, nbest: int) -> None:
        self._service = service
        self._cutter = cutter
        self._nbest = nbest

    async def feed(self, samples: Samples, seconds: float) -> list[Transcript]:
        cuts = await self._service.run_live(partial(self._cutter.feed, samples), seconds)
        finals = [await self._decode(cut) for cut in cuts]
        return [final for final in finals if final]

    async def finish(self) -> list[Transcript]:
        return [
            await self._decode(cut) for cut in await self._service.run_live(self._cutter.finish)
        ]

    async def _decode(self, cut: Cut) -> Transcript:
        engine = self._service.engine
        turns = self._service.transcribe(engine, [cut.samples], nbest=self._nbest)
        parts = [part async for turn in turns for part in turn]
        return shift(join(parts, len(cut.samples) / engine.acoustic.rate, self._nbest), cut.start)
