"""`asrlab serve`: its arguments, and loading the model that it serves."""

import os
from importlib.util import find_spec
from typing import Annotated

import typer

from asrlab.cli.arguments import (
    Decoder,
    Device,
    Hotwords,
    Language,
    LanguageModelFile,
    Model,
    Precision,
    Vad,
    read_hotwords,
)
from asrlab.core.allocator import keep_freed_memory
from asrlab.core.errors import AsrlabError, needs_extra
from asrlab.core.progress import progress
from asrlab.core.threads import usable_cores
from asrlab.server.limits import DEFAULT_LIMITS, Limits

_EXTRA = ("greenlet", "prometheus_client", "python_multipart", "starlette", "uvicorn", "websockets")
_MAX_LIMIT = 1_000_000

Host = Annotated[str, typer.Option(help="Beyond loopback, ASRLAB_API_KEY must be set.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")]
NoApiKey = Annotated[
    bool, typer.Option("--no-api-key", help="Let anyone who can reach --host call the server.")
]
HostNames = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="A name that clients know the server by.")
]
Chunk = Annotated[int | None, typer.Option(help="Of streams, in encoder frames.")]
Megabytes = Annotated[float, typer.Option(min=0.001, help="Of one upload.")]
Minutes = Annotated[float, typer.Option(min=0.01, help="Of audio in one upload or stream.")]
IdleSeconds = Annotated[float, typer.Option(min=0.1, help="After which a client is dropped.")]
Places = Annotated[int, typer.Option(min=1, help="At one time; a further one gets 429.")]


def serve(
    model: Model,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    no_api_key: NoApiKey = False,
    allow_host: HostNames = None,
    language: Language = None,
    decoder: Decoder = None,
    lm: LanguageModelFile = None,
    hotwords: Hotwords = None,
    vad: Vad = None,
    chunk: Chunk = None,
    device: Device = "auto",
    precision: Precision = "auto",
    max_megabytes: Megabytes = DEFAULT_LIMITS.upload_megabytes,
    max_minutes: Minutes = DEFAULT_LIMITS.minutes,
    idle_seconds: IdleSeconds = DEFAULT_LIMITS.idle_seconds,
    max_requests: Places = DEFAULT_LIMITS.requests,
    max_streams: Places = DEFAULT_LIMITS.streams,
) -> None:
    """Serve a model: OpenAI's transcription route, Vosk's WebSocket at /ws, and a page at /."""
    missing = [name for name in _EXTRA if find_spec(name) is None]
    if missing:
        raise AsrlabError(f"without {missing[0]}, serve {needs_extra('server')}")
    limits = Limits(max_megabytes, max_minutes, idle_seconds, max_requests, max_streams)
    if not all(0 < value <= _MAX_LIMIT for value in limits):
        raise AsrlabError(f"each limit must be a number of at most {_MAX_LIMIT:,}")
    from asrlab.server.access import KEY_VARIABLE, Access, allowed_names, check_address

    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    check_address(host, key, no_api_key)
    names = allowed_names(allow_host or ())
    # Before the libraries load. The other half is for a second batch, or the clients' messages.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // 2)))
    keep_freed_memory(all_sizes=False)
    from asrlab.runtime.recognizer import load_engine
    from asrlab.server.running import listen, run
    from asrlab.server.service import Service

    with listen(host, port) as listener:  # first, so that a port in use costs no wait
        with progress("loading the model", None):
            phrases = read_hotwords(hotwords)
            engine = load_engine(model, device, decoder, lm, phrases, precision, language, vad)
            # A folder's place is not for clients to see.
            name = os.path.basename(os.path.abspath(model)) if os.path.exists(model) else model
            service = Service(engine, name, limits, chunk)
            service.warm_up()
        run(service, Access(key, names), listener)
