"""Finding the recordings to transcribe in the files, folders and manifests that a user names."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from asrlab.audio.endings import select_recordings
from asrlab.audio.loading import Samples, count_channels, stream_audio
from asrlab.core.errors import AsrlabError
from asrlab.core.files import files_under, parse_json_object, read_lines

MANIFEST_ENDINGS = {".jsonl", ".json"}
_NUMBER_LIMIT = 1e9  # an offset, duration or channel must be below this

# Takes a manifest's path and an `audio_filepath` in it, and returns where that audio file is.
FindAudio = Callable[[Path, str], Path]


@dataclass(frozen=True)
class Source:
    """One recording to transcribe or align: an audio file, or a part or a channel of one."""

    name: str  # the path as typed, or a manifest's id
    stem: str  # names its output file and its CTM lines
    path: Path
    offset: float = 0.0  # seconds
    duration: float | None = None  # seconds; None: to the file's end
    channel: int | None = None  # counted from 0; None: all channels mixed
    text: str | None = None  # a manifest's transcript, for alignment
    error: AsrlabError | None = None  # found while listing; `read` raises it, to keep the order

    def read(self, rate: int) -> Iterator[Samples]:
        """Yield the audio in blocks of mono samples at `rate` Hz."""
        if self.error:
            raise self.error
        yield from stream_audio(self.path, rate, self.offset, self.duration, self.channel)

    def channels(self) -> list["Source"]:
        """Return a source for each channel. A bad file stays one, and fails when it is read."""
        if self.error or self.channel is not None:
            return [self]
        try:
            return [replace(self, channel=i) for i in range(count_channels(self.path))]
        except AsrlabError:
            return [self]


def find_sources(names: Iterable[str], find_audio: FindAudio) -> Iterator[Source]:
    """Yield the recordings that `names` stand for, in order. Each is a file, folder or manifest.

    A bad name or manifest line becomes a source with an `error`, so that it does not stop the rest.
    """
    for name in names:
        path = Path(name)
        try:
            if os.path.isdir(path):
                yield from _read_folder(path)
            elif path.suffix.lower() in MANIFEST_ENDINGS:
                yield from _read_manifest(path, find_audio)
            else:
                yield Source(name, path.stem, path)
        except AsrlabError as error:
            yield Source(name, path.stem, path, error=error)


def _read_folder(folder: Path) -> list[Source]:
    """Return the audio files at any depth under `folder`, sorted. Stems keep their subfolders."""
    files = [Path(name).relative_to(folder).as_posix() for name in files_under(str(folder))]
    audio_files = sorted(map(Path, select_recordings(files)))
    if not audio_files:
        raise AsrlabError(f"{folder}: the folder has no audio files")
    stem_counts = Counter(file.with_suffix("") for file in audio_files)
    sources = []
    for file in audio_files:
        stem = file.with_suffix("")
        if stem_counts[stem] > 1:  # `call.mp3` and `call.wav` keep their extensions
            stem = file
        sources.append(Source(str(folder / file), stem.as_posix(), folder / file))
    return sources


def _read_manifest(manifest: Path, find_audio: FindAudio) -> list[Source]:
    """Return a source for each line of a JSON Lines manifest."""
    sources = []
    for number, line in read_lines(manifest):
        where = f"{manifest}, line {number}"
        try:
            sources.append(_parse_line(line, where, manifest, find_audio))
        except AsrlabError as error:
            sources.append(Source(where, manifest.stem, manifest, error=error))
    if not sources:
        raise AsrlabError(f"{manifest}: the manifest is empty")
    return sources


def _parse_line(line: str, where: str, manifest: Path, find_audio: FindAudio) -> Source:
    """Return the source that one manifest line describes. `where` names the line in errors."""
    row = parse_json_object(line, where)
    file = _text_field(row, "audio_filepath", where)
    if not file:
        raise AsrlabError(f"{where}: has no `audio_filepath`")
    offset = _number_field(row, "offset", (int, float), where)
    duration = _number_field(row, "duration", (int, float), where)
    channel = _number_field(row, "channel", (int,), where)
    text = _text_field(row, "text", where)
    if offset is None:
        duration = None  # it then only describes the whole file, and may have been rounded

    clip_id = ""
    if row.get("id") is not None:
        clip_id = str(row["id"]).encode(errors="replace").decode()  # JSON allows lone surrogates
    suffix = ""  # tells apart the clips of one file that have no id
    if offset:
        suffix += f"-{offset}"
    if channel is not None:
        suffix += f"-c{channel}"
    return Source(
        name=clip_id or file + suffix,
        stem=clip_id or Path(file).stem + suffix,
        path=find_audio(manifest, file),
        offset=offset or 0.0,
        duration=duration,
        channel=channel,
        text=text,
    )


def _text_field(row: dict[str, Any], key: str, where: str) -> str | None:
    """Return the string under `key` in a manifest's row, or None if there is no value."""
    value = row.get(key)
    if value is None or isinstance(value, str):
        return value
    raise AsrlabError(f"{where}: `{key}` must be text, not {value!r}")


def _number_field(row: dict[str, Any], key: str, types: tuple[type, ...], where: str) -> Any:
    """Return the number under `key` in a manifest's row, or None if there is no value."""
    value = row.get(key)
    if value is None:
        return None
    if type(value) not in types or not 0 <= value < _NUMBER_LIMIT:  # `isinstance` would pass a bool
        raise AsrlabError(f"{where}: `{key}` must be a number, 0 or more, not {value!r}")
    return value
