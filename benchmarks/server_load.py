"""A long, rough load on `asrlab serve`: does it lose a valid request, and does its memory grow?

    python benchmarks/server_load.py MODEL AUDIO_FOLDER [--minutes 20]

It starts a server of its own on loopback. Valid uploads and live streams run beside clients that
drop their connections, stall, and send broken, oversized and overlong files. Each valid text must
be the one that `Recognizer` gives. The exit status is 1 if one is not, if a bad request gets the
wrong status, if the server logs anything or leaves a file, or if its memory or open files grow.
"""

import argparse
import asyncio
import io
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
import soundfile

from asrlab import AsrlabError, Recognizer
from asrlab.audio.endings import AUDIO_ENDINGS
from asrlab.audio.loading import load_audio
from server_clients import (
    FORM_TYPE,
    HOST,
    PACKET_BYTES,
    RATE,
    ROUTE,
    Served,
    as_form,
    as_pcm,
    open_stream,
    post,
    serve,
    speak,
    streamed_text,
)

_CLIPS = 60
_LONG_CLIPS = 30  # that are joined into one long upload
_MAX_MEGABYTES = 20
_MAX_MINUTES = 10
_IDLE_SECONDS = 5
_UPLOADERS = 8
_SPEAKERS = 8
_FAULT_PAUSE_SECONDS = 0.5  # between two faults of one kind
_MAX_GROWTH = 1.05  # of memory, from the second quarter of the run to the last


