"""Digests of files and folders, remembered by size and time so that a rescan reads nothing."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asrlab.core.files import digest_file, digest_value, files_under, write_text

_SETTLED_NS = 2 * 10**9  # a file this new could change again within its clock's resolution


class FileCache:
    """Facts about files. Losing it costs only time, so a damaged or unwritable one is ignored."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._changed = False
        self._entries: dict[str, list[Any]] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._entries = dict(json.loads(path.read_bytes()))

    def remember(self, kind: str, file: str | Path, compute: Callable[[Path], Any]) -> Any:
        stat = os.stat(file)
        # ctime too: `cp -p` and `rsync -t` can replace a file and keep its size and mtime.
        signature = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        key = f"{kind}:{file}"
        if (entry := self._entries.get(key)) and entry[0] == signature:
            return entry[1]
        value = compute(Path(file))
        if time.time_ns() - stat.st_ctime_ns > _SETTLED_NS:
            self._entries[key] = [signature, value]
            self._changed = True
        return value

    def digest(self, path: Path) -> str | None:
        """Of a file, or of a folder's names and contents. None if there is nothing there."""
        if path.is_dir():
            prefix = len(str(path)) + 1
            return digest_value({f[prefix:]: self.file_digest(f) for f in files_under(str(path))})
        return self.file_digest(path)

    def file_digest(self, file: str | Path) -> str | None:
        try:
            digest: str = self.remember("digest", file, digest_file)
        except OSError:
            return None
        return digest

    def save(self) -> None:
        if self._changed:
            with contextlib.suppress(OSError):
                write_text(self._path, json.dumps(self._entries))
            self._changed = False
