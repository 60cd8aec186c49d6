"""A Kaldi data directory: `wav.scp`, `text`, and perhaps `utt2spk` and `segments`."""

import posixpath
from collections.abc import Generator, Iterator
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_lines
from asrlab.corpora.layouts.folder import Folder
from asrlab.corpora.layouts.rows import make_utterance
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.splits import subset_in_path


def read_kaldi(folder: Folder, listing: str) -> Iterator[Utterance | Rejected]:
    """`listing` is its `wav.scp`."""
    base, subset = posixpath.dirname(listing), subset_in_path(listing)

    def table(name: str) -> Generator[Rejected, None, dict[str, str]]:
        path = folder.open(posixpath.join(base, name))
        values: dict[str, str] = {}
        for number, line in (
            read_lines(path) if name in ("wav.scp", "text") or path.exists() else ()
        ):
            key, *value = line.split(maxsplit=1)
            if key in values:
                yield Rejected(key, f"line {number} of {name} repeats the id", None, subset)
            values.setdefault(key, "".join(value))
        return values

    recordings = yield from table("wav.scp")
    texts = yield from table("text")
    speakers = yield from table("utt2spk")
    segments = yield from table("segments")
    for key in {**(segments or recordings), **texts}:
        try:
            cells: dict[str, Any] = {"id": key, "text": texts.get(key)}
            cells["speaker"] = None if speakers.get(key) == key else speakers.get(key)
            recording = _segment(segments.get(key), cells) if segments else key
            if not (source := recordings.get(recording)):
                raise AsrlabError(f"wav.scp has no recording {recording}")
            is_command = source.endswith("|")
            file = folder.run(source[:-1]) if is_command else folder.find(source, listing)
            yield make_utterance(file, listing, cells)
        except AsrlabError as error:
            yield Rejected(key, str(error), None, subset)


def _segment(line: str | None, cells: dict[str, Any]) -> str:
    """Puts the times into `cells`, and returns the recording."""
    if line is None or len(fields := line.split()) not in (3, 4):
        raise AsrlabError("segments does not give its recording, start and end")
    cells["start"], cells["end"] = fields[1:3]
    if fields[3:]:
        cells["channel"] = (
            int(fields[3]) if fields[3].isdecimal() and len(fields[3]) < 4 else fields[3]
        )
    return fields[0]