class Load:
    """The clients of one server. Each method plays one exchange, and says if it went as it must."""

    def __init__(self, served: Served, recognizer: Recognizer, files: Sequence[Path]) -> None:
        self._port = served.port
        clips = [load_audio(file, RATE) for file in files]
        self._uploads = []  # forms, each with its text
        for file in files:
            self._uploads.append((as_form(file.read_bytes()), recognizer.transcribe(file).text))
        long = np.concatenate([np.pad(clip, (0, RATE)) for clip in clips[:_LONG_CLIPS]])
        pcm = np.frombuffer(as_pcm(long[: (_MAX_MINUTES - 1) * 60 * RATE]), "<i2")
        self._long_upload = (as_form(_as_flac(pcm)), recognizer.transcribe(pcm).text)
        self._overlong = as_form(_as_flac(np.zeros((_MAX_MINUTES + 1) * 60 * RATE, np.int16)))
        self._oversized = as_form(bytes(_MAX_MEGABYTES * 10**6))
        self._talks: list[tuple[bytes, str | None]] = []
        for clip in clips:
            try:
                self._talks.append((as_pcm(clip), streamed_text(recognizer, as_pcm(clip))))
            except AsrlabError:  # the model cannot stream, so there is no text to compare with
                self._talks.append((as_pcm(clip), None))

    def valid_upload(self, rng: random.Random) -> bool:
        form, text = self._long_upload if rng.random() < 0.005 else rng.choice(self._uploads)
        return self._post(form) == (200, text)

    def valid_stream(self, rng: random.Random) -> bool:
        pcm, text = rng.choice(self._talks)
        found = asyncio.run(speak(self._port, pcm))
        return text is None or found.text == text

    def dropped_upload(self, rng: random.Random) -> bool:
        form, _ = rng.choice([self._long_upload, rng.choice(self._uploads)])
        sent = rng.choice([len(form), rng.randrange(len(form))])
        self._begin(form, sent).close()
        return True

    def dropped_stream(self, rng: random.Random) -> bool:
        async def drop() -> None:
            websocket = await open_stream(self._port)
            pcm, _ = rng.choice(self._talks)
            await websocket.send(pcm[: rng.randrange(20 * PACKET_BYTES)])
            await asyncio.sleep(rng.random() / 10)
            websocket.transport.abort()

        asyncio.run(drop())
        return True

    def stalled_upload(self, rng: random.Random) -> bool:
        form, _ = rng.choice(self._uploads)
        with closing(self._begin(form, len(form) // 2)) as connection:
            return connection.getresponse().status == 408

    def broken_form(self, rng: random.Random) -> bool:
        form, _ = rng.choice(self._uploads)
        return self._post(rng.choice([form[: len(form) // 2], rng.randbytes(5000)]))[0] == 400

    def damaged_audio(self, rng: random.Random) -> bool:
        """Overwrite bytes of a file's start. It may still be readable, but must not cause a 500."""
        form = bytearray(rng.choice(self._uploads)[0])
        start = form.index(b"\r\n\r\n") + 4
        for _ in range(5):
            form[start + rng.randrange(100)] = rng.randrange(256)
        return self._post(bytes(form))[0] in (200, 400, 413)

    def oversized_upload(self, rng: random.Random) -> bool:
        return self._post(self._oversized)[0] == 413

    def overlong_upload(self, rng: random.Random) -> bool:
        return self._post(self._overlong)[0] == 413

    def _connect(self) -> HTTPConnection:
        return HTTPConnection(HOST, self._port, timeout=300)

    def _post(self, form: bytes) -> tuple[int, str | None]:
        with closing(self._connect()) as connection:
            return post(connection, form)

    def _begin(self, form: bytes, sent: int) -> HTTPConnection:
        connection = self._connect()
        headers = FORM_TYPE | {"Content-Length": str(len(form))}
        connection.request("POST", ROUTE, form[:sent], headers)
        return connection


def _as_flac(pcm: np.ndarray) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, pcm, RATE, format="FLAC")
    return file.getvalue()


def _repeat(
    exchange: Callable[[random.Random], bool], pause_seconds: float, seed: int, end: float
) -> Counter[tuple[str, str]]:
    """Play an exchange again and again until `end`, and count its outcomes."""
    rng = random.Random(seed)
    outcomes: Counter[tuple[str, str]] = Counter()
    while time.monotonic() < end:
        try:
            outcome = "right" if exchange(rng) else "wrong"
        except Exception as error:
            outcome = type(error).__name__
        outcomes[exchange.__name__, outcome] += 1
        time.sleep(pause_seconds)
    return outcomes


def _run_clients(
    load: Load, server: psutil.Process, seconds: float
) -> tuple[Counter[tuple[str, str]], list[float]]:
    """Return the outcomes of all exchanges, and the server's megabytes at each second."""
    faults = [load.dropped_upload, load.dropped_stream, load.stalled_upload, load.broken_form]
    faults += [load.damaged_audio, load.oversized_upload, load.overlong_upload]
    clients = [(load.valid_upload, 0.0)] * _UPLOADERS + [(load.valid_stream, 0.0)] * _SPEAKERS
    clients += [(fault, _FAULT_PAUSE_SECONDS) for fault in faults]
    end = time.monotonic() + seconds
    megabytes = []
    with ThreadPoolExecutor(len(clients)) as pool:
        running = [pool.submit(_repeat, *client, seed, end) for seed, client in enumerate(clients)]
        while time.monotonic() < end:
            megabytes.append(server.memory_info().rss / 1e6)
            time.sleep(1)
    return sum((client.result() for client in running), Counter()), megabytes


def _check(served: Served, load: Load, seconds: float, temporary: Path) -> list[str]:
    """Put the server under load, print the figures, and return what went wrong."""
    server = psutil.Process(served.pid)
    load.valid_stream(random.Random(0))  # by its end the server has opened all that it keeps open
    files_before = server.num_fds()
    outcomes, megabytes = _run_clients(load, server, seconds)
    time.sleep(_IDLE_SECONDS)
    for (exchange, outcome), count in sorted(outcomes.items()):
        print(f"{exchange:<20}{outcome:<24}{count:>8}")
    quarters = [statistics.median(part) for part in np.array_split(megabytes, 4)]
    print("median MB by quarter:", *(f"{value:.0f}" for value in quarters))
    print(f"peak MB: {max(megabytes):.0f}; open files: {files_before}, then {server.num_fds()}")
    problems = [f"{exchange}: {outcome}" for exchange, outcome in outcomes if outcome != "right"]
    if quarters[3] > _MAX_GROWTH * quarters[1]:
        problems.append("memory grew")
    if server.num_fds() > files_before:
        problems.append("files or connections stayed open")
    if any(temporary.glob("asrlab-*")):
        problems.append("an upload was kept")
    if served.log:
        problems.append(f"the server logged:\n{''.join(served.log[:30])}")
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("audio", type=Path, help="a folder of clips, searched to any depth")
    parser.add_argument("--minutes", type=float, default=20)
    arguments = parser.parse_args()
    files = sorted(path for path in arguments.audio.rglob("*") if path.suffix in AUDIO_ENDINGS)
    files = random.Random(0).sample(files, min(_CLIPS, len(files)))
    if not files:
        raise SystemExit(f"{arguments.audio} has no audio files")
    limits = [
        f"--max-megabytes={_MAX_MEGABYTES}",
        f"--max-minutes={_MAX_MINUTES}",
        f"--idle-seconds={_IDLE_SECONDS}",
    ]
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["TMPDIR"] = temporary  # for the server
        with serve(arguments.model, *limits) as served:
            load = Load(served, Recognizer.load(arguments.model), files)
            problems = _check(served, load, 60 * arguments.minutes, Path(temporary))
    print("\n".join(problems) or "nothing was lost, and memory stayed level")
    raise SystemExit(bool(problems))


if __name__ == "__main__":
    main()
