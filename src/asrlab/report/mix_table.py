"""The report's table of the training corpora, for a run with the param `mix`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from asrlab.data.manifest import iter_manifest
from asrlab.report.run_files import RunFiles
from asrlab.scoring.breakdown import Table

_COLUMNS = (
    *("corpus", "folder", "transcripts", "utterances", "hours"),
    *("weight", "share_percent", "left_out"),
)
_MAIN = "main"


def mix_tables(
    files: RunFiles, left_out: Sequence[Mapping[str, Any]], dropped: Sequence[Mapping[str, Any]]
) -> dict[str, Table]:
    """Return the table "mix": each corpus's training audio, and its share of an epoch's audio.

    `left_out` has the records of all clips that were not used. `dropped` has those of them that are
    in the training manifest. A run with one corpus has no such table.
    """
    entries = files.mix
    if not entries:
        return {}
    dropped_ids = {record["id"] for record in dropped}
    counts: Counter[str] = Counter()
    seconds: defaultdict[str, float] = defaultdict(float)
    for clip in iter_manifest(files.manifest("train")):
        if clip.id not in dropped_ids:
            counts[clip.corpus or _MAIN] += 1
            seconds[clip.corpus or _MAIN] += clip.duration
    left_out_counts: Counter[str] = Counter()
    for record in left_out:
        prefix = record["id"].partition("/")[0]
        if record["split"] == "train":
            left_out_counts[prefix if prefix in entries else _MAIN] += 1

    main: Mapping[str, Any] = {"folder": "", "weight": 1.0, "label_from": None}
    corpora = {_MAIN: main, **entries}
    epoch_seconds = {name: entry["weight"] * seconds[name] for name, entry in corpora.items()}
    total = sum(epoch_seconds.values()) or 1
    rows = []
    for name, entry in corpora.items():
        model = entry["label_from"]
        transcripts = f"model-labelled by {model}" if model else "the corpus's own"
        audio = (counts[name], round(seconds[name] / 3600, 3))
        share = (entry["weight"], round(100 * epoch_seconds[name] / total, 1))
        rows.append((name, entry["folder"], transcripts, *audio, *share, left_out_counts[name]))
    return {"mix": Table(_COLUMNS, rows)}
