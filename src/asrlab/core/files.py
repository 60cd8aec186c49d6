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
from itertools import chain
from pathlib import Path
from typing import Any

import webencodings

from asrlab.core.errors import AsrlabError
from asrlab.core.system import IS_WINDOWS

_GZIP_MAGIC = b"\x1f\x8b"
# Releases have read UTF-32, whose marks webencodings does not know.
_UTF32_MARKS = (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")  # as errors="surrogateescape" leaves one
_BLOCK_BYTES = 1 << 20
_START_CHARACTERS = 100
_DIGEST_CHARACTERS = 32  # hexadecimal, so the first 128 bits of SHA-256
# Gzip shrinks text to a third, and a manifest to a thirtieth. Small files may shrink any amount.
_MAX_GZIP_RATIO = 300
_BYTES_AT_ANY_RATIO = 1 << 24
MAX_LINE_CHARACTERS = 1_000_000


def read_text(
    path: Path, encoding: str | None = None, limit: int | None = None, content: bytes | None = None
) -> str:
    """Read a text file, which may be gzipped, with every line ending turned into `\\n`.

    Args:
        path: The file.
        encoding: The user's `encoding` setting, which counts unless the file has a byte-order
            mark. None means UTF-8, for a file that the setting does not apply to.
        limit: The most characters that the file may have.
        content: The file's bytes, if they come from an archive. `path` then only names it.
    """
    blocks = []
    length = 0
    for block in _read_blocks(path, encoding, content):
        length += len(block)
        if limit and length > limit:
            raise AsrlabError(f"{path}: has over {limit:,} characters")
        blocks.append(block)
    return "".join(blocks)


def read_start(path: Path, encoding: str | None = None) -> str:
    """Return the first 100 characters of a text file, after any leading white space."""
    first_block = next(_read_blocks(path, encoding), "")
    return first_block.lstrip()[:_START_CHARACTERS]


def read_lines(
    path: Path, keep: str = "", encoding: str | None = None
) -> Iterator[tuple[int, str]]:
    """Yield the number, from 1, and the stripped text of each line that is not blank.

    The file is never held whole. `keep` is white space that is not stripped, such as the tab
    before an empty first cell. `encoding` is as for `read_text`.
    """
    first_number = 1
    unfinished_line = ""
    for block in chain(_read_blocks(path, encoding), ["\n"]):
        lines = (unfinished_line + block).split("\n")
        unfinished_line = ""
        if len(lines[-1]) < MAX_LINE_CHARACTERS:
            unfinished_line = lines.pop()
        for number, line in enumerate(lines, first_number):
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
        first_number += len(lines)


def require_encoding(name: str) -> str:
    """Return `name` if it is one of Python's text encodings, or else raise an error."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise AsrlabError(
            f"'{name}' is not an encoding; use a name such as utf-8, windows-1252 or gbk"
        ) from None
    return name


def decode_blocks(
    path: Path, encoding: str | None, errors: str, content: bytes | None = None
) -> Iterator[str]:
    """Yield a file's text in blocks. This is the one place where bytes become text.

    webencodings goes by a byte-order mark if the file has one. `errors` is as for `bytes.decode`.
    """
    name = require_encoding(encoding or "utf-8")
    unmarked = webencodings.Encoding(name, codecs.lookup(name))
    blocks = _read_bytes(path) if content is None else iter([content])
    first_block = next(blocks, b"")
    to_text = webencodings.IncrementalDecoder(unmarked, errors)
    if first_block.startswith(_UTF32_MARKS):
        to_text = codecs.getincrementaldecoder("utf-32")(errors)
    decoder = io.IncrementalNewlineDecoder(to_text, translate=True)
    for block in chain([first_block], blocks):
        yield decoder.decode(block)
    yield decoder.decode(b"", final=True)


def _read_bytes(path: Path) -> Iterator[bytes]:
    """Yield a file's content in blocks of a mebibyte, unpacked if the file is gzipped."""
    try:
        with path.open("rb") as file:
            content: io.BufferedIOBase = file
            if file.peek(2).startswith(_GZIP_MAGIC):
                content = gzip.GzipFile(fileobj=file)
            unpacked = 0
            for block in iter(lambda: content.read(_BLOCK_BYTES), b""):
                unpacked += len(block)
                is_measurable = unpacked > _BYTES_AT_ANY_RATIO and file.seekable()
                if is_measurable and unpacked > _MAX_GZIP_RATIO * file.tell():
                    raise AsrlabError(
                        f"{path}: unpacks to over {_MAX_GZIP_RATIO} times its size, "
                        "which no real text does"
                    )
                yield block
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise AsrlabError(f"{path}: the gzip file is cut short or damaged") from None
    except OSError as error:
        raise AsrlabError(f"{path}: cannot be read ({error.strerror})") from None


def _read_blocks(path: Path, encoding: str | None, content: bytes | None = None) -> Iterator[str]:
    """Yield a file's text in blocks, and refuse bytes that are not text, naming their line."""
    remedy = "save it as UTF-8"
    if encoding:
        remedy += (
            ", or give its encoding in --encoding or corpora.custom.encoding. Excel's "
            "'CSV UTF-8' needs neither; its plain 'CSV' is windows-1252 in Western languages"
        )
    line_number = 1
    try:
        for block in decode_blocks(path, encoding, "surrogateescape", content):
            if "\0" in block:
                raise AsrlabError(f"{path}: not UTF-8 text (it has NUL bytes); save it as UTF-8")
            undecoded = not block.isascii() and _UNDECODED_BYTE.search(block)
            if undecoded:
                line_number += block.count("\n", 0, undecoded.start())
                raise UnicodeError
            line_number += block.count("\n")
            # `cat` leaves a mark at the start of each joined file, and DOS ends one with ^Z.
            yield block.replace("\ufeff", "").removesuffix("\x1a")
    except UnicodeError:
        raise AsrlabError(f"{path}, line {line_number}: not valid text; {remedy}") from None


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
            mode = "r+b" if IS_WINDOWS else "rb"  # Windows syncs only a writable file
            with partial.open(mode) as stream:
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
