"""Telling the form of a file of transcripts, and reading it. Lists go to the corpus's readers."""

import posixpath
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame
from asrlab.corpora.layouts.beside import is_timed_transcript, is_transcript, parse_transcript
from asrlab.corpora.layouts.cells import COLON
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.detect import read_corpus
from asrlab.corpora.layouts.folder import is_audio
from asrlab.corpora.layouts.labels import parse_htk_words, parse_labels
from asrlab.corpora.layouts.leftovers import remove_leftovers
from asrlab.corpora.layouts.listed import is_text_file, segment_suffix
from asrlab.corpora.layouts.subtitles import has_cues
from asrlab.corpora.layouts.table import UNKNOWN_FORM as UNKNOWN_LIST_FORM
from asrlab.corpora.layouts.table import open_tables, read_table
from asrlab.corpora.layouts.texts import lines as line_formats
from asrlab.corpora.layouts.texts.entries import (
    Entry,
    TextFolder,
    Texts,
    list_entries,
    looks_like_id,
)
from asrlab.corpora.layouts.texts.lines import Lines
from asrlab.corpora.layouts.tiers import TEXTGRID_START, parse_textgrid, read_elan, speech_in_tiers
from asrlab.scoring.transcripts import COMMENT, JSON_START, is_trn

UNKNOWN_FORM = (
    "its form is unknown. Transcripts are a table with an id or a path and a text, JSON lines, "
    "Kaldi text, trn, STM, CTM, subtitles, a TextGrid, an ELAN file, or plain text in a .txt file"
)

_LINES_SAMPLED = 200  # to tell whether a file has times
_TABLE_EXTENSIONS = (".csv", ".tsv", ".psv", ".tab")
_PLAIN_EXTENSIONS = ("", ".txt", ".text", ".lab", ".wrd", ".ref", ".hyp", ".out")
_BINARY_LIST_EXTENSIONS = (".xlsx", ".xls", ".ods", ".parquet", ".tar", ".tgz")
_OUTPUT_EXTENSIONS = (".json", ".jsonl", ".ctm", ".stm", ".trn")  # in a folder, beside transcripts
_CLOCK_TIME = re.compile(r"\d+:\d\d")
_CELL_BOUNDARY = re.compile(r"[\t,;|]")


def read_texts(path: Path, config: CustomConfig, form: str | None = None) -> Texts:
    """Read a file of transcripts in any form, or all such files in a folder.

    `form` is "kaldi" or "plain" to say how to read text whose form would be a guess.
    """
    if path.is_dir():
        return _read_folder(path, config)
    if path.exists() and not path.is_file():  # a pipe, which can be read only once
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, path.name)
            with path.open("rb") as pipe, copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
            return replace(read_texts(copy, config, form), path=path)
    return _read_naming_folder(TextFolder(path.parent, config.encoding), path.name, config, form)


def _read_folder(root: Path, config: CustomConfig) -> Texts:
    """Read a file for each recording, as `transcribe --output-dir` writes them."""
    folder = TextFolder(root, config.encoding)
    entries = []
    for name in folder.files:
        if is_transcript(name) or name.lower().endswith(_OUTPUT_EXTENSIONS):
            entries += _read_naming_folder(folder, name, config, "plain").entries
    if not entries:
        raise AsrlabError(f"{root}: the folder has no transcripts; name a list if it has one")
    return Texts(root, entries)


def _read_naming_folder(
    folder: TextFolder, name: str, config: CustomConfig, form: str | None
) -> Texts:
    """Read one file. Errors give its whole path, since two that are scored may share a name."""
    try:
        return _read_file(folder, name, config, form)
    except AsrlabError as error:
        message = str(error)
        if message.startswith(name):
            message = f"{folder.root / name}{message.removeprefix(name)}"
        raise AsrlabError(message) from None


def _extension(name: str) -> str:
    return posixpath.splitext(name.lower().removesuffix(".gz"))[1]


