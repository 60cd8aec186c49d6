"""Audio files inside a tar or parquet shard, which the loader reads in place.

The path of such a *member* leads through its shard, as a path into a zip file does for Python:

    train/000.tar/@1536+48211/utt1.flac        48,211 bytes, from byte 1,536 of the tar on
    data/train.parquet/@audio:17/utt1.flac     row 17, counted from 0, of the column `audio`

So a manifest needs no further field, and reading a clip needs no index. The last part is only a
name. A member is a whole encoded file, and is read into memory to be decoded.
"""

import io
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

from asrlab.audio.gzipped import open_tar
from asrlab.audio.row_groups import read_cell
from asrlab.audio.versions import FileVersion
from asrlab.core.errors import AsrlabError

MAX_MEMBER_BYTES = 1 << 30

_MEMBER_PATH = re.compile(
    r"(?P<shard>.+)/@(?:(?P<offset>\d{1,18})\+(?P<size>\d{1,18})|(?P<column>[^/:]+):(?P<row>\d{1,18}))"
    r"/(?P<name>[^/]+)",
    re.DOTALL,
)
_NOT_IN_A_NAME = re.compile(r"^\.*$|[/\\\0]")


class Location(NamedTuple):
    """Where a member is. Its shard is read in order if members are sorted by `position`."""

    shard: str  # the shard's path
    position: int  # a byte offset into a tar, after any gunzipping, or a row of a parquet file
    name: str  # the member's file name
    size: int = 0  # bytes, in a tar
    column: str | None = None  # in a parquet file

    @property
    def path(self) -> str:
        """The path by which the loader reads the member."""
        place = f"{self.position}+{self.size}"
        if self.column is not None:
            place = f"{quote(self.column, safe='')}:{self.position}"
        return f"{self.shard}/@{place}/{_NOT_IN_A_NAME.sub('_', self.name)}"


def locate(path: str | os.PathLike[str]) -> Location | None:
    """Return the location that a member's path states, or None for the path of a plain file."""
    path = os.fspath(path)
    parts = _MEMBER_PATH.fullmatch(path) if "/@" in path else None
    if parts is None:
        return None
    if parts["column"] is None:
        return Location(parts["shard"], int(parts["offset"]), parts["name"], int(parts["size"]))
    column = unquote(parts["column"])
    return Location(parts["shard"], int(parts["row"]), parts["name"], column=column)


def storage_order(path: str | os.PathLike[str]) -> tuple[str, int]:
    """Return a key that sorts members as they are stored. It is the same for all plain files."""
    location = locate(path)
    return (location.shard, location.position) if location else ("", 0)


def containing_file(path: str | os.PathLike[str]) -> str:
    """Return the path of the file on disk that holds some audio: its shard, or else itself."""
    location = locate(path)
    return location.shard if location else os.fspath(path)


@dataclass(frozen=True)
class Member:
    """The encoded bytes of one audio file from a shard."""

    version: FileVersion
    content: bytes = field(repr=False)

    def __post_init__(self) -> None:
        _members_in_use[self.version.path] = self

    def __reduce__(self) -> tuple[type["Member"], tuple[FileVersion, bytes]]:
        """Have a copy that is sent to a loader's worker count as fetched there."""
        return Member, (self.version, self.content)


_members_in_use: WeakValueDictionary[str, Member] = WeakValueDictionary()  # by path


def fetch_member(path: Path) -> Member:
    """Read a member from its shard, or raise an `AsrlabError` that names it.

    While the caller keeps the result, the loader takes this path's bytes from it. A shuffle buffer
    can so read a shard in order, and decode its clips in any other.
    """
    try:
        return read_member(path)
    except AsrlabError as error:
        raise AsrlabError(f"{path}: {error}") from None


def read_member(path: str | os.PathLike[str]) -> Member:
    """Do what `fetch_member` does, but leave it to the caller to name the path in an error."""
    fetched = _members_in_use.get(os.fspath(path))
    if fetched:
        return fetched
    location = locate(path)
    if location is None:
        raise AsrlabError("is not in a shard")
    try:
        shard = FileVersion.of(location.shard, os.stat(location.shard))
        content = _read_content(location, shard)
    except (FileNotFoundError, NotADirectoryError):
        raise AsrlabError("no such file") from None
    except OSError as error:
        raise AsrlabError(f"cannot be read ({error.strerror})") from None
    return Member(
        FileVersion(
            os.fspath(path), shard.inode, len(content), shard.modified_ns, shard.changed_ns
        ),
        content,
    )


def _read_content(location: Location, shard: FileVersion) -> bytes:
    if location.column is not None:
        return read_cell(shard, location.column, location.position)
    if location.size > MAX_MEMBER_BYTES:
        raise AsrlabError("is over 1 GiB, which is the limit for a file in a shard")
    with open_tar(shard) as tar:
        tar.seek(location.position)
        content = tar.read(location.size)
    if len(content) < location.size:
        raise AsrlabError("its shard is cut short")
    return content


def version_of(path: Path) -> FileVersion:
    """Return the version of a plain file or of a member."""
    if locate(path):
        return read_member(path).version
    return FileVersion.of(path, path.stat())


def open_file(path: str | os.PathLike[str]) -> BinaryIO:
    """Open a plain file or a member, to read its bytes."""
    if locate(path):
        return io.BytesIO(read_member(path).content)
    return open(path, "rb", buffering=0)


@contextmanager
def map_file(file: BinaryIO) -> Iterator[bytes | mmap.mmap]:
    """Yield the whole content of what `open_file` returned, without copying it."""
    if isinstance(file, io.BytesIO):
        yield file.getvalue()
    else:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content
