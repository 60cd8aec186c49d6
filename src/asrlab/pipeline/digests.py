"""Digests of files and folders, cached by size and time so that a second scan reads nothing."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from asrlab.core.files import digest_file, digest_value, files_under, write_text

T = TypeVar("T")

# A file newer than this is not cached: it could change again within one tick of its file system's
# clock, and keep its size and times.
_MIN_AGE_NANOSECONDS = 2 * 10**9


class FileCache:
    """Values computed from the content of files, which are kept in a JSON file at `path`.

    Losing the cache costs only time, so a damaged or unwritable one is ignored.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._has_unsaved_entries = False
        self._entries: dict[str, list[Any]] = {}  # from "kind:file" to [signature, value]
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._entries = dict(json.loads(path.read_bytes()))

    def remember(self, kind: str, file: str | Path, compute: Callable[[Path], T]) -> T:
        """Return `compute(file)`, from the cache if the file's size and times are unchanged.

        `kind` tells apart the things that are computed from one file. JSON must hold the value.
        """
        stat = os.stat(file)
        # ctime too: `cp -p` and `rsync -t` can replace a file and keep its size and mtime.
        signature = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        key = f"{kind}:{file}"
        entry = self._entries.get(key)
        if entry and entry[0] == signature:
            cached: T = entry[1]
            return cached
        value = compute(Path(file))
        if time.time_ns() - stat.st_ctime_ns > _MIN_AGE_NANOSECONDS:
            self._entries[key] = [signature, value]
            self._has_unsaved_entries = True
        return value

    def digest(self, path: Path) -> str | None:
        """Digest a file, or the names and contents of a folder's files. None if neither exists."""
        if not path.is_dir():
            return self.file_digest(path)
        # Strings, because making a `Path` for each of a million clips is slow.
        prefix_length = len(f"{path}/")
        digests = {file[prefix_length:]: self.file_digest(file) for file in files_under(str(path))}
        return digest_value(digests)

    def file_digest(self, file: str | Path) -> str | None:
        """Digest a file's bytes. None if it cannot be read."""
        try:
            return self.remember("digest", file, digest_file)
        except OSError:
            return None

    def save(self) -> None:
        """Write the cache's file, if there are new entries."""
        if self._has_unsaved_entries:
            with contextlib.suppress(OSError):
                write_text(self._path, json.dumps(self._entries))
            self._has_unsaved_entries = False
