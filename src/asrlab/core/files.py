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
_UNDECODED = re.compile("[\udc80-\udcff]")
_BLOCK_CHARACTERS = 1 << 20
MAX_LINE_CHARACTERS = 1_000_000


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 or UTF-32 with a byte-order mark, perhaps gzipped. Lines end in `\\n`."""
    return "".join(_decode(path))


def read_start(path: Path) -> str:
    """The first few characters that are not white space."""
    return next(_decode(path, 0), "").lstrip()[:100]


def read_lines(path: Path, keep: str = "") -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number. The file is never held whole.

    `keep` is white space that is not stripped, such as the tab before an empty first cell.
    """
    first = 1
    for block in _decode(path, MAX_LINE_CHARACTERS):
        for number, line in enumerate(block.split("\n"), first):
            if len(line) >= MAX_LINE_CHARACTERS:
                raise AsrlabError(
                    f"{path}, line {number}: is {MAX_LINE_CHARACTERS:,} characters or longer"
                )
            if stripped := line.strip():
                yield number, line.strip(" ") if keep and keep in line else stripped
        first += block.count("\n")


def _decode(path: Path, longest: int = -1) -> Iterator[str]:
    """The text in blocks of whole lines."""
    number = 1
    try:
        with path.open("rb") as file:
            raw: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            start = raw.peek(4)
            found = (name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
            text = io.TextIOWrapper(raw, next(found, "utf-8"), errors="surrogateescape")
            while block := text.read(_BLOCK_CHARACTERS) + text.readline(longest):
                if not block.isascii() and (bad := _UNDECODED.search(block)):
                    number += block.count("\n", 0, bad.start())
                    raise UnicodeError
                if "\0" in block:
                    raise AsrlabError(
                        f"{path}: not UTF-8 text (it has NUL bytes); save it as UTF-8"
                    )
                number += block.count("\n")
                # `cat` leaves a mark at the start of each joined file, and DOS ends one with ^Z.
                yield block.replace("\ufeff", "").removesuffix("\x1a")
    except UnicodeError:
        raise AsrlabError(f"{path}, line {number}: not valid text; save it as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise AsrlabError(f"{path}: the gzip file is cut short or damaged") from None
    except OSError as error:
        raise AsrlabError(f"{path}: cannot be read ({error.strerror})") from None


def parse_json(text: str, source: object) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise AsrlabError(f"{source}: its JSON is nested too deeply") from None
    except ValueError as error:
        raise AsrlabError(f"{source}: not valid JSON ({error})") from None


def parse_json_object(text: str, source: object) -> dict[str, Any]:
    if not isinstance(value := parse_json(text, source), dict):
        raise AsrlabError(f"{source}: expected a JSON object in braces")
    return value


def read_json(path: Path) -> dict[str, Any]:
    return parse_json_object(read_text(path), path)


def read_jsonl(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in read_lines(path):
        yield number, parse_json_object(line, f"{path}, line {number}")


def files_under(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Follows links but not loops. Hidden names and Python's byte code are nobody's content."""
    if (real := os.path.realpath(folder)) in above or not os.access(folder, os.R_OK):
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__pycache__":
                continue
            if entry.is_dir():
                yield from files_under(entry.path, above | {real})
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
    """Yield a path to fill, as a file or a folder, which then takes the place of `path`."""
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


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def format_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def format_jsonl(records: Iterable[object]) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def write_json(path: Path, value: object) -> None:
    write_text(path, format_json(value))


def write_jsonl(path: Path, records: Iterable[object]) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        # A file name that is not UTF-8 becomes JSON escapes, which read back as the same name.
        file.writelines(format_jsonl([r]).encode(errors="backslashreplace") for r in records)


def digest_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digest_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def digest_value(value: object) -> str:
    """The digest of anything that JSON can hold, whatever the order of its keys."""
    return digest_bytes(json.dumps(value, sort_keys=True).encode())
