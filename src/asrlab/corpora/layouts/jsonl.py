"""JSON lines as NeMo, WeNet, Hugging Face and the three generations of Paddle write them."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.core.files import parse_json, parse_json_object, read_lines, read_start, read_text
from asrlab.corpora.layouts.config import Columns, CustomConfig
from asrlab.corpora.layouts.folder import Folder
from asrlab.corpora.layouts.rows import (
    bad_row,
    choose_columns,
    make_utterance,
    pick_cells,
    require_columns,
)
from asrlab.data.manifest import Rejected, Utterance

Record = dict[str, Any]

_columns = lru_cache(maxsize=64)(choose_columns)


def read_records(path: Path, listing: str) -> Iterator[tuple[str, Record | Rejected]]:
    """Each line's place and object; or those of each item, if the file is one array."""
    if read_start(path).startswith("["):
        for number, item in enumerate(parse_json(read_text(path), listing), 1):
            where = f"{listing}, item {number}"
            yield (
                where,
                item if isinstance(item, dict) else bad_row(where, "not an object", listing),
            )
        return
    for number, line in read_lines(path):
        where = f"{listing}, line {number}"
        try:
            yield where, parse_json_object(line, where)
        except AsrlabError as error:
            yield where, bad_row(where, str(error).removeprefix(f"{where}: "), listing)


def read_jsonl(
    folder: Folder, listing: str, config: CustomConfig
) -> Iterator[Utterance | Rejected]:
    for where, record in read_records(folder.open(listing), listing):
        try:
            if isinstance(record, Rejected):
                yield record
                continue
            cells = find_cells(record, config.columns)
            if "text_filepath" in cells:
                cells["text"] = read_text(folder.open(folder.find(cells["text_filepath"], listing)))
            yield make_utterance(folder.find(cells["path"], listing), listing, cells)
        except AsrlabError as error:
            yield bad_row(where, str(error).replace(f"{folder.root}/", ""), listing)


def find_cells(record: Record, given: Columns) -> Record:
    for part in ("input", "output"):  # PaddleSpeech's current form
        if isinstance(inner := record.get(part), list) and inner and isinstance(inner[0], dict):
            record = inner[0] | record
    in_file = isinstance(record.get("text_filepath"), str) and "text" not in record
    record = record | {"text": ""} if in_file else record
    columns, values = _columns(tuple(record), given), list(record.values())
    require_columns(columns, list(record), given)
    cells = pick_cells(values, list(record), columns)
    if isinstance(cells["path"], dict):  # Hugging Face's audio feature
        cells["path"] = cells["path"].get("path")
    if not isinstance(cells["path"], str) or not cells["path"]:
        raise AsrlabError("names no audio file")
    return cells | ({"text_filepath": record["text_filepath"]} if in_file else {})
