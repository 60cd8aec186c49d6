"""Transcribing or aligning many recordings. A bad one does not stop the rest."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path

from asrlab.audio.loading import Samples
from asrlab.cli.output import Output
from asrlab.core.errors import AsrlabError
from asrlab.core.progress import Task, progress
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.texts.files import read_texts
from asrlab.project.list_settings import read_with_settings
from asrlab.project.sources import read_sources
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.align import align, require_ctc
from asrlab.runtime.engine import Engine
from asrlab.runtime.inputs import Source, find_sources
from asrlab.runtime.public import open_model
from asrlab.runtime.recordings import transcribe_recordings
from asrlab.runtime.stream import ENDPOINT_SECONDS, Stream, stream_recording
from asrlab.runtime.transcript import Transcript
from asrlab.search.config import DecodingConfig


def list_sources(
    names: Sequence[str], corpus_dir: Path | None, encoding: str | None, needs_text: bool
) -> list[Source]:
    """Return the recordings in the files, folders and lists `names`."""
    read_list = partial(
        read_sources, corpus_dir=corpus_dir, encoding=encoding, needs_text=needs_text
    )
    with progress("listing the recordings", None):
        return list(find_sources(names, read_list))


def transcribe(
    engine: Engine,
    groups: Sequence[Sequence[Source]],
    nbest: int,
    stream: bool,
    chunk: int | None,
    output: Output,
) -> None:
    """Transcribe recordings, and write them in order. A group holds one recording's channels.

    With `stream` each is decoded as if live, `chunk` encoder frames at a time, not in batches.
    """
    rate = engine.acoustic.rate
    with progress("transcribing", len(groups)) as report:
        reader = _AudioReader(rate, report)
        recordings = (reader.read(source) for group in groups for source in group)
        if stream:
            results = _stream_each(engine, recordings, rate, chunk, nbest)
        else:
            results = transcribe_recordings(engine, recordings, DecodingConfig(), nbest)
        for done, group in enumerate(groups, 1):
            output.write(group, [next(results) for _ in group])
            report(done)


class _AudioReader:
    """Reads recordings, and shows the total of audio read, so that one long file shows progress."""

    def __init__(self, rate: int, task: Task) -> None:
        self._rate = rate
        self._task = task
        self._samples_read = 0

    def read(self, source: Source) -> Iterator[Samples]:
        """Yield a recording in blocks of samples, at `rate` Hz."""
        for block in source.read(self._rate):
            self._samples_read += len(block)
            duration = timedelta(seconds=self._samples_read // self._rate)
            self._task.describe(f"{duration} of audio read")
            yield block


def _stream_each(
    engine: Engine,
    recordings: Iterable[Iterable[Samples]],
    rate: int,
    chunk: int | None,
    nbest: int,
) -> Iterator[Transcript | AsrlabError]:
    """Feed each recording to a new stream. Yield its transcript, or the error that stopped it."""
    for blocks in recordings:
        stream = Stream(engine, rate, chunk, ENDPOINT_SECONDS)
        try:
            yield stream_recording(stream, blocks, nbest)
        except AsrlabError as error:
            yield error


def align_all(
    model: str,
    device: str,
    language: str | None,
    vad: bool | None,
    sources: Sequence[Source],
    text_file: Path | None,
    encoding: str | None,
    output: Output,
) -> None:
    """Force-align each recording with its list's text, or a single one with `text_file`."""
    if text_file and len(sources) > 1:
        raise AsrlabError("TEXT_FILE goes with one audio file; a list has its own texts")
    given_text = _read_transcript(text_file, encoding) if text_file else None
    with progress("loading the model", None):
        acoustic = AcousticModel(open_model(model, language, vad), device)
    require_ctc(acoustic)
    with progress("aligning", len(sources)) as report:
        reader = _AudioReader(acoustic.rate, report)
        for done, source in enumerate(sources, 1):
            text = source.text if given_text is None else given_text
            output.write([source], [_align_one(acoustic, reader, source, text)])
            report(done)


def _read_transcript(path: Path, encoding: str | None) -> str:
    """Return the words of TEXT_FILE: plain text, or a timed transcript without its times."""

    def read(config: CustomConfig) -> str:
        entries = read_texts(path, config, "plain").entries
        if len({entry.recording or entry.id for entry in entries}) > 1:
            raise AsrlabError(f"{path}: has the texts of several recordings; give it as AUDIO")
        return " ".join(entry.text for entry in entries)

    return read_with_settings(path, encoding, read)


def _align_one(
    acoustic: AcousticModel, reader: _AudioReader, source: Source, text: str | None
) -> Transcript | AsrlabError:
    """Return `text` with the times of its words, or an error that names the recording."""
    if source.error:
        return source.error
    if text is None:
        return AsrlabError(f"{source.name}: has no text; name a TEXT_FILE or a list with texts")
    try:
        return align(acoustic, reader.read(source), text)
    except AsrlabError as error:
        message = str(error).removeprefix(f"{source.name}: ")
        return AsrlabError(f"{source.name}: {message}")
