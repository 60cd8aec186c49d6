"""Starting `asrlab serve` on loopback, and the clients that its benchmark and load test share."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

import numpy as np
from websockets.asyncio.client import ClientConnection, connect

from asrlab import Recognizer
from asrlab.audio.loading import Samples
from asrlab.server.access import KEY_VARIABLE

HOST = "127.0.0.1"
ROUTE = "/v1/audio/transcriptions"
FORM_TYPE = {"Content-Type": "multipart/form-data; boundary=d3adb0undary"}
RATE = 16000  # Hz, of live audio
PACKET_SECONDS = 0.1
PACKET_BYTES = 2 * round(PACKET_SECONDS * RATE)


class Served(NamedTuple):
    """A running server."""

    port: int
    pid: int
    log: list[str]  # the lines that it has printed since it was ready


@contextmanager
def serve(model: str, *options: str) -> Iterator[Served]:
    """Run `asrlab serve` on a free port, and end it with SIGTERM."""
    command = [sys.executable, "-m", "asrlab", "serve", model, "--port", "0", *options]
    # The server chooses its own threads, whatever this process has chosen for itself.
    inherited = {name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name}
    environment = inherited | {KEY_VARIABLE: ""}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        try:
            served = Served(_read_port(process.stderr), process.pid, [])
            threading.Thread(target=served.log.extend, args=(process.stderr,), daemon=True).start()
            yield served
        finally:
            process.terminate()
            process.wait()
    if process.returncode:
        raise SystemExit(f"the server ended with status {process.returncode}")


def _read_port(log: Iterator[str]) -> int:
    lines = []
    for line in log:
        lines.append(line)
        found = re.fullmatch(r"serving .* at http://.*:(\d+)\n", line)
        if found:
            return int(found[1])
    raise SystemExit(f"the server did not start:\n{''.join(lines)}")


def as_form(content: bytes) -> bytes:
    """Return the body of a request whose file has this `content`."""
    start = b'--d3adb0undary\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    return start + content + b"\r\n--d3adb0undary--\r\n"


def post(connection: HTTPConnection, form: bytes) -> tuple[int, str | None]:
    """Send a request, and return its status, and its text if it has one."""
    connection.request("POST", ROUTE, form, FORM_TYPE)
    response = connection.getresponse()
    return response.status, json.loads(response.read()).get("text")


def as_pcm(samples: Samples) -> bytes:
    """Return a waveform as 16-bit PCM."""
    return np.round(np.clip(samples * 32768, -32768, 32767)).astype("<i2").tobytes()


def streamed_text(recognizer: Recognizer, pcm: bytes) -> str:
    """Return the text that a stream gives for `pcm` with no server."""
    stream = recognizer.stream(RATE)
    results = [*stream.feed(pcm), *stream.finish()]
    return " ".join(result for result in results if result.final and result)


class Conversation(NamedTuple):
    """What one live stream got. A delay runs from when a packet was due to be sent to its reply."""

    text: str
    delays: list[float]  # seconds, of all packets
    partial_delays: list[float]  # of those that brought a new partial result


async def open_stream(port: int) -> ClientConnection:
    """Open a WebSocket for audio at `RATE`."""
    websocket = await connect(f"ws://{HOST}:{port}/ws", proxy=None, ping_interval=None)
    await websocket.send(json.dumps({"config": {"sample_rate": RATE}}))
    return websocket


async def speak(port: int, pcm: bytes, wait_seconds: float = 0) -> Conversation:
    """After `wait_seconds`, send `pcm` as a microphone does: on time, whatever the replies do."""
    await asyncio.sleep(wait_seconds)
    packets = [pcm[first : first + PACKET_BYTES] for first in range(0, len(pcm), PACKET_BYTES)]
    websocket = await open_stream(port)
    due_times = time.monotonic() + PACKET_SECONDS * np.arange(1, len(packets) + 1)

    async def send() -> None:
        for packet, due in zip(packets, due_times.tolist(), strict=True):
            await asyncio.sleep(due - time.monotonic())
            await websocket.send(packet)
        await websocket.send('{"eof" : 1}')

    texts = []
    delays = []
    partial_delays = []
    last_partial = ""
    async with websocket, asyncio.TaskGroup() as group:
        group.create_task(send())
        for due in due_times.tolist():
            reply = json.loads(await websocket.recv())
            delays.append(time.monotonic() - due)
            texts.append(reply.get("text"))
            partial = reply.get("partial", "")
            if partial and partial != last_partial:
                partial_delays.append(delays[-1])
            last_partial = partial
        texts.append(json.loads(await websocket.recv())["text"])
    return Conversation(" ".join(filter(None, texts)), delays, partial_delays)
