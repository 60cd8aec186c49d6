"""The report's tables, from the files of a finished run, and their CSV form."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from asrlab.core.console import escape_controls
from asrlab.core.files import atomic, read_json, read_jsonl, read_text
from asrlab.data.manifest import SetSize, iter_manifest
from asrlab.lm.arpa import read_arpa
from asrlab.report.mix_table import mix_tables
from asrlab.report.run_files import RunFiles
from asrlab.scoring import breakdown
from asrlab.scoring.breakdown import Table
from asrlab.scoring.outcomes import Outcome
from asrlab.text.normalize import split_words
from asrlab.text.vocab import SPACE

_COUNT_COLUMNS = ("utterances", "words", "substitutions", "deletions", "insertions", "resampled")
_WORST_COLUMNS = ("id", "speaker", "duration", "words", "word_errors", "reference", "hypothesis")
_SUSPECT_COLUMNS = ("id", "audio_filepath", "score", "text", "heard")
_CORPUS_COLUMNS = (
    *("set", "utterances", "hours", "longest_seconds", "speakers"),
    *("words", "distinct_words", "words_not_in_train", "left_out", "words_not_in_lm"),
)

# A spreadsheet runs a cell that starts like this as a formula, in quotes or not.
_FORMULA = re.compile("[\t\r]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def gather_tables(files: RunFiles) -> dict[str, Table]:
    """Return every table of the report, by the name of its CSV file."""
    scores = read_json(files.scores)
    training_summary = read_json(files.training_summary)
    rejected_on_import = [clip for _, clip in read_jsonl(files.rejected)]
    suspects = training_summary.pop("suspects", [])
    dropped = training_summary.pop("dropped")
    left_out = rejected_on_import + dropped
    return {
        "error_rates": error_rate_table(scores),
        "curves": _read_curves(files.curves),
        "training": key_value_table(training_summary),
        **error_tables(files.analysed_outcomes),
        "suspects": _suspect_table(suspects),
        "corpus": _corpus_sizes(files, list(scores), left_out),
        **mix_tables(files, left_out, dropped),
        "rejects": left_out_table(left_out),
        "params": key_value_table(files.params),
    }


def error_tables(outcomes: Sequence[Outcome]) -> dict[str, Table]:
    """Return the tables that break down the errors of one set, by the names of their CSV files."""
    return {
        "speakers": breakdown.by_speaker(outcomes),
        "durations": breakdown.by_duration(outcomes),
        "confusions": breakdown.confusions(outcomes),
        "worst": _worst_utterances(outcomes),
    }


def write_tables(folder: Path, tables: Mapping[str, Table]) -> None:
    """Replace `folder` with a CSV file for each table.

    Text is in quotes and numbers are not, so that `007` and `null` can be read back as text.
    """
    with atomic(folder) as partial:
        partial.mkdir()
        for name, table in tables.items():
            rows = [[_escape_cell(cell) for cell in row] for row in table.rows]
            pd.DataFrame(rows, columns=table.columns, dtype=object).to_csv(
                partial / f"{name}.csv",
                index=False,
                quoting=csv.QUOTE_NONNUMERIC,
                lineterminator="\n",
                errors="backslashreplace",  # an id from a file name that is not UTF-8
            )


def _escape_cell(cell: object) -> object:
    """Escape control characters, and put an apostrophe before what a spreadsheet would run."""
    if not isinstance(cell, str):
        return cell
    if _FORMULA.match(cell):
        cell = f"'{cell}"
    return escape_controls(cell)


def error_rate_table(scores: Mapping[str, Mapping[str, Any]]) -> Table:
    """Return a row for each set and decoder, with each rate in percent and its interval's ends.

    A rate is any figure that has an interval, as `wer` has `wer_interval`. So the rates of a new
    head need no change here.
    """
    rows = []
    for set_name, figures_by_decoder in scores.items():
        for decoder, figures in figures_by_decoder.items():
            row: dict[str, Any] = {"set": set_name, "decoder": decoder}
            rates = [key.removesuffix("_interval") for key in figures if key.endswith("_interval")]
            for rate in rates:
                low, high = figures[f"{rate}_interval"] or (None, None)
                row |= {rate: figures[rate], f"{rate}_low": low, f"{rate}_high": high}
            rows.append(row | {key: figures[key] for key in _COUNT_COLUMNS})
    columns = list(rows[0])
    return Table(columns, [[row.get(column) for column in columns] for row in rows])


def _read_curves(path: Path) -> Table:
    """Read the training curves, a CSV file of numbers."""
    columns, *rows = csv.reader(io.StringIO(read_text(path)))
    return Table(columns, [[_parse_number(cell) for cell in row] for row in rows])


def _parse_number(text: str) -> float | None:
    """Return a cell's number, or None for an empty cell. A whole number stays an integer."""
    if not text:
        return None
    return int(text) if text.isdigit() else float(text)


def key_value_table(values: Mapping[str, Any]) -> Table:
    """Return a row for each key. A value that is neither text nor a number is written as JSON."""
    rows = []
    for key, value in values.items():
        is_plain = type(value) in (str, int, float)
        rows.append((key, value if is_plain else json.dumps(value, ensure_ascii=False)))
    return Table(("key", "value"), rows)


def _worst_utterances(outcomes: Sequence[Outcome]) -> Table:
    """Return the utterances that have errors, those with the most first."""
    worst = breakdown.worst_first(outcomes)
    rows = [[getattr(outcome, column) for column in _WORST_COLUMNS] for outcome in worst]
    return Table(_WORST_COLUMNS, rows)


def _suspect_table(suspects: Sequence[Mapping[str, Any]]) -> Table:
    """Return the training clips that the model fits worst, in their order."""
    rows = [[suspect[column] for column in _SUSPECT_COLUMNS] for suspect in suspects]
    return Table(_SUSPECT_COLUMNS, rows)


def left_out_table(clips: Sequence[Mapping[str, Any]]) -> Table:
    """Return the clips that were left out: those of scored sets first, and faulty ones first."""

    def order(clip: Mapping[str, Any]) -> tuple[bool, bool]:
        affects_no_score = clip["split"] in ("train", None)
        return affects_no_score, clip["spare"]  # `spare`: left out by a rule, not for a fault

    rows = [(clip["id"], clip["split"] or "", clip["reason"]) for clip in sorted(clips, key=order)]
    return Table(("id", "set", "reason"), rows)


def _corpus_sizes(
    files: RunFiles, scored_sets: Sequence[str], left_out: Sequence[Mapping[str, Any]]
) -> Table:
    """Return the amount of audio and text in the training set and in each scored set."""
    left_out_counts = Counter(clip["split"] for clip in left_out)
    training_words: set[str] = set()
    lm_words = set(read_arpa(files.lm, highest=1).words) if files.lm else None
    rows = []
    for name in ("train", *scored_sets):
        size = SetSize()
        clips = size.counting(iter_manifest(files.manifest(name)))
        word_counts = Counter(word for clip in clips for word in split_words(clip.text))
        if name == "train":
            training_words = set(word_counts)
        unseen = sum(count for word, count in word_counts.items() if word not in training_words)
        longest = round(size.longest_seconds, 2)
        audio = (size.clips, round(size.hours, 3), longest, len(size.speakers) or None)
        text = (word_counts.total(), len(word_counts), unseen)
        unknown = None  # a model over characters has no words
        if lm_words is not None and SPACE not in lm_words:
            unknown = sum(count for word, count in word_counts.items() if word not in lm_words)
        rows.append((name, *audio, *text, left_out_counts[name], unknown))
    return Table(_CORPUS_COLUMNS, rows)
