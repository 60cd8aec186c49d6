"""Finding the reference that a hypothesis names, when two programs spell its name differently."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from asrlab.corpora.layouts.folder import casefold_name, is_audio
from asrlab.corpora.layouts.listed import segment_suffix
from asrlab.corpora.layouts.rows import default_id
from asrlab.corpora.layouts.texts.entries import Entry

# An extension at the end of a name, or before its start time or channel.
_EXTENSION = re.compile(r"\.[a-z0-9]{2,4}(?=$|-c?\d|:\d)")
_LANGUAGE = re.compile(r"\.[a-z]{2}(?:-\w{2,4})?$")  # as in the subtitles `talk.en.vtt`
_MAX_FOLDERS = 50  # of a path, counted from its end, that a match may ignore


def fold_name(name: str) -> str:
    """Remove from a name its audio extension, and differences of case, spaces and slashes."""
    name = posixpath.normpath(casefold_name(name).replace("\\", "/")).replace("../", "")
    name = _EXTENSION.sub(lambda match: "" if is_audio(f"x{match[0]}") else match[0], name)
    return re.sub(r"\s", "_", name).lstrip("/")


def _names(entry: Entry) -> list[str]:
    """Return an entry's folded id, and then what `transcribe` and `evaluate` may call its audio."""
    names = [entry.id]
    recordings = [entry.recording] if entry.recording else []
    if _LANGUAGE.search(entry.recording) and not is_audio(entry.recording):
        recordings.append(_LANGUAGE.sub("", entry.recording))
    for recording in recordings:
        names.append(recording + segment_suffix(entry.start, entry.channel))
        names.append(default_id(recording, entry.channel, entry.start))
        if entry.start and entry.start.is_integer():
            names.append(recording + segment_suffix(int(entry.start), entry.channel))
        if entry.start is None:
            names.append(f"{recording}:{(entry.channel or 0) + 1}")
    return list(dict.fromkeys(map(fold_name, names)))


def _tails(name: str) -> Iterator[str]:
    """Yield a path without its first folder, without its first two, and so on."""
    parts = name.split("/")[-_MAX_FOLDERS:]
    return ("/".join(parts[first:]) for first in range(1, len(parts)))


class NameIndex:
    """The references, by each name that a hypothesis may have for them."""

    def __init__(self, references: Sequence[Entry]) -> None:
        self._references = references
        self._by_id = {entry.id: position for position, entry in enumerate(references)}

    @cached_property
    def _loose(self) -> tuple[dict[str, set[int]], ...]:
        """The references' positions by folded id, by any folded name, and by the tails of those."""
        by_id: dict[str, set[int]] = {}
        by_name: dict[str, set[int]] = {}
        by_tail: dict[str, set[int]] = {}
        for position, entry in enumerate(self._references):
            names = _names(entry)
            by_id.setdefault(names[0], set()).add(position)
            for name in names:
                by_name.setdefault(name, set()).add(position)
                for tail in _tails(name):
                    by_tail.setdefault(tail, set()).add(position)
        return by_id, by_name, by_tail

    def find(self, hypothesis: Entry) -> set[int]:
        """Return the positions of the references that fit a hypothesis best.

        An equal id comes first, then an equal folded name, then a path that ends in the other.
        """
        if hypothesis.id in self._by_id:
            return {self._by_id[hypothesis.id]}
        by_id, by_name, by_tail = self._loose
        names = _names(hypothesis)
        tails = [tail for name in names for tail in _tails(name)]
        for index, keys in ((by_id, names), (by_name, names), (by_tail, names), (by_name, tails)):
            for key in keys:
                if key in index:
                    return index[key]
        return set()
