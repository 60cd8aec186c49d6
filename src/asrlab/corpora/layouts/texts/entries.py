"""The transcripts of one file or folder, and making them from what the layouts' readers give."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.core.files import files_under
from asrlab.corpora.layouts.beside import bare_stem
from asrlab.corpora.layouts.folder import address_paths, casefold_name, is_audio
from asrlab.corpora.layouts.listed import ListedFolder
from asrlab.data.manifest import Rejected, Utterance

# No space, quote or delimiter, and a colon only before a channel or after a drive.
_ID = re.compile(r'(?:[^\s",;|:\N{FULLWIDTH COLON}]|:(?=[\d\\/])){1,1000}')
_ID_SIGN = re.compile(r"[\d_/\\]")
_TIME_OR_MARKUP = re.compile(r"[(\[{<]|\d\d?:\d\d")
_MAX_FILES_SEARCHED = 20_000  # for audio near a list, which may be in a home folder


def looks_like_id(word: str) -> bool:
    """Tell whether a word is an id or a path, as `u1` and `a.wav` are, and not a spoken word."""
    if not _ID.fullmatch(word) or _TIME_OR_MARKUP.match(word):
        return False
    return is_audio(word) or _ID_SIGN.search(word) is not None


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
    """The folder of a list whose audio is not needed, and may be on another machine."""

    needs_audio = False

    def run_command(self, command: str) -> str:
        """Let a piped command stand for its recording, and do not run it."""
        return command.strip()

    def resolve(self, listed_path: str, list_file: str) -> str:
        """Return a path as it is listed, or the file's own name for a URL or an upload."""
        listed_path = listed_path.strip().replace("\\", "/")
        if "\0" in listed_path:
            raise AsrlabError("the path is not a valid one")
        return [listed_path, *address_paths(listed_path)][-1]

    def names_clip(self, cell: str, list_file: str) -> bool:
        """Tell whether a cell is a path or an id. A mere word is one if audio has that name."""
        return is_audio(cell) or looks_like_id(cell) or casefold_name(cell) in self._audio_stems

    @cached_property
    def _audio_stems(self) -> set[str]:
        files = islice(files_under(str(self.root)), _MAX_FILES_SEARCHED)
        return {bare_stem(file) for file in files if is_audio(file)}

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
