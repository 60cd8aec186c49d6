"""`POST /v1/audio/transcriptions`: OpenAI's route for transcribing a recording."""

import json
from collections.abc import AsyncIterator
from contextlib import closing
from typing import Annotated, Any, Literal

from pydantic import Field
from starlette.datastructures import FormData, UploadFile
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from asrlab.core.errors import AsrlabError
from asrlab.runtime.engine import Engine
from asrlab.runtime.transcript import Transcript, join
from asrlab.search.capabilities import Capability
from asrlab.server.errors import as_refusal, invalid
from asrlab.server.fields import Fields, parse_fields
from asrlab.server.responses import ResponseFormat, render, word_records
from asrlab.server.service import TURN_SECONDS, Service
from asrlab.server.uploads import Upload
from asrlab.text.language import check_language, primary_language
from asrlab.text.scripts import join_phrases

WARNING_HEADER = "Asrlab-Warning"

_MAX_FIELDS = 200
_MAX_FIELD_BYTES = 16_000
_STREAMED_TURN_SECONDS = 30  # shorter than other turns, so that the first words come sooner
_EVENT_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store")]

Turns = AsyncIterator[list[Transcript]]


class _Options(Fields):
    """The fields beside `file`. Any `model` means the one that is served."""

    response_format: ResponseFormat = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = Field(default_factory=list)
    language: str | None = None
    stream: bool = False
    prompt: str = ""
    temperature: Annotated[float, Field(ge=0, le=1)] = 0


class Transcriptions:
    """The route, as an ASGI app: it holds its place and its upload until the response has ended."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with self._service.admit("requests"):
            async with request.form(
                max_files=1, max_fields=_MAX_FIELDS, max_part_size=_MAX_FIELD_BYTES
            ) as form:
                await self._answer(request, form, send)

    async def _answer(self, request: Request, form: FormData, send: Send) -> None:
        service = self._service
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise invalid("file", "file: is missing; send the recording as multipart/form-data")
        options = _read_options(form)
        engine = await self._choose_engine(options.language)
        upload = Upload(file, engine.acoustic.rate, service.limits.minutes)
        turn_seconds = _STREAMED_TURN_SECONDS if options.stream else TURN_SECONDS
        with closing(upload.blocks()) as blocks:
            turns = _while_connected(request, service.transcribe(engine, blocks, turn_seconds))
            if options.stream:
                await _send_events(_events(turns, upload, options, engine), send)
            else:
                parts = [part async for turn in turns for part in turn]
                language = engine.acoustic.config.language or options.language
                granularities = options.timestamp_granularities
                response = render(
                    parts, upload.seconds, options.response_format, granularities, language
                )
                for warning in _warnings(upload, options, engine):
                    response.headers.append(WARNING_HEADER, warning)
                await response(request.scope, request.receive, send)
        service.metrics.audio_seconds.labels("requests").inc(upload.seconds)

    async def _choose_engine(self, language: str | None) -> Engine:
        engine = self._service.engine
        try:
            check_language(language)
            if language and Capability.MULTITASK in engine.acoustic.capabilities:
                return await self._service.engine_for(language)
        except AsrlabError as error:
            raise invalid("language", str(error)) from None
        return engine


def _read_options(form: FormData) -> _Options:
    """Check the form's fields. An empty one counts as absent, and a list's name may end in []."""
    values: dict[str, object] = {name: value for name, value in form.items() if value != ""}
    name = "timestamp_granularities"
    values[name] = form.getlist(f"{name}[]") + form.getlist(name)
    options = parse_fields(_Options, values)
    if options.stream and options.response_format not in ("json", "text"):
        raise invalid("stream", "stream: needs the response_format json or text")
    return options


def _warnings(upload: Upload, options: _Options, engine: Engine) -> list[str]:
    """Say what is wrong with the recording, and which of the options have had no effect."""
    warnings = [f"file: {flaw.text}" for flaw in upload.flaws]
    if options.prompt:
        warnings.append("prompt: is not used; start the server with --hotwords")
    if options.temperature:
        warnings.append("temperature: is not used, as no search samples")
    has_times = options.response_format == "verbose_json" or options.stream
    if options.timestamp_granularities and not has_times:
        warnings.append("timestamp_granularities: needs the response_format verbose_json")
    own = engine.acoustic.config.language
    differs = own and primary_language(own) != primary_language(options.language or own)
    if differs and Capability.MULTITASK not in engine.acoustic.capabilities:
        warnings.append(f"language: the model knows only {own}")
    return warnings


async def _while_connected(request: Request, turns: Turns) -> Turns:
    """Pass the turns on, but read and decode no further one for a client that has left."""
    async for turn in turns:
        yield turn
        if await request.is_disconnected():
            raise ClientDisconnect


async def _events(
    turns: Turns, upload: Upload, options: _Options, engine: Engine
) -> AsyncIterator[dict[str, Any]]:
    """Yield an event with the new text of each turn, and a last one with the whole text."""
    text = ""
    async for parts in turns:
        new = join(parts, upload.seconds, 1)
        if not new:
            continue
        longer = join_phrases([text, new.text]) if text else new.text
        event: dict[str, Any] = {"type": "transcript.text.delta", "delta": longer[len(text) :]}
        if "word" in options.timestamp_granularities and new.words is not None:
            event["words"] = word_records(new)
        text = longer
        yield event
    warnings = _warnings(upload, options, engine)
    duration = round(upload.seconds, 3)
    yield {"type": "transcript.text.done", "text": text, "duration": duration, "warnings": warnings}


async def _send_events(events: AsyncIterator[dict[str, Any]], send: Send) -> None:
    """Send server-sent events. An error before the first gets its status, a later one an event."""

    async def send_event(event: dict[str, Any]) -> None:
        body = f"data: {json.dumps(event)}\n\n".encode()
        await send({"type": "http.response.body", "body": body, "more_body": True})

    first = await anext(events)
    await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
    await send_event(first)
    try:
        async for event in events:
            await send_event(event)
    except ClientDisconnect:
        raise
    except Exception as error:
        await send_event(as_refusal(error).body())
    await send({"type": "http.response.body"})
