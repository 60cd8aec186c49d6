"""Label Studio's exports: JSON, JSON-MIN and CSV.

A task is one audio file. Its transcript is one text, or else a text for each *region*, which has a
start, an end, and perhaps a label. A task with one text needs nothing from here in JSON-MIN or CSV,
where it is a row like any other.
"""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.columns import find_columns, normalise_column_name
from asrlab.corpora.layouts.config import Columns

Fields = dict[str, Any]

_MALFORMED_ERRORS = (KeyError, TypeError, ValueError, AttributeError, IndexError, RecursionError)


def is_task(record: Mapping[str, Any]) -> bool:
    """Tell whether a JSON object is a task of the full JSON export."""
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def task_fields(task: Mapping[str, Any], configured: Columns, needs_text: bool) -> list[Fields]:
    """Return the fields of each text in a task's last annotation; none if it has no text yet.

    A model's `predictions` are not transcripts, and are not read. Without `needs_text`, a task that
    has no text gives its whole audio file.
    """
    keys = list(task["data"])
    positions = find_columns(keys, configured)
    shared = {
        field: task["data"][keys[positions[field]]]
        for field in ("path", "speaker", "split")
        if 0 <= positions.get(field, -1) < len(keys)
    }
    if not isinstance(shared.get("path"), str):
        raise AsrlabError("its `data` names no audio file; give the key in corpora.custom.columns")
    try:
        annotations = [each for each in task["annotations"] if not each.get("was_cancelled")]
        results = annotations[-1]["result"] if annotations else []
        texts = [shared | fields for fields in _text_results(results, configured)]
    except _MALFORMED_ERRORS as error:
        raise AsrlabError(f"not as Label Studio writes it ({error!r})") from None
    return texts if texts or needs_text else [shared]


def _text_results(results: list[Any], configured: Columns) -> Iterator[Fields]:
    """Yield the text and any times of each result from the text box that holds the transcript."""
    texts = [result for result in results if "text" in result["value"]]
    boxes = list(dict.fromkeys(str(result.get("from_name")) for result in texts))
    if len(boxes) > 1:
        position = find_columns(boxes, configured).get("text")
        if position is None:
            raise AsrlabError(
                f"has the text boxes {', '.join(boxes)}; name one in corpora.custom.columns.text"
            )
        texts = [result for result in texts if str(result.get("from_name")) == boxes[position]]
    for result in texts:
        value = result["value"]
        times = {key: value[key] for key in ("start", "end") if key in value}
        yield times | {"text": _join_texts(value["text"])}


def _join_texts(texts: Any) -> str:
    """Join the entries of one text box."""
    return texts if isinstance(texts, str) else " ".join(texts)


def expand_regions(fields: Fields, row: Mapping[str, Any]) -> list[Fields]:
    """Return the fields of each region in a row of JSON-MIN or CSV, or else just `fields`.

    Such a row has a list of regions under one key, and their texts in the same order under another.
    """
    if not _is_export(tuple(row)):
        return [fields]
    try:
        texts = _parse_cell(fields.get("text"))
        if isinstance(texts, dict):
            texts = [texts]
        regions = next(filter(_is_region_list, map(_parse_cell, row.values())), None)
        if not isinstance(texts, list):
            if not regions:
                return [fields]
            texts = [texts]
        texts = [_join_texts(each["text"] if isinstance(each, dict) else each) for each in texts]
    except _MALFORMED_ERRORS as error:
        raise AsrlabError(f"not as Label Studio writes it ({error!r})") from None
    if not regions:
        return [fields | {"text": " ".join(texts)}]
    if len(texts) != len(regions):
        raise AsrlabError(
            f"has {len(regions)} regions and {len(texts)} texts; export the project as JSON, "
            "which says what belongs together"
        )
    return [
        fields | {"id": None, "start": region["start"], "end": region["end"], "text": text}
        for region, text in zip(regions, texts, strict=True)
    ]


@lru_cache(maxsize=64)
def _is_export(keys: tuple[str, ...]) -> bool:
    """Tell whether a row has a column that Label Studio adds to each."""
    return any(normalise_column_name(key) in ("annotation_id", "annotator") for key in keys)


def _parse_cell(value: Any) -> Any:
    """Return the list or object that a cell of the CSV export holds as JSON, or else the cell."""
    if isinstance(value, str) and value.startswith(('["', "[{", '{"')):
        return json.loads(value)
    return value


def _is_region_list(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(each, dict) and "start" in each and "end" in each for each in value)
