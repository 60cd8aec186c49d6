"""Checksums of a bundle's or an export's files, whose damage would only show as other words.

They are stored as `sha256sum` writes them. Settings, the language model and the lexicon have none,
because users may edit or replace those. Folders from earlier releases have none at all.
"""

import hashlib
import re
from pathlib import Path

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_lines

CHECKSUM_FILE = "SHA256SUMS"
# Weights, graphs, the feature normalizer, vocabularies and SentencePiece's model.
_CHECKED_ENDINGS = {".safetensors", ".bin", ".onnx", ".npz", ".txt", ".model"}
_LINE = re.compile(r"(?P<checksum>[0-9a-f]{64}) [ *](?P<name>[\w.-]+)")


def write_checksums(folder: Path) -> None:
    """Record the checksums of a folder that is not yet in its final place."""
    files = sorted(path for path in folder.iterdir() if path.suffix in _CHECKED_ENDINGS)
    lines = [f"{_checksum(path)}  {path.name}\n" for path in files]
    (folder / CHECKSUM_FILE).write_bytes("".join(lines).encode())


def verify_checksums(folder: Path) -> None:
    """Refuse a folder in which a file has changed. A missing one is left to what needs it."""
    list_path = folder / CHECKSUM_FILE
    if not list_path.is_file():
        return
    for number, line in read_lines(list_path):
        entry = _LINE.fullmatch(line.strip())
        if not entry:
            raise AsrlabError(f"{list_path}, line {number}: is damaged; copy the folder again")
        path = folder / entry["name"]
        if path.is_file() and _checksum(path) != entry["checksum"]:
            raise AsrlabError(
                f"{path}: does not match its checksum, so the weights and vocabularies may not be "
                f"those that were trained. Copy the folder again, or bundle or export it again. If "
                f"you changed the file on purpose, delete {CHECKSUM_FILE}."
            )


def _checksum(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise AsrlabError(f"{path}: cannot be read ({error.strerror})") from None
