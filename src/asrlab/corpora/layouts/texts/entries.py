"""The transcripts of one file or folder, and making them from what the layouts' readers give."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.folder import address_paths
from asrlab.corpora.layouts.listed import ListedFolder
from asrlab.data.manifest import Rejected, Utterance


@dataclass(frozen=True, slots=True)
class Entry:
    """The text of one utterance, subtitle or word, and what is known of its place."""

    id: str
    text: str
    recording: str = ""  # the audio's path or name, if the file gives one
    start: float | None = None  # seconds; None: the whole recording
    end: float | None = None
    channel: int | None = None  # counted from 0
    has_given_id: bool = True  # False: `id` is made from the recording and the start
    has_alternatives: bool = False  # braces and `@` in `text` mean what they do to sclite
    details: Mapping[str, Any] = field(default_factory=dict)  # such as `speaker` and `duration`


@dataclass(frozen=True)
class Texts:
    """The entries of a file or a folder."""

    path: Path
    entries: list[Entry]
    is_one_recording: bool = False  # as subtitles are, so the file's name need not match
    # Only for a text file that shows no ids: all its lines, with the blank ones.
    plain_lines: list[str] | None = None
    left_out: list[str] = field(default_factory=list)  # a corpus's audio without a usable text


class TextFolder(ListedFolder):
    """The folder of a list whose audio is not looked for, and may be on another machine."""

    needs_audio = False

    def __init__(self, root: Path, encoding: str) -> None:
        super().__init__(root, encoding, run_commands=True, dry_run=True)

    def resolve(self, listed_path: str, list_file: str) -> str:
        """Return a path as it is listed, or the file's own name for a URL or an upload."""
        listed_path = listed_path.strip().replace("\\", "/")
        if "\0" in listed_path:
            raise AsrlabError("the path is not a valid one")
        return [listed_path, *address_paths(listed_path)][-1]

    def adapt_row(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Name a row. One that ends before its text has an empty text."""
        return super().adapt_row({"text": ""} | fields)


def utterance_entry(utterance: Utterance, has_given_id: bool) -> Entry:
    """Return the entry for an utterance of a list or a corpus."""
    details: dict[str, Any] = {"speaker": utterance.speaker}
    end = None
    if utterance.offset is not None:
        end = utterance.offset + utterance.duration
        if math.isfinite(end):
            details["duration"] = utterance.duration
    if utterance.split:
        details["set"] = utterance.split
    return Entry(
        id=utterance.id,
        text=utterance.text,
        recording=utterance.audio_filepath,
        start=utterance.offset,
        end=end,
        channel=utterance.channel,
        has_given_id=has_given_id,
        details=details,
    )


def list_entries(
    folder: TextFolder, list_file: str, items: Iterable[Utterance | Rejected]
) -> list[Entry]:
    """Return the entries of a list. A faulty row is refused, as it would change the error rate."""
    entries = []
    for item in items:
        if isinstance(item, Utterance):
            entries.append(utterance_entry(item, item.id in folder.given_ids))
        elif not item.spare:
            place = item.id if item.id.startswith(list_file) else f"{list_file}, {item.id}"
            raise AsrlabError(f"{place}: {item.reason}")
    return entries
