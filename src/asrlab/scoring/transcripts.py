"""Reading transcripts by utterance id from JSON lines, Kaldi text or sclite's trn."""

import re
from pathlib import Path

from asrlab.core.errors import AsrlabError
from asrlab.core.files import parse_json_object, read_lines

# `words (id)`. Sphinx puts a score after the id.
_TRN_LINE = re.compile(r"(.*)\(\s*([^()\s]+)(?:\s+-?[\d.]+)?\s*\)")
JSON_START = re.compile(r'\[?\s*\{\s*("|$)')
_SPHINX_MARKS = re.compile(r"</?s>|<sil>", re.IGNORECASE)
COMMENT = ";;"


def read_transcripts(path: Path) -> dict[str, str]:
    """Return the raw text of each utterance id, in the order of the file.

    This is for a file that is known to have an id on each line, such as a published corpus's.
    """
    lines = [(number, line) for number, line in read_lines(path) if not line.startswith(COMMENT)]
    suffix = path.suffix.lower()
    is_json = suffix == ".jsonl" or (lines and JSON_START.match(lines[0][1]))
    has_ids_last = suffix == ".trn" or is_trn([line for _, line in lines])
    texts = {}
    for number, line in lines:
        where = f"{path}, line {number}"
        if is_json:
            key, text = parse_json_line(line, where)
        elif has_ids_last:
            key, text = parse_trn(line, where)
        else:
            key, text = parse_kaldi(line)
        if key in texts:
            raise AsrlabError(f"{where}: the id '{key}' is used twice")
        texts[key] = text
    return texts


def is_trn(lines: list[str]) -> bool:
    """Tell whether most lines end in an id. Ids differ from line to line, unlike `(laughs)`."""
    matches = map(_TRN_LINE.fullmatch, lines)
    return len({match[2] for match in matches if match}) > len(lines) / 2


def parse_json_line(line: str, where: str) -> tuple[str, str]:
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


def parse_kaldi(line: str) -> tuple[str, str]:
    """Return the id and text of `id words`. An id alone has an empty text."""
    key, *text = line.split(maxsplit=1)
    return key, "".join(text)
