"""Transcribing PCM from standard input while it arrives."""

import io
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from asrlab.cli.output import Output, print_utf8
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import format_jsonl
from asrlab.runtime.engine import Engine
from asrlab.runtime.formats import as_record
from asrlab.runtime.inputs import Source
from asrlab.runtime.stream import ENDPOINT_SECONDS, Stream
from asrlab.runtime.transcript import Transcript, join

_LINE_FORMATS = ("text", "json", "ctm")  # these can be printed one utterance at a time
_PACKET_BYTES = 1 << 16
_PARTIAL_CHARACTERS = 79  # of a partial result, so that it fits one line of a terminal
_ERASE_LINE = "\r\x1b[K"

# How FLAC, Ogg, tagged MP3, NIST SPHERE and untagged MP3 begin.
_OTHER_FORMAT = re.compile(rb"fLaC|OggS|ID3|NIST_1A|\xff[\xe3\xf3\xfb].{11,36}(Xing|Info)", re.S)
_FORMAT_ADVICE = "send 16-bit mono PCM, bare or as WAV, or name a file"

_RIFF_HEADER_BYTES = 12
_CHUNK_HEADER_BYTES = 8  # a name and a size
_MAX_CHUNK_BYTES = 1 << 24
# A WAV's `fmt ` chunk: encoding, channels, sample rate, bytes per second and per frame, bits.
_FMT_CHUNK = struct.Struct("<HHIIHH")
_PCM_ENCODINGS = (1, 0xFFFE)  # plain and "extensible"


def transcribe_input(
    engine: Engine, rate: int | None, chunk: int | None, nbest: int, output: Output
) -> None:
    """Transcribe standard input: 16-bit mono PCM at `rate` Hz, or a WAV at its header's rate.

    Text, JSON and CTM on standard output are printed as each utterance ends, and JSON has the
    partial results too. Any other output is written whole when the input ends.
    """
    pcm = cast(io.BufferedReader, sys.stdin.buffer)
    source = Source("-", "-", Path("-"))
    if rate is None:
        rate = engine.acoustic.rate
    # Made before the first read, so that a model that cannot stream is refused without waiting.
    stream = Stream(engine, rate, chunk, ENDPOINT_SECONDS)
    header_rate = _skip_wav_header(pcm)
    if header_rate:
        stream = Stream(engine, header_rate, chunk, ENDPOINT_SECONDS)

    prints_at_once = output.format_name in _LINE_FORMATS and not output.folder
    utterances = []
    for result in _stream_results(stream, pcm):
        result.nbest = result.nbest[:nbest]
        if sys.stderr.isatty() and output.format_name != "json":
            _show_partial(result)
        if not prints_at_once:
            if result.final:
                utterances.append(result)
        elif output.format_name == "json":
            print_utf8(format_jsonl([{"final": result.final} | as_record(result)]))
        elif result.final and result.text:
            output.write([source], [result])
    if utterances:
        output.write([source], [join(utterances, utterances[-1].end, nbest)])


def _show_partial(result: Transcript) -> None:
    """Show the end of a partial result on the terminal's last line. A final one clears it."""
    text = "" if result.final else result.text[-_PARTIAL_CHARACTERS:]
    print(_ERASE_LINE + text, end="", file=sys.stderr, flush=True)


def _stream_results(stream: Stream, pcm: io.BufferedReader) -> Iterator[Transcript]:
    """Feed `pcm` to `stream` as it arrives, and yield the partial and final results.

    Ctrl-C while waiting for audio ends the stream as the end of input does, keeping its last words.
    """
    while True:
        try:
            packet = pcm.read1(_PACKET_BYTES)
        except KeyboardInterrupt:
            break
        if not packet:
            break
        yield from stream.feed(packet)
    yield from stream.finish()


def _skip_wav_header(pcm: io.BufferedReader) -> int | None:
    """Read past a WAV header and return its sample rate, or return None if the PCM is bare.

    Recorders write such a header before they know the length, so its lengths are ignored.
    """
    first_bytes = pcm.peek(_CHUNK_HEADER_BYTES)
    if not first_bytes:
        log.warning("standard input is empty")
    if _OTHER_FORMAT.match(first_bytes):
        raise AsrlabError(f"standard input is in another audio format; {_FORMAT_ADVICE}")
    if not first_bytes.startswith(b"RIFF"):
        return None
    pcm.read(_RIFF_HEADER_BYTES)
    fmt_chunk = _read_up_to_samples(pcm).ljust(_FMT_CHUNK.size)
    encoding, channels, rate, _, _, bits = _FMT_CHUNK.unpack_from(fmt_chunk)
    if encoding not in _PCM_ENCODINGS or channels != 1 or bits != 16:
        raise AsrlabError(f"standard input is another kind of WAV; {_FORMAT_ADVICE}")
    return int(rate)


def _read_up_to_samples(pcm: io.BufferedReader) -> bytes:
    """Read a WAV's chunks up to its first sample. Return the `fmt ` chunk, or else b""."""
    fmt_chunk = b""
    while True:
        header = pcm.read(_CHUNK_HEADER_BYTES)
        name = header[:4]
        if len(header) < _CHUNK_HEADER_BYTES or name == b"data":
            return fmt_chunk
        size = min(int.from_bytes(header[4:], "little"), _MAX_CHUNK_BYTES)
        content = pcm.read(size + size % 2)  # chunks are padded to an even length
        if name == b"fmt ":
            fmt_chunk = content
