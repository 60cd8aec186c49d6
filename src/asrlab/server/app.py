"""The routes of the server, as one ASGI app."""

from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from typing import Annotated

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute

from asrlab.runtime.transcript import Transcript, Word
from asrlab.server.access import Access
from asrlab.server.errors import Refusal
from asrlab.server.fields import Fields, parse_fields
from asrlab.server.guard import Guard
from asrlab.server.responses import SubtitleFormat, subtitles
from asrlab.server.service import Service
from asrlab.server.transcriptions import Transcriptions
from asrlab.server.vosk import serve_stream

_PAGE_FILES = {  # by path: the file in `page/`, and its media type
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/transcript.js": ("transcript.js", "text/javascript"),
    "/microphone.js": ("microphone.js", "text/javascript"),
    "/capture.js": ("capture.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_MAX_SUBTITLE_BYTES = 4_000_000  # about eight hours of words

_Seconds = Annotated[float, Field(ge=0, le=1e7)]


class _TimedWord(Fields):
    word: str
    start: _Seconds
    end: _Seconds


class _SubtitleRequest(Fields):
    """The words that the page shows, of a recording of `duration` seconds."""

    format: SubtitleFormat
    duration: _Seconds
    words: list[_TimedWord]


def build_app(service: Service, access: Access) -> Starlette:
    """Return the app that serves `service` to the clients that `access` allows."""
    routes: list[Route | WebSocketRoute] = [
        Route("/v1/audio/transcriptions", Transcriptions(service), methods=["POST"]),
        Route("/v1/models", partial(_models, service)),
        Route("/health", _health),
        Route("/metrics", partial(_metrics, service)),
        Route("/subtitles", partial(_subtitles, service), methods=["POST"]),
        *(Route(path, _page_file(*file)) for path, file in _PAGE_FILES.items()),
        # Vosk's own clients connect to an address with no path.
        *(WebSocketRoute(path, partial(serve_stream, service)) for path in ("/ws", "/")),
    ]
    guard = Middleware(
        Guard,
        access,
        service.limits,
        service.metrics,
        paths={route.path for route in routes},
        public_paths={"/health", *_PAGE_FILES},
    )
    return Starlette(
        routes=routes, middleware=[guard], exception_handlers={HTTPException: _http_error}
    )


async def _models(service: Service, request: Request) -> Response:
    model = {"id": service.name, "object": "model", "created": service.started}
    about = {"owned_by": "asrlab", "partial_results": service.can_stream}
    return JSONResponse({"object": "list", "data": [model | about]})


async def _health(request: Request) -> Response:
    return JSONResponse({"status": "ok"})


async def _metrics(service: Service, request: Request) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


async def _subtitles(service: Service, request: Request) -> Response:
    """Make subtitles of the words that the page shows, so that it need not send the audio again."""
    body = bytearray()
    with service.admit("requests"):
        async for part in request.stream():
            body += part
            if len(body) > _MAX_SUBTITLE_BYTES:
                message = f"the words are over {_MAX_SUBTITLE_BYTES:,} bytes; send fewer"
                raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "upload_too_large", message)
    given = parse_fields(_SubtitleRequest, bytes(body))
    words = [Word(word.word, word.start, word.end, confidence=1) for word in given.words]
    return subtitles(Transcript.of("", words=words, end=given.duration), given.format)


def _page_file(name: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = (files("asrlab.server") / "page" / name).read_bytes()

    async def endpoint(request: Request) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)

    return endpoint


async def _http_error(request: Request, error: Exception) -> Response:
    """Give Starlette's own errors, such as an unknown path or a broken form, OpenAI's form."""
    assert isinstance(error, HTTPException)
    status = HTTPStatus(error.status_code)
    response = Refusal(status, status.name.lower(), error.detail).response()
    response.headers.update(error.headers or {})
    return response