def _read_file(folder: TextFolder, name: str, config: CustomConfig, form: str | None) -> Texts:
    """Read the forms that a file's name or its first characters show, or else go by its lines."""
    path = folder.root / name
    extension = _extension(name)
    if is_timed_transcript(name):
        return _read_timed(folder, name, config)
    if extension in (*_BINARY_LIST_EXTENSIONS, ".stm") or name == "wav.scp":
        return _read_list(folder, name, config)
    if is_audio(name):
        raise AsrlabError(
            f"{name}: is a recording, and not its text; `asrlab evaluate` takes audio"
        )
    if extension not in (*_TABLE_EXTENSIONS, ".txt") and not is_text_file(path):
        raise AsrlabError(f"{name}: {UNKNOWN_FORM}")
    start = folder.read_start(name)
    is_json = extension == ".jsonl" or JSON_START.match(start)
    if is_json and start.startswith("["):
        return _read_list(folder, name, config)

    lines = [line for line in folder.read_lines(name, keep="\t") if not line[1].startswith(COMMENT)]
    if not lines:
        return _read_plain(folder, name, config) if form == "plain" else Texts(path, [])
    if is_json and line_formats.has_ids_and_texts(lines[0][1]):
        return Texts(path, line_formats.json_entries(lines, name))
    if is_json:
        return _read_list(folder, name, config)
    if extension == ".trn":
        return Texts(path, line_formats.trn_entries(lines, name))
    if extension == ".ctm" or line_formats.is_ctm(lines[:_LINES_SAMPLED]):
        return Texts(path, line_formats.ctm_entries(lines, name))
    sample = "\n".join(line for _, line in lines[:_LINES_SAMPLED])
    has_labels = extension not in _TABLE_EXTENSIONS and parse_labels(sample) is not None
    if has_labels or has_cues(sample) or sample.startswith(TEXTGRID_START):
        return _read_timed(folder, name, config)
    if parse_htk_words(sample) is not None and not form:
        return _read_plain(folder, name, config)
    return _read_lines(folder, name, lines, config, form)


def _read_lines(
    folder: TextFolder, name: str, lines: Lines, config: CustomConfig, form: str | None
) -> Texts:
    """Read a table, trn, Kaldi text or plain text, which only their lines tell apart."""
    path = folder.root / name
    has_tabs = all("\t" in line for _, line in lines)
    is_table_file = _extension(name) in _TABLE_EXTENSIONS
    if form == "plain" and not is_table_file and not (has_tabs and _starts_with_name(name, lines)):
        return _read_plain(folder, name, config)
    table_error = None
    try:
        entries = _read_table(folder, name, lines, config)
        if entries is not None:
            return Texts(path, entries)
    except _NoTableError as error:
        table_error = error

    if form == "kaldi":
        return Texts(path, line_formats.kaldi_entries(lines))
    if is_trn([line.strip() for _, line in lines]):
        return Texts(path, line_formats.trn_entries(lines, name))
    if has_tabs:
        cells = [[cell.strip() for cell in line.split("\t")] for _, line in lines]
        has_names = any(looks_like_id(cell) or is_audio(cell) for row in cells for cell in row)
        if not has_names and all(len(row) == 2 and row[0] for row in cells):
            return Texts(path, [Entry(key, text) for key, text in cells])  # the ids are words
    elif posixpath.basename(name) == "text" or line_formats.is_kaldi_text(lines):
        if len(lines) == 1 and lines[0][1].split()[0].isdecimal():
            log.warning("%s: its first number is taken for an id; else give --format plain", path)
        return Texts(path, line_formats.kaldi_entries(lines))

    if _has_columns(lines) or is_table_file:
        raise AsrlabError(str(table_error or f"{name}: {UNKNOWN_FORM}"))
    if _extension(name) not in _PLAIN_EXTENSIONS:
        raise AsrlabError(f"{name}: {UNKNOWN_FORM}. --format says if it is Kaldi or plain text")
    return _read_plain(folder, name, config)


def _starts_with_name(file_name: str, lines: Lines) -> bool:
    """Tell whether a file starts as one that `transcribe --output-dir` writes."""
    first_cell = lines[0][1].partition("\t")[0]
    stem = posixpath.splitext(file_name)[0]
    return first_cell == stem or is_audio(first_cell) or looks_like_id(first_cell)


class _NoTableError(AsrlabError):
    """A file has no columns that can be told. The message says what it lacks as a table."""


