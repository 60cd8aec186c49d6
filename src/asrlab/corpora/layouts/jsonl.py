"""The `jsonl` layout: JSON from NeMo, WeNet, Hugging Face, PaddleSpeech and Label Studio."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.core.files import parse_json, parse_json_object, read_text
from asrlab.corpora.layouts.columns import find_columns, require_columns
from asrlab.corpora.layouts.config import Columns, CustomConfig
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.label_studio import expand_regions, is_task, task_fields
from asrlab.corpora.layouts.rows import extract_fields, make_utterance, reject_row
from asrlab.data.manifest import Rejected, Utterance

JsonObject = dict[str, Any]

# Each line has keys of its own, but nearly all lines have the same ones.
_find_columns_cached = lru_cache(maxsize=64)(find_columns)


def read_records(
    folder: CorpusFolder, list_file: str
) -> Iterator[tuple[str, JsonObject | Rejected]]:
    """Yield (location, object) for each line, or for each item if the file is one JSON array.

    What is not a JSON object gives a `Rejected` in its place.
    """
    if folder.read_start(list_file).startswith("["):
        items = parse_json(read_text(folder.use(list_file), folder.encoding), list_file)
        for number, item in enumerate(items, 1):
            where = f"{list_file}, item {number}"
            if isinstance(item, dict):
                yield where, item
            else:
                yield where, reject_row(where, "not an object", list_file)
        return
    for number, line in folder.read_lines(list_file):
        where = f"{list_file}, line {number}"
        try:
            yield where, parse_json_object(line, where)
        except AsrlabError as error:
            reason = str(error).removeprefix(f"{where}: ")
            yield where, reject_row(where, reason, list_file)


def read_jsonl_list(
    folder: CorpusFolder, list_file: str, config: CustomConfig
) -> Iterator[Utterance | Rejected]:
    """Yield an utterance for each record of a list, or the reason why the record is bad."""
    for where, record in read_records(folder, list_file):
        if isinstance(record, Rejected):
            yield record
            continue
        try:
            all_fields = _utterance_fields(folder, list_file, record, config.columns)
        except AsrlabError as error:
            yield reject_row(where, folder.error_text(error), list_file)
            continue
        if not all_fields:
            yield replace(reject_row(where, "nobody has transcribed it", list_file), spare=True)
        for fields in all_fields:
            try:
                audio_file = folder.resolve(fields["path"], list_file)
                yield make_utterance(audio_file, list_file, folder.adapt_row(fields))
            except AsrlabError as error:
                yield reject_row(where, folder.error_text(error), list_file)


def _utterance_fields(
    folder: CorpusFolder, list_file: str, record: JsonObject, configured: Columns
) -> list[dict[str, Any]]:
    """Return the fields of each utterance in a record. Only Label Studio's have other than one."""
    if is_task(record):
        return task_fields(record, configured, folder.needs_text)
    fields = record_fields(record, configured, folder.needs_text)
    if "text_filepath" in fields and folder.needs_text:
        fields["text"] = folder.read_text(folder.resolve(fields["text_filepath"], list_file))
    return expand_regions(fields, record)


def record_fields(record: JsonObject, configured: Columns, needs_text: bool) -> dict[str, Any]:
    """Return a record's values by field, matching its keys as if they were a table's columns.

    If the transcript is in a file of its own, as NeMo allows, the result has `text_filepath` too.
    """
    record = _flatten_paddle_record(record)
    text_is_in_file = isinstance(record.get("text_filepath"), str) and "text" not in record
    if text_is_in_file:
        record = record | {"text": ""}

    keys = list(record)
    positions = _find_columns_cached(tuple(keys), configured)
    require_columns(positions, keys, configured, needs_text)
    fields = extract_fields(list(record.values()), keys, positions)
    if isinstance(fields["path"], dict):  # Hugging Face's audio feature
        fields["path"] = fields["path"].get("path")
    if not isinstance(fields["path"], str) or not fields["path"]:
        raise AsrlabError("names no audio file")
    if text_is_in_file:
        fields["text_filepath"] = record["text_filepath"]
    return fields


def _flatten_paddle_record(record: JsonObject) -> JsonObject:
    """Lift the keys of `input[0]` and `output[0]`, where PaddleSpeech has the path and the text."""
    for key in ("input", "output"):
        nested = record.get(key)
        if isinstance(nested, list) and nested and isinstance(nested[0], dict):
            record = nested[0] | record
    return record
