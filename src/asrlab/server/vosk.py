"""The WebSocket for live audio, in the protocol of vosk-server.

A client may first send `{"config": {...}}`, which gets no reply. Each binary message of 16-bit mono
PCM gets exactly one: a partial result, or a final one if an utterance has ended. `{"eof": 1}` gets
the last result and closes the connection; `{"reset": 1}` gets it and goes on.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from starlette import status
from starlette.requests import ClientDisconnect
from starlette.websockets import WebSocket, WebSocketDisconnect

from asrlab.audio.files import scale_pcm
from asrlab.audio.loading import Samples
from asrlab.runtime.transcript import Transcript, join, shift
from asrlab.server.errors import Refusal, as_refusal, idle, invalid, stopping, too_long
from asrlab.server.fields import Fields, parse_fields
from asrlab.server.live import Live, start_live
from asrlab.server.service import Service

_PCM_TYPE = np.dtype("<i2")
_POLL_SECONDS = 0.5  # how often a stream that waits for audio sees whether the server is stopping
_CLOSE_CODES = {
    HTTPStatus.BAD_REQUEST: status.WS_1007_INVALID_FRAME_PAYLOAD_DATA,
    HTTPStatus.REQUEST_TIMEOUT: status.WS_1008_POLICY_VIOLATION,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: status.WS_1009_MESSAGE_TOO_BIG,
    HTTPStatus.INTERNAL_SERVER_ERROR: status.WS_1011_INTERNAL_ERROR,
    HTTPStatus.SERVICE_UNAVAILABLE: status.WS_1012_SERVICE_RESTART,
}

Reply = dict[str, Any]


class _Config(Fields):
    """A stream's settings. The defaults are vosk-server's."""

    sample_rate: Annotated[float, Field(ge=1000, le=1_000_000)] = 8000  # Hz
    words: bool = True
    max_alternatives: Annotated[int, Field(ge=0, le=100)] = 0


class _Command(Fields):
    """A text message."""

    config: _Config | None = None
    eof: bool = False
    reset: bool = False


class _Interrupted(Refusal):
    """The server ends a stream at a limit. What the stream has sent is still transcribed."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.status, refusal.code, str(refusal))


async def serve_stream(service: Service, websocket: WebSocket) -> None:
    """Transcribe what one client sends, until it ends, leaves or passes a limit."""
    with service.admit("streams"), suppress(WebSocketDisconnect):
        await websocket.accept()
        session = _Session(service)
        try:
            await _converse(service, websocket, session)
        except (WebSocketDisconnect, ClientDisconnect):
            raise
        except Exception as error:
            refusal = as_refusal(error)
            last = await session.finish() if isinstance(error, _Interrupted) else {}
            await websocket.send_json(last | refusal.body())
            await websocket.close(_CLOSE_CODES[refusal.status], refusal.code)


async def _converse(service: Service, websocket: WebSocket, session: "_Session") -> None:
    while True:
        message = await _next_message(service, websocket)
        if isinstance(message, bytes):
            with service.metrics.reply_seconds.time():
                await websocket.send_json(await session.feed(message))
            continue
        command = parse_fields(_Command, message)
        if command.config:
            session.configure(command.config)
        elif not (command.eof or command.reset):
            raise invalid(None, "a text message must have config, eof or reset; audio is binary")
        if command.eof or command.reset:
            await websocket.send_json(await session.finish())
        if command.eof:
            await websocket.close()
            return


async def _next_message(service: Service, websocket: WebSocket) -> bytes | str:
    """Wait for the client's next message, unless it stays idle or the server stops."""
    idle_seconds = service.limits.idle_seconds
    idle_at = time.monotonic() + idle_seconds
    while time.monotonic() < service.streams_end:
        if time.monotonic() >= idle_at:
            raise _Interrupted(idle(idle_seconds))
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                message = await websocket.receive()
            if message["type"] == "websocket.disconnect":
                raise WebSocketDisconnect
            content: bytes | None = message.get("bytes")
            return str(message["text"]) if content is None else content
    raise _Interrupted(stopping())


class _Session:
    """Turns one client's PCM into replies."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._config = _Config()
        self._live: Live | None = None  # from the first audio until `finish`
        self._live_start = 0.0  # seconds of audio before it
        self._seconds = 0.0  # of audio in all
        self._odd_byte = b""  # the first half of a sample that a message ended in
        self._partial = ""
        self._finals: list[Transcript] = []  # that are still to be sent

    def configure(self, config: _Config) -> None:
        """Take the settings that `config` names, and keep the others."""
        changed = self._config.model_copy(update=config.model_dump(exclude_unset=True))
        if self._live and changed.sample_rate != self._config.sample_rate:
            raise invalid("config.sample_rate", "config.sample_rate: must come before the audio")
        self._config = changed

    async def feed(self, pcm: bytes) -> Reply:
        """Take a message of audio, and return its one reply."""
        rate = round(self._config.sample_rate)
        if self._live is None:
            self._live = await start_live(self._service, rate, self._nbest())
            self._live_start = self._seconds
        samples = self._read_pcm(pcm)
        for first in range(0, len(samples), rate):  # by seconds, so that other streams have turns
            part = samples[first : first + rate]
            seconds = len(part) / rate
            if self._seconds + seconds > 60 * self._service.limits.minutes:
                raise _Interrupted(too_long(self._service.limits.minutes))
            self._seconds += seconds
            self._note(await self._live.feed(part, seconds))
            self._service.metrics.audio_seconds.labels("streams").inc(seconds)
        return self._final_reply() if self._finals else {"partial": self._partial}

    async def finish(self) -> Reply:
        """End the utterance, and return its final result, which may be empty."""
        if self._live:
            self._note(await self._live.finish())
        self._live = None
        self._odd_byte = b""
        return self._final_reply()

    def _read_pcm(self, pcm: bytes) -> Samples:
        content = self._odd_byte + pcm
        samples = np.frombuffer(content, _PCM_TYPE, len(content) // _PCM_TYPE.itemsize)
        self._odd_byte = content[samples.nbytes :]
        return scale_pcm(samples)

    def _note(self, results: Sequence[Transcript]) -> None:
        for result in results:
            self._partial = "" if result.final else result.text
            if result.final:
                self._finals.append(shift(result, self._live_start))

    def _final_reply(self) -> Reply:
        """Return the final results that have not been sent, as one."""
        final = join(self._finals, self._seconds, self._nbest())
        self._finals = []
        best: Reply = {"text": final.text}
        if self._config.words and final.words:
            best["result"] = [
                {"word": word.text, "start": word.start, "end": word.end, "conf": word.confidence}
                for word in final.words
            ]
        if not self._config.max_alternatives:
            return best
        scores = dict(final.nbest)
        best["confidence"] = round(scores.pop(final.text, 0.0), 3)
        others = [{"text": text, "confidence": round(score, 3)} for text, score in scores.items()]
        return {"alternatives": [best, *others][: self._nbest()]}

    def _nbest(self) -> int:
        return max(1, self._config.max_alternatives)
