"""Listing the files in a tar shard, and finding where it is damaged.

`tarfile` takes a damaged header, or a cut between two members, for the archive's end. So what
follows each apparent end is checked here, and reading goes on at the next sound header.
"""

import posixpath
import tarfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from asrlab.audio.gzipped import open_tar
from asrlab.audio.versions import FileVersion
from asrlab.core.errors import AsrlabError

MAX_TEXT_BYTES = 1 << 22  # of a transcript or a JSON file

_BLOCK = tarfile.BLOCKSIZE
_MAGIC = b"ustar"
_MAGIC_OFFSET = 257  # in a header
_SCAN_BYTES = 1 << 16
# An archive ends with two blocks of zeros, and is then padded to a whole record.
_PADDING_BYTES = range(_BLOCK, tarfile.RECORDSIZE + 2 * _BLOCK)
_BAD_HEADER_ERRORS = (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError)


class TarMember(NamedTuple):
    """A regular file in a tar."""

    name: str
    offset: int  # of its content
    size: int
    content: bytes | None  # if it was asked for, and has at most `MAX_TEXT_BYTES`


def list_members(
    path: Path, wants_content: Callable[[str], bool], damage: list[str]
) -> Iterator[TarMember]:
    """Yield a tar's whole, visible files in order, and add to `damage` what is wrong with it.

    Tars that were joined with `cat` are read as one.
    """
    try:
        with open_tar(FileVersion.of(path, path.stat())) as file:
            start: int | None = 0
            while start is not None:
                end = yield from _read_archive(file, start, wants_content)
                start = _skip_gap(file, end, damage)
    except AsrlabError as error:
        damage.append(str(error))
    except FileNotFoundError:
        damage.append("no such file")
    except OSError as error:
        damage.append(f"cannot be read ({error.strerror})")


def _read_archive(
    file: Any, start: int, wants_content: Callable[[str], bool]
) -> Generator[TarMember, None, int]:
    """Yield the members from byte `start` on, and return the offset at which headers stop."""
    end = start
    file.seek(start)
    try:
        with tarfile.TarFile(fileobj=file, encoding="utf-8") as archive:
            for entry in archive:
                if archive.offset <= end or entry.size < 0:
                    break
                end = archive.offset
                name = posixpath.normpath(entry.name).lstrip("/")
                if entry.isreg() and not entry.issparse() and not _is_hidden(name):
                    yield _read_member(file, entry, name, wants_content(name))
    except _BAD_HEADER_ERRORS:
        pass  # `_skip_gap` reports it
    return end


def _is_hidden(name: str) -> bool:
    """Tell whether a member's own name starts with a dot, as the `._` files of macOS do."""
    return posixpath.basename(name).startswith(".")


def _read_member(file: Any, entry: tarfile.TarInfo, name: str, wants_content: bool) -> TarMember:
    """Return a member, or raise an error if the file ends within it."""
    content = None
    if wants_content and entry.size <= MAX_TEXT_BYTES:
        file.seek(entry.offset_data)
        content = file.read(entry.size)
    file.seek(entry.offset_data + entry.size - 1)
    if not file.read(1):
        raise AsrlabError(f"the tar file is cut short, within {name}")
    return TarMember(name, entry.offset_data, entry.size, content)


def _skip_gap(file: Any, start: int, damage: list[str]) -> int | None:
    """Return the offset of the first header after byte `start`, or None if there is none.

    Anything before it but an archive's closing zeros is added to `damage`.
    """
    file.seek(start)
    block = file.read(_BLOCK)
    length = len(block)
    is_zeros = not block.strip(b"\0")
    found = False
    while not found and (chunk := file.read(_SCAN_BYTES)):
        for offset in range(0, len(chunk), _BLOCK):
            if chunk.startswith(_MAGIC, offset + _MAGIC_OFFSET):
                chunk = chunk[:offset]
                found = True
                break
        length += len(chunk)
        is_zeros = is_zeros and chunk.count(0) == len(chunk)

    if not start and not found and not (is_zeros and length):
        damage.append("is not a plain or gzipped tar file" if length else "the file is empty")
    elif length < _BLOCK:
        damage.append("the tar file is cut short")
    elif not is_zeros or length not in _PADDING_BYTES or (found and length == _BLOCK):
        damage.append(f"the tar file is damaged from byte {start:,} to {start + length:,}")
    return start + length if found else None
