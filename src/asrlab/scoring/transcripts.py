"""Reading transcripts by utterance id from JSON lines, Kaldi text or sclite's trn."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.core.files import parse_json_object, read_lines

# `words (id)`. Sphinx puts a score after the id.
_TRN_LINE = re.compile(r"(.*)\(\s*([^()\s]+)(?:\s+-?[\d.]+)?\s*\)")
_JSON_START = re.compile(r'\[?\s*\{\s*("|$)')
_SPHINX_MARKS = re.compile(r"</?s>|<sil>", re.IGNORECASE)
_COMMENT = ";;"

# Takes a line, and its place for messages. Returns the id and the text.
LineParser = Callable[[str, str], tuple[str, str]]


def read_transcripts(path: Path) -> dict[str, str]:
    """Return the raw text of each utterance id, in the order of the file."""
    return {key: record["text"] for key, record in read_records(path)}


def read_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each utterance's id and its record: the `text`, and any other keys of a JSON line."""
    lines = [(number, line) for number, line in read_lines(path) if not line.startswith(_COMMENT)]
    parse = _choose_parser(path, [line for _, line in lines])
    seen = set()
    for number, line in lines:
        where = f"{path}, line {number}"
        key, text = parse(line, where)
        if key in seen:
            raise AsrlabError(f"{where}: the id '{key}' is used twice")
        seen.add(key)
        yield key, parse_json_object(line, where) if parse is _parse_json else {"text": text}


def _choose_parser(path: Path, lines: list[str]) -> LineParser:
    """Tell a file's format from a name that ends in .jsonl or .trn, or from its lines."""
    suffix = path.suffix.lower()
    if suffix == ".jsonl" or (lines and _JSON_START.match(lines[0])):
        return _parse_json
    # Ids differ from line to line, which tells trn from Kaldi text ending in `(laughs)`.
    matches = map(_TRN_LINE.fullmatch, lines)
    trn_ids = {match[2] for match in matches if match}
    if suffix == ".trn" or len(trn_ids) > len(lines) / 2:
        return parse_trn
    return _parse_kaldi


def _parse_json(line: str, where: str) -> tuple[str, str]:
    """Return the id and text of a JSON object. In a NeMo manifest, the audio's path is the id."""
    record = parse_json_object(line, where)
    key = record.get("id", record.get("audio_filepath"))
    text = record.get("text")
    if not isinstance(key, str | int) or not isinstance(text, str):
        raise AsrlabError(f"{where}: expected an `id` (or `audio_filepath`) and a string `text`")
    return str(key), text


def parse_trn(line: str, where: str) -> tuple[str, str]:
    """Return the id and text of `words (id)`, without Sphinx's sentence and silence marks."""
    match = _TRN_LINE.fullmatch(line)
    if not match:
        raise AsrlabError(f"{where}: expected the words and then the id in brackets: `yes (id1)`")
    text, key = match.groups()
    return key, _SPHINX_MARKS.sub(" ", text).strip()


def _parse_kaldi(line: str, where: str) -> tuple[str, str]:
    """Return the id and text of `id words`. An id alone has an empty text."""
    key, *text = line.split(maxsplit=1)
    return key, "".join(text)
