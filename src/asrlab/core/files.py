"""Reading text as people save it, and writing files that are whole or absent."""

import codecs
import hashlib
import json
import os
import re
import shutil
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


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 or UTF-32 with a byte-order mark, with every line end as `\\n`."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise AsrlabError(f"{path}: cannot be read ({error.strerror})") from None
    encoding = next((e for bom, e in _BYTE_ORDER_MARKS.items() if raw.startswith(bom)), "utf-8")
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise AsrlabError(f"{path}, line {line}: not valid text; save it as UTF-8") from None
    if "\0" in text:
        raise AsrlabError(f"{path}: not UTF-8 text (it has NUL bytes); save it as UTF-8")
    # Joining files with `cat` leaves a mark at the start of each part, and DOS ends with ^Z.
    return re.sub(r"\r\n?", "\n", text).replace("\ufeff", "").removesuffix("\x1a")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if stripped := line.strip():
            yield number, stripped


def parse_json_object(text: str, source: object) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AsrlabError(f"{source}: not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise AsrlabError(f"{source}: expected a JSON object in braces")
    return value


def read_json(path: Path) -> dict[str, Any]:
    return parse_json_object(read_text(path), path)


def read_jsonl(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in read_lines(path):
        yield number, parse_json_object(line, f"{path}, line {number}")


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
    write_text(path, format_jsonl(records))


def digest_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digest_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def digest_value(value: object) -> str:
    """The digest of anything that JSON can hold, whatever the order of its keys."""
    return digest_bytes(json.dumps(value, sort_keys=True).encode())
