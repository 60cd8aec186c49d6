"""Transcripts with a line for each id or word: JSON lines, trn, Kaldi text and CTM."""

import re
from collections import Counter
from dataclasses import replace

from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import parse_json_object
from asrlab.corpora.layouts.columns import find_columns
from asrlab.corpora.layouts.config import Columns
from asrlab.corpora.layouts.leftovers import remove_leftovers
from asrlab.corpora.layouts.listed import segment_suffix
from asrlab.corpora.layouts.rows import parse_seconds
from asrlab.corpora.layouts.stm import channel_index
from asrlab.corpora.layouts.texts.entries import Entry, looks_like_id
from asrlab.scoring.transcripts import parse_json_line, parse_kaldi, parse_trn

Lines = list[tuple[int, str]]  # each line that is not blank, with its number

# RECORDING CHANNEL START DURATION WORD [CONFIDENCE]
_CTM_LINE = re.compile(r"\S+\s+\w{1,2}\s+\d+[.,]\d+\s+\d+[.,]\d+\s+\S+(?:\s+\S+){0,3}")
_CTM_FIELDS = 5
_DELIMITER_FIRST = re.compile(r"[,;|:](?:\s|$)")


def has_ids_and_texts(first_line: str) -> bool:
    """Tell whether a line is JSON with the keys that asrlab and NeMo write."""
    try:
        parse_json_line(first_line, "")
    except AsrlabError:
        return False
    return True


def json_entries(lines: Lines, name: str) -> list[Entry]:
    """Read JSON lines. The keys other than the id and the text are details."""
    entries = []
    for number, line in lines:
        where = f"{name}, line {number}"
        key, text = parse_json_line(line, where)
        record = parse_json_object(line, where)
        recording = record.get("audio_filepath", record.get("path"))
        channel = record["channel"] if type(record.get("channel")) is int else None
        with blame(where):
            start = parse_seconds(record.get("offset"), "offset")
            if "audio_filepath" in record:  # a corpus's list, which `check` cleans too
                text = remove_leftovers(text)
        if "id" not in record:
            key += segment_suffix(record.get("offset"), channel)
        entry = Entry(
            id=key,
            text=text,
            recording=recording if isinstance(recording, str) else "",
            start=start,
            channel=channel,
            has_given_id="id" in record,
            details=record,
        )
        entries.append(entry)
    # `transcribe --channels separate` gives the channels of a recording one id.
    uses = Counter(entry.id for entry in entries)
    return [
        replace(entry, id=f"{entry.id}:{entry.channel + 1}")
        if uses[entry.id] > 1 and entry.channel is not None
        else entry
        for entry in entries
    ]


def trn_entries(lines: Lines, name: str) -> list[Entry]:
    """Read sclite's `words (id)` lines."""
    return [
        Entry(*parse_trn(line.strip(), f"{name}, line {number}"), has_alternatives=True)
        for number, line in lines
    ]


def is_kaldi_line(line: str) -> bool:
    """Tell whether a line is an id and then words, and not a row of a table or plain text."""
    key, text = parse_kaldi(line)
    if "\t" in text.strip() or _DELIMITER_FIRST.match(text):
        return False
    is_digit_string = bool(text) and (key + text).replace(" ", "").isdecimal()
    return looks_like_id(key) and not is_digit_string


def is_kaldi_text(lines: Lines) -> bool:
    """Tell whether most lines start with an id, and some have words after it."""
    kaldi_lines = [line for _, line in lines if is_kaldi_line(line)]
    has_words = any(parse_kaldi(line)[1] for line in kaldi_lines)
    return has_words and 2 * len(kaldi_lines) > len(_without_header(lines))


def kaldi_entries(lines: Lines) -> list[Entry]:
    """Read `id words` lines."""
    return [Entry(*parse_kaldi(line.strip())) for _, line in _without_header(lines)]


def _without_header(lines: Lines) -> Lines:
    """Leave out a first line such as `id text`."""
    names = lines[0][1].split() if lines else []
    if len(names) == 2 and find_columns(names, Columns()).keys() >= {"path", "text"}:
        return lines[1:]
    return lines


def is_ctm(lines: Lines) -> bool:
    """Tell whether most lines are those of NIST's CTM."""
    return 2 * sum(bool(_CTM_LINE.fullmatch(line.strip())) for _, line in lines) > len(lines)


def ctm_entries(lines: Lines, name: str) -> list[Entry]:
    """Read `RECORDING CHANNEL START DURATION WORD` lines, with an entry for each word."""
    rows = {number: line.split() for number, line in lines}
    first_channel = 0 if any(row[1:2] == ["0"] for row in rows.values()) else 1
    entries = []
    for number, row in rows.items():
        with blame(f"{name}, line {number}"):
            if len(row) < _CTM_FIELDS:
                raise AsrlabError("expected RECORDING CHANNEL START DURATION WORD")
            recording, label, start_text, duration_text, word = row[:_CTM_FIELDS]
            start = parse_seconds(start_text, "the start") or 0.0
            end = start + (parse_seconds(duration_text, "the duration") or 0.0)
        channel = channel_index(label, first_channel)
        key = f"{recording}, line {number}"
        entries.append(Entry(key, word, recording, start, end, channel, has_given_id=False))
    return entries
