"""Transcribing PCM from standard input while it arrives."""

import io
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from asrlab.cli.batch import Output, show
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import format_jsonl
from asrlab.runtime.engine import Engine
from asrlab.runtime.formats import as_record
from asrlab.runtime.inputs import Source
from asrlab.runtime.stream import ENDPOINT_SECONDS, Stream
from asrlab.runtime.transcript import Transcript, join

_OTHER_FORMAT = re.compile(rb"fLaC|OggS|ID3|NIST_1A|\xff[\xe3\xf3\xfb].{11,36}(Xing|Info)", re.S)


def transcribe_input(
    engine: Engine, rate: int | None, chunk: int | None, nbest: int, output: Output
) -> None:
    """Text, JSON and CTM come out at once. The other formats come at the end."""
    pcm, source = cast(io.BufferedReader, sys.stdin.buffer), Source("-", "-", Path("-"))
    stream = Stream(engine, engine.acoustic.rate if rate is None else rate, chunk, ENDPOINT_SECONDS)
    if header_rate := _skip_header(pcm):
        stream = Stream(engine, header_rate, chunk, ENDPOINT_SECONDS)
    at_once, held = output.name in ("text", "json", "ctm") and not output.folder, []
    for result in _results(stream, pcm):
        result.nbest = result.nbest[:nbest]
        if sys.stderr.isatty() and output.name != "json":
            partial = "" if result.final else result[-79:]
            print(f"\r\x1b[K{partial}", end="", file=sys.stderr, flush=True)
        if at_once and output.name == "json":
            show(format_jsonl([{"final": result.final} | as_record(result)]))
        elif result.final and not at_once:
            held.append(result)
        elif result.final and result:
            output.write([source], [result])
    if held:
        output.write([source], [join(held, held[-1].end, nbest)])


def _results(stream: Stream, pcm: io.BufferedReader) -> Iterator[Transcript]:
    """Ctrl-C while waiting for audio ends the stream, and keeps its last words."""
    while True:
        try:
            packet = pcm.read1(1 << 16)
        except KeyboardInterrupt:
            break
        if not packet:
            break
        yield from stream.feed(packet)
    yield from stream.finish()


def _skip_header(pcm: io.BufferedReader) -> int | None:
    """Recorders put a WAV header, often with no length, before their PCM. Returns its rate."""
    if not (start := pcm.peek(8)):
        log.warning("standard input is empty")
    advice = "send 16-bit mono PCM, bare or as WAV, or name a file"
    if _OTHER_FORMAT.match(start):
        raise AsrlabError(f"standard input is in another audio format; {advice}")
    if not start.startswith(b"RIFF"):
        return None
    pcm.read(12)
    layout = b""
    while len(head := pcm.read(8)) == 8 and head[:4] != b"data":
        size = min(int.from_bytes(head[4:], "little"), 1 << 24)
        content = pcm.read(size + size % 2)
        layout = content if head[:4] == b"fmt " else layout
    kind, channels, rate, _, _, bits = struct.unpack("<HHIIHH", layout[:16].ljust(16))
    if kind not in (1, 0xFFFE) or (channels, bits) != (1, 16):
        raise AsrlabError(f"standard input is another kind of WAV; {advice}")
    return int(rate)
