"""Reading transcripts by id from JSON lines, Kaldi text or trn."""

import re
from collections.abc import Callable
from pathlib import Path

from asrlab.core.errors import AsrlabError
from asrlab.core.files import parse_json_object, read_lines

_TRN = re.compile(r"(.*)\(\s*([^()\s]+)(?:\s+-?[\d.]+)?\s*\)")  # Sphinx puts a score after the id
_SENTENCE_MARKS = re.compile(r"</?s>|<sil>", re.IGNORECASE)


def read_transcripts(path: Path) -> dict[str, str]:
    """The format is told from the content; a name ending in .trn or .jsonl settles it."""
    lines = [(number, line) for number, line in read_lines(path) if not line.startswith(";;")]
    parse = _choose_parser(path, [line for _, line in lines])
    texts: dict[str, str] = {}
    for number, line in lines:
        key, text = parse(line, f"{path}, line {number}")
        if key in texts:
            raise AsrlabError(f"{path}, line {number}: the id '{key}' is used twice")
        texts[key] = text
    return texts


def _choose_parser(path: Path, lines: list[str]) -> Callable[[str, str], tuple[str, str]]:
    suffix = path.suffix.lower()
    if suffix == ".jsonl" or (lines and re.match(r'\[?\s*\{\s*("|$)', lines[0])):
        return _parse_json
    # Ids differ from line to line, which tells trn from Kaldi text ending in `(laughs)`.
    ids = {match[2] for line in lines if (match := _TRN.fullmatch(line))}
    return parse_trn if suffix == ".trn" or 2 * len(ids) > len(lines) else _parse_kaldi


def _parse_json(line: str, where: str) -> tuple[str, str]:
    row = parse_json_object(line, where)
    key, text = row.get("id", row.get("audio_filepath")), row.get("text")
    if not isinstance(key, str | int) or not isinstance(text, str):
        raise AsrlabError(f"{where}: expected an `id` (or `audio_filepath`) and a string `text`")
    return str(key), text


def parse_trn(line: str, where: str) -> tuple[str, str]:
    """`words (id)`, as sclite and Sphinx write it."""
    if not (match := _TRN.fullmatch(line)):
        raise AsrlabError(f"{where}: expected the words and then the id in brackets: `yes (id1)`")
    return match[2], _SENTENCE_MARKS.sub(" ", match[1]).strip()


def _parse_kaldi(line: str, where: str) -> tuple[str, str]:
    key, *text = line.split(maxsplit=1)
    return key, "".join(text)
