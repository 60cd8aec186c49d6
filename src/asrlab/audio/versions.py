"""The identity of a file's content, as a key for what is cached about it. No numpy."""

import os
from typing import NamedTuple


class FileVersion(NamedTuple):
    """Identifies a file's content without reading it. Caches of what a scan found use it as key."""

    path: str
    inode: int
    size: int  # bytes
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, path: str | os.PathLike[str], status: os.stat_result) -> "FileVersion":
        times = (status.st_mtime_ns, status.st_ctime_ns)
        return cls(os.fspath(path), status.st_ino, status.st_size, *times)
