"""Opening one list file: telling its format, and handing it to that format's reader."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from asrlab.core.errors import AsrlabError, blame
from asrlab.corpora.layouts.cells import COLON
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.folder import CorpusFolder, is_audio
from asrlab.corpora.layouts.jsonl import JsonObject, read_jsonl_list, read_records, record_fields
from asrlab.corpora.layouts.kaldi import read_kaldi
from asrlab.corpora.layouts.label_studio import is_task
from asrlab.corpora.layouts.lhotse import is_cut_or_supervision, is_recording, read_lhotse
from asrlab.corpora.layouts.stm import read_stm
from asrlab.corpora.layouts.table import UNKNOWN_FORM, open_tables, read_table
from asrlab.data.manifest import Rejected, Utterance

_JSON_START = re.compile(r"\[?\s*\{")  # an object, or an array of objects
_DOCUMENT_EXTENSIONS = (".doc", ".docx", ".odt", ".rtf", ".pdf", ".zip", ".tar", ".parquet")
_RECORDS_SAMPLED = 20  # to tell what kind of JSON list a file is


@dataclass(frozen=True)
class TranscriptList:
    """A list file whose format is known. Its rows are read as `items` is iterated."""

    name: str
    description: str  # completes "NAME is ..." in the log
    items: Iterator[Utterance | Rejected]
    has_header: bool = True  # False for STM, and for a table whose columns were inferred
    # STM and `name: text` lines, which often repeat or comment on another list of the corpus.
    is_last_resort: bool = False


def open_named_list(folder: CorpusFolder, name: str, config: CustomConfig) -> TranscriptList:
    """Open a list that the user named. A folder's name stands for the Kaldi `wav.scp` in it."""
    name = name.replace("\\", "/")
    if (folder.root / name).is_dir():
        name = posixpath.join(name, "wav.scp")
        if not folder.use(name).is_file():
            raise AsrlabError(f"{posixpath.dirname(name)}: is a folder, and not a list")
    transcript_list = open_list(folder, name, config)
    if transcript_list is None:
        raise AsrlabError(f"{name}: lists recordings only; name the supervisions or the cuts")
    return transcript_list


def open_list(folder: CorpusFolder, name: str, config: CustomConfig) -> TranscriptList | None:
    """Open the file `name` as a list, or raise an error that says why it is not one.

    Lhotse's recordings give None, since they are read together with their supervisions.
    """
    if name.lower().endswith((".xls", ".ods")):
        raise AsrlabError(f"{name}: this kind of spreadsheet is not read; save it as XLSX or CSV")
    if is_audio(name) or name.lower().endswith(_DOCUMENT_EXTENSIONS):
        raise AsrlabError(f"{name}: {UNKNOWN_FORM}")
    list_format: str = config.format
    if list_format in ("auto", "beside", "shards"):
        list_format = _detect_format(folder, name)

    if list_format == "kaldi":
        return TranscriptList(name, "a Kaldi directory", read_kaldi(folder, name))
    if list_format == "stm":
        items = read_stm(folder, name)
        return TranscriptList(name, "an STM file", items, has_header=False, is_last_resort=True)
    if list_format == "table":
        tables = open_tables(folder, name, config)
        description = "; ".join(table.describe() for table in tables)
        items = chain.from_iterable(read_table(folder, table, config) for table in tables)
        has_colons = tables[0].delimiter == COLON
        return TranscriptList(name, description, items, tables[0].has_header, has_colons)
    return _open_json_list(folder, name, config)


def _detect_format(folder: CorpusFolder, name: str) -> str:
    """Return "jsonl", "stm", "kaldi" or "table", by the file's name and its first characters."""
    if name.lower().endswith((".jsonl", ".jsonl.gz")):
        return "jsonl"
    if name.lower().endswith(".xlsx"):
        return "table"
    if name.lower().endswith((".stm", ".stm.gz")):
        return "stm"
    if _JSON_START.match(folder.read_start(name)):
        return "jsonl"
    if posixpath.basename(name) == "wav.scp":
        return "kaldi"
    return "table"


def _open_json_list(folder: CorpusFolder, name: str, config: CustomConfig) -> TranscriptList | None:
    """Open JSON lines as a Lhotse manifest or as a plain list, going by the first records."""
    sample = islice(read_records(folder, name), _RECORDS_SAMPLED)
    records = [record for _, record in sample if isinstance(record, dict)]
    if not records:
        raise AsrlabError(f"{name}: expected one JSON object on each line")
    if is_recording(records[0]):
        return None
    looks_like_lhotse = config.format != "jsonl" and is_cut_or_supervision(records[0])
    if config.format == "lhotse" or looks_like_lhotse:
        return TranscriptList(name, "a Lhotse manifest", read_lhotse(folder, name))

    if is_task(records[0]):
        return TranscriptList(name, "a Label Studio export", read_jsonl_list(folder, name, config))

    # One bad record costs only itself, but a file in which none has a path or a text is no list.
    merged: JsonObject = {}
    for record in records:
        merged |= record
    with blame(name):
        record_fields(merged, config.columns, folder.needs_text)
    return TranscriptList(name, "JSON lines", read_jsonl_list(folder, name, config))
