"""Transcribing standard input, whole or while it arrives."""

import io
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

from asrlab.audio.loading import Resampler, Samples
from asrlab.audio.piped import PipedAudio, read_pipe
from asrlab.cli.output import Output, print_utf8
from asrlab.core.files import format_jsonl
from asrlab.runtime.engine import Engine
from asrlab.runtime.formats import as_record
from asrlab.runtime.inputs import Source
from asrlab.runtime.recordings import transcribe_recordings
from asrlab.runtime.stream import ENDPOINT_SECONDS, Stream
from asrlab.runtime.transcript import Transcript, join
from asrlab.search.config import DecodingConfig

_LINE_FORMATS = ("text", "json", "ctm")  # these can be printed one utterance at a time
_PARTIAL_CHARACTERS = 79  # of a partial result, so that it fits one line of a terminal
_ERASE_LINE = "\r\x1b[K"
_SOURCE = Source("-", "-", Path("-"))


def transcribe_whole_input(engine: Engine, rate: int | None, nbest: int, output: Output) -> None:
    """Transcribe standard input as a file is. `rate`, in Hz, is for bare PCM."""
    audio = _read_input(engine, rate, live=False)
    blocks = Resampler(audio.rate, engine.acoustic.rate).convert_all(audio.blocks)
    output.write([_SOURCE], list(transcribe_recordings(engine, [blocks], DecodingConfig(), nbest)))


def transcribe_input(
    engine: Engine, rate: int | None, chunk: int | None, nbest: int, output: Output
) -> None:
    """Transcribe standard input while it arrives. `rate`, in Hz, is for bare PCM.

    Text, JSON and CTM on standard output are printed as each utterance ends, and JSON has the
    partial results too. Any other output is written whole when the input ends.
    """
    # Made before the first read, so that a model that cannot stream is refused without waiting.
    Stream(engine, engine.acoustic.rate if rate is None else rate, chunk, ENDPOINT_SECONDS)
    audio = _read_input(engine, rate, live=True)
    stream = Stream(engine, audio.rate, chunk, ENDPOINT_SECONDS)

    prints_at_once = output.format_name in _LINE_FORMATS and not output.folder
    utterances = []
    for result in _stream_results(stream, audio.blocks):
        result.nbest = result.nbest[:nbest]
        if sys.stderr.isatty() and output.format_name != "json":
            _show_partial(result)
        if not prints_at_once:
            if result.final:
                utterances.append(result)
        elif output.format_name == "json":
            print_utf8(format_jsonl([{"final": result.final} | as_record(result)]))
        elif result.final and result.text:
            output.write([_SOURCE], [result])
    if utterances:
        output.write([_SOURCE], [join(utterances, utterances[-1].end, nbest)])


def _read_input(engine: Engine, rate: int | None, live: bool) -> PipedAudio:
    pcm_rate = engine.acoustic.rate if rate is None else rate
    return read_pipe(cast(io.BufferedReader, sys.stdin.buffer), pcm_rate, live)


def _show_partial(result: Transcript) -> None:
    """Show the end of a partial result on the terminal's last line. A final one clears it."""
    text = "" if result.final else result.text[-_PARTIAL_CHARACTERS:]
    print(_ERASE_LINE + text, end="", file=sys.stderr, flush=True)


def _stream_results(stream: Stream, blocks: Iterable[Samples]) -> Iterator[Transcript]:
    """Feed `blocks` to `stream` as they arrive, and yield the partial and final results."""
    for block in blocks:
        yield from stream.feed(block)
    yield from stream.finish()