def _read_table(
    folder: TextFolder, name: str, lines: Lines, config: CustomConfig
) -> list[Entry] | None:
    """Return the entries of a table, or None if just a few lines happen to look like its rows."""
    try:
        (table,) = open_tables(folder, name, config)
    except AsrlabError as error:
        if str(error).endswith(UNKNOWN_LIST_FORM):
            return None
        raise _NoTableError(str(error)) from None
    if not table.has_header:
        rows = table.rows = list(table.rows)
        column = table.positions["path"]
        keys = [row.cells[column] for row in rows if row.cells and len(row.cells) > column]
        if 2 * sum(folder.names_clip(key, name) for key in keys) < len(lines):
            return None
        if table.delimiter == COLON and _CLOCK_TIME.match(lines[0][1]):
            return None
        # Kaldi text may have a tab after some of its ids, or a colon in them.
        has_bare_lines = any(table.delimiter not in line for _, line in lines)
        may_be_kaldi = table.delimiter == COLON or (table.delimiter == "\t" and has_bare_lines)
        starts_as_kaldi = line_formats.is_kaldi_line(lines[0][1])
        if may_be_kaldi and starts_as_kaldi and line_formats.is_kaldi_text(lines):
            return None
    return list_entries(folder, name, read_table(folder, table, config))


def _has_columns(lines: Lines) -> bool:
    """Tell whether most lines have a tab, or an audio file's name in a cell."""
    count = 0
    for _, line in lines:
        cells = _CELL_BOUNDARY.split(line)
        count += "\t" in line.strip() or any(is_audio(cell.strip(' "')) for cell in cells)
    return 2 * count > len(lines)


def _read_list(folder: TextFolder, name: str, config: CustomConfig) -> Texts:
    """Read a list exactly as `check` does."""
    items = read_corpus(folder, name, config, announce=lambda message: None)
    entries = list_entries(folder, name, items)
    if _extension(name) == ".stm":
        entries = [replace(entry, has_alternatives=True) for entry in entries]
    return Texts(folder.root / name, entries)


def _read_plain(folder: TextFolder, name: str, config: CustomConfig) -> Texts:
    """Read a text without ids or times as the transcript of the recording of the same name."""
    text = folder.read_text(name)
    with blame(name):
        words = parse_transcript(folder, name, text, config.tiers)
        if not isinstance(words, str):
            return _read_timed(folder, name, config)
        words = remove_leftovers(words)
    stem = posixpath.splitext(name)[0]
    lines = words.removesuffix("\n").split("\n")
    entry = Entry(stem, " ".join(words.split()), stem)
    return Texts(folder.root / name, [entry], is_one_recording=True, plain_lines=lines)


def _is_silence(text: str) -> bool:
    """Tell whether subtitles or a TextGrid have no words, as `transcribe` writes silence."""
    if text.startswith(TEXTGRID_START):
        return not any(tier.intervals for tier in parse_textgrid(text))
    return text.strip() in ("", "WEBVTT")


def _read_timed(folder: TextFolder, name: str, config: CustomConfig) -> Texts:
    """Read the subtitles, tiers or labels of one recording, with an entry for each."""
    stem = posixpath.splitext(name)[0]
    if name.lower().endswith(".eaf"):
        with blame(name):
            segments = speech_in_tiers(read_elan(folder.use(name), stem), config.tiers)
    else:
        text = folder.read_text(name)
        with blame(name):
            parsed = [] if _is_silence(text) else parse_transcript(folder, name, text, config.tiers)
        segments = [] if isinstance(parsed, str) else parsed
    entries = []
    for segment in segments:
        # A cue that overlaps another is no clip to train on, but its words were spoken.
        if segment.fault and not segment.spare:
            raise AsrlabError(f"{name}, {segment.where}: {segment.fault}")
        with blame(f"{name}, {segment.where}"):
            text = remove_leftovers(segment.text)
        key = stem + segment_suffix(segment.start, None)
        details = {"speaker": segment.speaker, "duration": max(0.0, segment.end - segment.start)}
        entry = Entry(key, text, stem, segment.start, segment.end, details=details)
        entries.append(replace(entry, has_given_id=False))
    return Texts(folder.root / name, entries or [Entry(stem, "", stem)], is_one_recording=True)
