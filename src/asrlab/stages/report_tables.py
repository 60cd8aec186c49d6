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

from asrlab.core.files import atomic, read_json, read_jsonl, read_text
from asrlab.data.manifest import count_speakers, hours, read_manifest
from asrlab.scoring import breakdown
from asrlab.scoring.breakdown import Table
from asrlab.scoring.outcomes import Outcome
from asrlab.stages import paths
from asrlab.text.normalize import split_words

_COUNTS = ("utterances", "words", "substitutions", "deletions", "insertions", "resampled")
_UTTERANCE = ("id", "speaker", "duration", "words", "word_errors", "reference", "hypothesis")

# A spreadsheet runs a cell that starts like this as a formula, in quotes or not.
_FORMULA = re.compile("[\t\r]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def gather_tables(dev: Sequence[Outcome], params: Mapping[str, Any]) -> dict[str, Table]:
    """By file name. Errors are analysed on dev only, or test would steer the next experiment."""
    scores, summary = read_json(paths.SCORES), read_json(paths.TRAINING_SUMMARY)
    left_out = [row for _, row in read_jsonl(paths.REJECTED)] + summary.pop("dropped")
    # Those that affect a score come first.
    left_out.sort(key=lambda row: (row["split"] in ("train", None), row["spare"]))
    worst = [[getattr(o, name) for name in _UTTERANCE] for o in breakdown.worst_first(dev)]
    return {
        "error_rates": _error_rates(scores),
        "curves": _curves(),
        "training": _settings(summary),
        "speakers": breakdown.by_speaker(dev),
        "durations": breakdown.by_duration(dev),
        "confusions": breakdown.confusions(dev),
        "worst": Table(_UTTERANCE, worst),
        "corpus": _corpus(["train", *scores], Counter(row["split"] for row in left_out)),
        "rejects": Table(
            ("id", "set", "reason"), [(r["id"], r["split"] or "", r["reason"]) for r in left_out]
        ),
        "params": _settings(params),
    }


def write_tables(folder: Path, tables: Mapping[str, Table]) -> None:
    """Text is in quotes and numbers are not, so that `007` and `null` can be read back as text."""
    with atomic(folder) as partial:
        partial.mkdir()
        for name, table in tables.items():
            rows = [[_as_text(cell) for cell in row] for row in table.rows]
            pd.DataFrame(rows, columns=table.columns, dtype=object).to_csv(
                partial / f"{name}.csv",
                index=False,
                quoting=csv.QUOTE_NONNUMERIC,
                lineterminator="\n",
                errors="backslashreplace",  # an id from a file name that is not UTF-8
            )


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _error_rates(scores: Mapping[str, Mapping[str, Any]]) -> Table:
    rows = []
    for name, by_decoder in scores.items():
        for decoder, figures in by_decoder.items():
            row: dict[str, Any] = {"set": name, "decoder": decoder}
            for rate in (rate for rate in ("wer", "cer", "per") if rate in figures):
                low, high = figures[f"{rate}_interval"] or (None, None)
                row |= {rate: figures[rate], f"{rate}_low": low, f"{rate}_high": high}
            rows.append(row | {key: figures[key] for key in _COUNTS})
    return Table(list(rows[0]), [[row.get(key) for key in rows[0]] for row in rows])


def _curves() -> Table:
    columns, *rows = csv.reader(io.StringIO(read_text(paths.CURVES)))
    return Table(columns, [[_number(cell) for cell in row] for row in rows])


def _number(text: str) -> float | None:
    return int(text) if text.isdigit() else float(text) if text else None


def _settings(values: Mapping[str, Any]) -> Table:
    def cell(value: object) -> object:
        plain = type(value) in (str, int, float)
        return value if plain else json.dumps(value, ensure_ascii=False)

    return Table(("key", "value"), [(key, cell(value)) for key, value in values.items()])


def _corpus(sets: Sequence[str], left_out: Mapping[str, int]) -> Table:
    rows = []
    for name in sets:  # train first, so that the others can be held against its words
        clips = read_manifest(paths.manifest(name))
        words = Counter(word for clip in clips for word in split_words(clip.text))
        if name == "train":
            known = set(words)
        unseen = sum(count for word, count in words.items() if word not in known)
        longest = round(max((clip.duration for clip in clips), default=0.0), 2)
        audio = len(clips), round(hours(clips), 3), longest, count_speakers(clips) or None
        rows.append((name, *audio, words.total(), len(words), unseen, left_out[name]))
    columns = ("set", "utterances", "hours", "longest_seconds", "speakers")
    return Table((*columns, "words", "distinct_words", "words_not_in_train", "left_out"), rows)
