"""The server under load: 16 clients against `transcribe`, and the delay of 50 live streams.

The model is `an4_u2`, which is trained unless SERVER_BUNDLE names a bundle or an export. The audio
is AN4's test set; AN4_DIR names a copy of the corpus. Each stream lasts STREAM_SECONDS, or else 60.
The clients run in this process, on the same cores as the server.
"""

import asyncio
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil

from asrlab import Recognizer
from asrlab.audio.loading import load_audio, measure_seconds
from server_clients import (
    HOST,
    RATE,
    Conversation,
    Served,
    as_form,
    as_pcm,
    post,
    serve,
    speak,
    streamed_text,
)
from speed import runs
from speed.timing import Row, compare, require

CLIENTS = 16
STREAMS = 50

_ROUNDS = 5
_PASSES = 3  # over the files in each round, so that its start and end count for little
_PAUSE_SECONDS = (0.3, 1.5)  # between the clips of a stream; some end an utterance, some do not
_MAX_DELAY_SECONDS = 2  # of any reply, in a stream that keeps up
_CHECKED_STREAMS = 5


def server_rows() -> Iterator[Row]:
    """Yield the throughput of requests, and the delay of streams."""
    if os.environ.get("SERVER_BUNDLE"):
        if not os.environ.get("AN4_DIR"):
            raise SystemExit("SERVER_BUNDLE needs AN4_DIR, for the audio")
        model = Path(os.environ["SERVER_BUNDLE"])
        corpus = Path(os.environ["AN4_DIR"])
    else:
        project, corpus = runs.train_an4("an4_u2", "an4_u2")
        model = project / "results/model"
    files = sorted(path for path in corpus.glob("**/an4test_clstk/*/*") if path.is_file())
    if not files:
        raise SystemExit(f"{corpus} has no clips in an4test_clstk")
    recognizer = Recognizer.load(model, device="cpu")
    with serve(str(model), "--device", "cpu") as served:
        row = _request_row(served, recognizer, files * _PASSES)
        command_seconds = _time_command(model, files * _PASSES)
        row.details["against_whole_command"] = command_seconds / row.details["seconds"]
        yield row
        yield _stream_row(served, recognizer, files)


def _request_row(served: Served, recognizer: Recognizer, files: Sequence[Path]) -> Row:
    """Time clients that each send file after file, against the work of `transcribe` once loaded."""
    own = threading.local()
    texts: dict[str, list[object]] = {}

    def send(file: Path) -> str | None:
        if not hasattr(own, "connection"):
            own.connection = HTTPConnection(HOST, served.port)
        return post(own.connection, as_form(file.read_bytes()))[1]

    def through_server() -> None:
        with ThreadPoolExecutor(CLIENTS) as clients:
            texts["server"] = list(clients.map(send, files))

    def directly() -> None:
        texts["transcribe"] = list(recognizer.transcribe_many(files))

    row = compare(
        f"Server, {CLIENTS} clients", "transcribe", 0.8, through_server, directly, _ROUNDS
    )
    require(texts["server"] == texts["transcribe"], "texts")
    audio_seconds = sum(measure_seconds(file) for file in files)
    row.details["times_real_time"] = audio_seconds / row.details["seconds"]
    return row


def _time_command(model: Path, files: Sequence[Path]) -> float:
    """Return the seconds that `asrlab transcribe` takes on `files`, with its start-up."""
    command = [sys.executable, "-m", "asrlab", "transcribe", "--device", "cpu", str(model)]
    command += map(str, files)
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def _stream_row(served: Served, recognizer: Recognizer, files: Sequence[Path]) -> Row:
    """Measure the 95th percentile of the delay of new partial results, in seconds."""
    seconds = float(os.environ.get("STREAM_SECONDS", "60"))
    rng = np.random.default_rng(0)
    clips = [as_pcm(load_audio(file, RATE)) for file in files]
    recordings = [_talk(clips, seconds, rng) for _ in range(STREAMS)]

    async def all_at_once() -> list[Conversation]:
        return await asyncio.gather(*(speak(served.port, pcm, rng.random()) for pcm in recordings))

    server = psutil.Process(served.pid)
    server.cpu_percent()
    conversations = asyncio.run(all_at_once())
    cores = server.cpu_percent() / 100
    wanted = [streamed_text(recognizer, pcm) for pcm in recordings[:_CHECKED_STREAMS]]
    require([found.text for found in conversations[:_CHECKED_STREAMS]] == wanted, "live texts")
    partial_delays = [delay for found in conversations for delay in found.partial_delays]
    require(bool(partial_delays), "partial results")
    worst = max(max(found.delays) for found in conversations)
    details = {
        "partials": len(partial_delays),
        "median_seconds": float(np.median(partial_delays)),
        "worst_seconds": worst,
        "server_cores": cores,
    }
    return Row(
        f"Server, {STREAMS} streams: 95% of partials",
        "one second",
        float(np.percentile(partial_delays, 95)),
        target=0.3,
        at_most=True,
        details=details,
        sound=worst < _MAX_DELAY_SECONDS,
    )


def _talk(clips: Sequence[bytes], seconds: float, rng: np.random.Generator) -> bytes:
    """Return `seconds` of PCM: random clips, with pauses between them."""
    size = 2 * round(seconds * RATE)
    pcm = b""
    while len(pcm) < size:
        pause = bytes(2 * round(rng.uniform(*_PAUSE_SECONDS) * RATE))
        pcm += clips[int(rng.integers(len(clips)))] + pause
    return pcm[:size]
