"""What to transcribe, from the files, folders and manifests that a user names."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from asrlab.audio.containers import AUDIO_ENDINGS
from asrlab.audio.loading import Samples, count_channels, stream_audio
from asrlab.core.errors import AsrlabError
from asrlab.core.files import files_under, parse_json_object, read_lines

MANIFEST_ENDINGS = {".jsonl", ".json"}


@dataclass(frozen=True)
class Source:
    name: str  # the path as typed, or a manifest's id
    stem: str  # what files and CTM lines about it are called
    path: Path
    offset: float = 0.0
    duration: float | None = None
    channel: int | None = None
    text: str | None = None
    error: AsrlabError | None = None  # known before any reading, and reported in its turn

    def read(self, rate: int) -> Iterator[Samples]:
        if self.error:
            raise self.error
        yield from stream_audio(self.path, rate, self.offset, self.duration, self.channel)

    def channels(self) -> list["Source"]:
        """One source for each channel. A bad file stays one, and fails when it is read."""
        if self.error or self.channel is not None:
            return [self]
        try:
            return [replace(self, channel=i) for i in range(count_channels(self.path))]
        except AsrlabError:
            return [self]


def find_sources(names: Iterable[str], find_audio: Callable[[Path, str], Path]) -> Iterator[Source]:
    """`find_audio(manifest, name)` says where a file that a manifest names is."""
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
    found = (Path(name).relative_to(folder) for name in files_under(str(folder)))
    files = sorted(file for file in found if file.suffix.lower() in AUDIO_ENDINGS)
    if not files:
        raise AsrlabError(f"{folder}: the folder has no audio files")
    return [Source(str(folder / f), f.with_suffix("").as_posix(), folder / f) for f in files]


def _read_manifest(path: Path, find_audio: Callable[[Path, str], Path]) -> list[Source]:
    sources = []
    for number, line in read_lines(path):
        where = f"{path}, line {number}"
        try:
            row = parse_json_object(line, where)
            file = _field(row, "audio_filepath", str, where)
            if not file:
                raise AsrlabError(f"{where}: has no `audio_filepath`")
            offset, duration = (_field(row, key, float, where) for key in ("offset", "duration"))
            key = (
                None if row.get("id") is None else str(row["id"]).encode(errors="replace").decode()
            )
            channel = _field(row, "channel", int, where)
            part = (f"-{offset}" if offset else "") + ("" if channel is None else f"-c{channel}")
            extent = (offset or 0.0, None if offset is None else duration)
            rest = channel, _field(row, "text", str, where)
            sources.append(
                Source(
                    key or file + part,
                    key or Path(file).stem + part,
                    find_audio(path, file),
                    *extent,
                    *rest,
                )
            )
        except AsrlabError as error:
            sources.append(Source(where, path.stem, path, error=error))
    if not sources:
        raise AsrlabError(f"{path}: the manifest is empty")
    return sources


def _field(row: dict[str, Any], key: str, kind: type, where: str) -> Any:
    value = row.get(key)
    fits = type(value) is kind or (kind is float and type(value) is int)
    if value is not None and not (fits and (kind is str or 0 <= value < 1e9)):
        wanted = "text" if kind is str else "a number, 0 or more"
        raise AsrlabError(f"{where}: `{key}` must be {wanted}, not {value!r}")
    return value
