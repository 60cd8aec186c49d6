"""Finding the recordings to transcribe in the files, folders and lists that a user names."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from asrlab.audio.endings import select_recordings
from asrlab.audio.loading import Samples, count_channels, stream_audio
from asrlab.core.errors import AsrlabError
from asrlab.core.files import files_under
from asrlab.data.manifest import Rejected, Utterance


@dataclass(frozen=True)
class Source:
    """One recording to transcribe or align: an audio file, or a part or a channel of one."""

    name: str  # the path as typed, or a list's id
    stem: str  # names its output file and its CTM lines
    path: Path
    offset: float = 0.0  # seconds
    duration: float | None = None  # seconds; None: to the file's end
    channel: int | None = None  # counted from 0; None: all channels mixed
    text: str | None = None  # a list's transcript, for alignment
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


def clip_source(item: Utterance | Rejected, root: Path) -> Source:
    """Return the source for a clip of the corpus in `root`, or for a row that gives no clip."""
    if isinstance(item, Rejected):
        return Source(item.id, item.id, root, error=AsrlabError(f"{item.id}: {item.reason}"))
    offset, duration, channel = item.extent
    if duration == math.inf:
        duration = None
    path = root / item.audio_filepath
    return Source(item.id, item.id, path, offset, duration, channel, item.text)


def find_sources(
    names: Iterable[str], read_list: Callable[[Path], list[Source] | None]
) -> Iterator[Source]:
    """Yield the recordings that `names` stand for, in order. Each is a file, folder or list.

    `read_list` returns the sources of a list or a corpus, and None for audio or a folder of it.
    A bad name or row becomes a source with an `error`, so that it does not stop the rest.
    """
    for name in names:
        path = Path(name)
        try:
            listed = read_list(path)
            if listed is not None:
                yield from listed
            elif os.path.isdir(path):
                yield from _read_folder(path)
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
