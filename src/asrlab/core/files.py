"""Reading text as people save it, and writing files that are whole or absent."""

import codecs
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark is a prefix of this one
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_GZIP_MAGIC = b"\x1f\x8b"
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")  # as errors="surrogateescape" leaves one
_BLOCK_CHARACTERS = 1 << 20
_START_CHARACTERS = 100
_DIGEST_CHARACTERS = 32  # hexadecimal, so the first 128 bits of SHA-256
MAX_LINE_CHARACTERS = 1_000_000


def read_text(path: Path) -> str:
    """Read a text file, with every line ending turned into `\\n`.

    The file is UTF-8, or UTF-16 or UTF-32 with a byte-order mark, and may be gzipped.
    """
    return "".join(_read_blocks(path))


def read_start(path: Path) -> str:
    """Return the first 100 characters of a text file, after any leading white space."""
    first_block = next(_read_blocks(path, line_limit=0), "")
    return first_block.lstrip()[:_START_CHARACTERS]


def read_lines(path: Path, keep: str = "") -> Iterator[tuple[int, str]]:
    """Yield the number, from 1, and the stripped text of each line that is not blank.

    The file is never held whole. `keep` is white space that is not stripped, such as the tab
    before an empty first cell.
    """
    first_number = 1
    for block in _read_blocks(path, MAX_LINE_CHARACTERS):
        for number, line in enumerate(block.split("\n"), first_number):
            if len(line) >= MAX_LINE_CHARACTERS:
                raise AsrlabError(
                    f"{path}, line {number}: is {MAX_LINE_CHARACTERS:,} characters or longer"
                )
            stripped = line.strip()
            if not stripped:
                continue
            if keep and keep in line:
                stripped = line.strip(" ")
            yield number, stripped
        first_number += block.count("\n")


def _open_text(file: io.BufferedReader) -> io.TextIOWrapper:
    """Wrap a binary file to unzip it if need be, and to decode it by its byte-order mark."""
    content: Any = file
    if file.peek(2).startswith(_GZIP_MAGIC):
        content = gzip.GzipFile(fileobj=file)
    start = content.peek(4)
    encodings = (name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
    return io.TextIOWrapper(content, next(encodings, "utf-8"), errors="surrogateescape")


def _read_blocks(path: Path, line_limit: int = -1) -> Iterator[str]:
    """Yield a file's text in blocks of about a million characters.

    A block is extended to the end of its last line, by at most `line_limit` characters (-1: any).
    """
    line_number = 1
    try:
        with path.open("rb") as file:
            text = _open_text(file)
            while True:
                block = text.read(_BLOCK_CHARACTERS) + text.readline(line_limit)
                if not block:
                    return
                undecoded = not block.isascii() and _UNDECODED_BYTE.search(block)
                if undecoded:
                    line_number += block.count("\n", 0, undecoded.start())
                    raise UnicodeError
                if "\0" in block:
                    raise AsrlabError(
                        f"{path}: not UTF-8 text (it has NUL bytes); save it as UTF-8"
                    )
                line_number += block.count("\n")
                # `cat` leaves a mark at the start of each joined file, and DOS ends one with ^Z.
                yield block.replace("\ufeff", "").removesuffix("\x1a")
    except UnicodeError:
        raise AsrlabError(f"{path}, line {line_number}: not valid text; save it as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise AsrlabError(f"{path}: the gzip file is cut short or damaged") from None
    except OSError as error:
        raise AsrlabError(f"{path}: cannot be read ({error.strerror})") from None


def parse_json(text: str, source: object) -> Any:
    """Return the value that `text` holds. `source` names the text in an error message."""
    try:
        return json.loads(text)
    except RecursionError:
        raise AsrlabError(f"{source}: its JSON is nested too deeply") from None
    except ValueError as error:
        raise AsrlabError(f"{source}: not valid JSON ({error})") from None


def parse_json_object(text: str, source: object) -> dict[str, Any]:
    """Parse JSON that must be an object. `source` names the text in an error message."""
    value = parse_json(text, source)
    if not isinstance(value, dict):
        raise AsrlabError(f"{source}: expected a JSON object in braces")
    return value


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    return parse_json_object(read_text(path), path)


def read_jsonl(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and the object of each line of a JSON Lines file."""
    for number, line in read_lines(path):
        yield number, parse_json_object(line, f"{path}, line {number}")


def files_under(folder: str, ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yield the path of every file below `folder`, but for hidden names and Python's byte code.

    Symbolic links are followed. `ancestors` has the real paths of the folders that the recursion
    is inside, so that a link back to one of them is skipped.
    """
    real_path = os.path.realpath(folder)
    if real_path in ancestors or not os.access(folder, os.R_OK):
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__pycache__":
                continue
            if entry.is_dir():
                yield from files_under(entry.path, ancestors | {real_path})
            elif entry.is_file():
                yield entry.path


def remove(path: Path) -> None:
    """Delete a file or a folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path to fill, as a file or a folder, which then replaces `path`.

    If the block fails, `path` is left as it was.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    remove(partial)
    try:
        yield partial
        if partial.is_dir():
            remove(path)
        else:
            with partial.open("rb") as stream:
                os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        remove(partial)


def link_or_copy(source: Path, target: Path) -> None:
    """Make `target` a hard link to a file, which takes no space, or failing that a copy."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:  # another file system, or one without hard links
        shutil.copyfile(source, target)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically, making its folder if need be."""
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    write_bytes(path, text.encode())


def format_json(value: object) -> str:
    """Return `value` as indented JSON that ends in a newline."""
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def format_jsonl(records: Iterable[object]) -> str:
    """Return one line of JSON for each record."""
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def write_json(path: Path, value: object) -> None:
    """Write an indented JSON file atomically."""
    write_text(path, format_json(value))


def write_jsonl(path: Path, records: Iterable[object]) -> None:
    """Write a JSON Lines file atomically, one record at a time."""
    with atomic(path) as partial, partial.open("wb") as file:
        for record in records:
            # A file name that is not UTF-8 becomes JSON escapes, which read back as the same name.
            file.write(format_jsonl([record]).encode(errors="backslashreplace"))


def digest_bytes(*parts: bytes | memoryview) -> str:
    """Return a hash of the `parts` end to end, as 32 hexadecimal digits."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:_DIGEST_CHARACTERS]


def digest_file(path: Path) -> str:
    """Return `digest_bytes` of a file's content, without holding the file in memory."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:_DIGEST_CHARACTERS]


def digest_value(value: object) -> str:
    """Return the digest of anything that JSON can hold, whatever the order of its keys."""
    return digest_bytes(json.dumps(value, sort_keys=True).encode())
