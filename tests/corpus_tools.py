"""Running the manifests stage in the test's own process, and writing clips in every layout."""

import csv
import gzip
import json
from pathlib import Path

import numpy as np
import openpyxl
import soundfile

from asrlab.core.files import remove
from asrlab.core.machine import MachineConfig
from asrlab.data.manifest import read_manifest
from asrlab.stages import manifests, paths
from asrlab.stages.job import Job
from helpers import read_rows


def build(name, path, sets=None, **settings):
    """Each set's clips by id, and the reason for each clip left out."""
    sets = {"max_rejected": 1, "scored": ["dev", "test"]} | (sets or {})
    params = {"corpus": name, f"corpora.{name}": settings, "text": {}, "sets": sets}
    root, listing = (path.parent, path.name) if path.is_file() else (path, "")
    remove(paths.MANIFESTS)
    manifests.run(Job("manifests", {}, params, "", Path(), root, Path(), MachineConfig(), listing))
    names = ("train", *sets["scored"])
    found = {split: {c.id: c for c in read_manifest(paths.manifest(split))} for split in names}
    return found, {row["id"]: row["reason"] for row in read_rows(paths.REJECTED)}


def write_noise(path, seconds=0.2):
    path.parent.mkdir(parents=True, exist_ok=True)
    draw = np.random.default_rng(list("/".join(path.parts[-2:]).encode()))
    soundfile.write(path, draw.uniform(-0.1, 0.1, int(8000 * seconds)), 8000)


def _lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = "".join(f"{x if isinstance(x, str) else json.dumps(x)}\n" for x in lines).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def _table(path, rows, delimiter=",", encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def _workbook(path, rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Clips")
    for row in [["Our recordings"], [], *rows]:
        sheet.append(row)
    book.save(path)


def _clock(seconds, point):
    return f"00:{int(seconds // 60):02}:{seconds % 60:06.3f}".replace(".", point)


def _recordings(rows):
    for name in dict.fromkeys(row["path"] for row in rows):
        yield name, [row for row in rows if row["path"] == name]


def _lhotse_recording(root, name):
    return {"id": name, "sources": [{"type": "file", "channels": [0], "source": str(root / name)}]}


def _supervision(r, start):
    facts = {key: r[key] for key in ("id", "text", "speaker", "duration")}
    return facts | {"recording_id": r["path"], "start": start, "channel": 0}


def _kaldi(root, rows):
    _lines(root / "data/wav.scp", (f"{Path(n).stem} {root / n}" for n, _ in _recordings(rows)))
    _lines(root / "data/text", (f"{r['id']} {r['text']}" for r in rows))
    _lines(root / "data/utt2spk", (f"{r['id']} {r['speaker']}" for r in rows))
    if "start" in rows[0]:
        segments = (f"{r['id']} {Path(r['path']).stem} {r['start']} {r['end']}" for r in rows)
        _lines(root / "data/segments", segments)


def _lhotse(root, rows):
    _lines(
        root / "x_recordings.jsonl.gz", (_lhotse_recording(root, n) for n, _ in _recordings(rows))
    )
    _lines(root / "x_supervisions.jsonl.gz", (_supervision(r, r["start"]) for r in rows))


def _subtitles(root, rows, ending, point):
    for name, own in _recordings(rows):
        cues = (
            f"{i}\n{_clock(r['start'], point)} --> {_clock(r['end'], point)}\n<i>{r['text']}</i>\n"
            for i, r in enumerate(own, 1)
        )
        head = ["WEBVTT\n\nNOTE by hand\n"] if ending == ".vtt" else []
        _lines((root / name).with_suffix(ending), [*head, *cues])


def _beside(ending):
    return lambda root, rows: [
        _lines((root / r["path"]).with_suffix(ending), [r["text"]]) for r in rows
    ]


def _json(name, record):
    return lambda root, rows: _lines(root / name, map(record, rows))


OF_FILES = {
    "txt": _beside(".txt"),
    "lab": _beside(".lab"),
    "hugging-face": lambda root, rows: _table(
        root / "metadata.csv",
        [("file_name", "transcription"), *((r["path"], r["text"]) for r in rows)],
    ),
    "tsv": lambda root, rows: _table(
        root / "a.tsv", [("sentence", "path"), *((r["text"], r["path"]) for r in rows)], "\t"
    ),
    "xlsx": lambda root, rows: _workbook(
        root / "a.xlsx", [("File name", "Transcript"), *((r["path"], r["text"]) for r in rows)]
    ),
    "ljspeech": _json("metadata.csv", lambda r: f"{r['id']}|{r['text']}.|{r['text']}"),
    "tabs": _json("all.txt", lambda r: f"{r['path']}\t{r['text']}"),
    "paddle-old": _json(
        "manifest.all", lambda r: {"audio_filepath": r["path"], "duration": 1, "text": r["text"]}
    ),
    "paddle-2021": _json(
        "manifest.all.raw",
        lambda r: {"utt": r["id"], "feat": r["path"], "feat_shape": [1.0], "text": r["text"]},
    ),
    "paddle": _json(
        "manifest.all",
        lambda r: {
            "utt": r["id"],
            "input": [{"name": "input1", "feat": r["path"]}],
            "output": [{"name": "target1", "text": r["text"]}],
        },
    ),
    "kaldi": _kaldi,
}
OF_SEGMENTS = {
    "csv-times": lambda root, rows: _table(
        root / "a.csv",
        [
            ("Audio", "Start (s)", "End (s)", "Text"),
            *(
                (r["path"], *(str(r[k]).replace(".", ",") for k in ("start", "end")), r["text"])
                for r in rows
            ),
        ],
        ";",
        "utf-8-sig",
    ),
    "nemo": _json(
        "all.json",
        lambda r: {
            "audio_filepath": r["path"],
            "offset": r["start"],
            "duration": r["duration"],
            "text": r["text"],
        },
    ),
    "wenet": _json(
        "data.list",
        lambda r: {
            "key": r["id"],
            "wav": r["path"],
            "txt": r["text"],
            "start": r["start"],
            "end": r["end"],
        },
    ),
    "kaldi-segments": _kaldi,
    "lhotse": _lhotse,
    "lhotse-cuts": lambda root, rows: _lines(
        root / "cuts.jsonl.gz",
        (
            {
                "start": r["start"],
                "supervisions": [_supervision(r, 0)],
                "recording": _lhotse_recording(root, r["path"]),
            }
            for r in rows
        ),
    ),
    "srt": lambda root, rows: _subtitles(root, rows, ".srt", ","),
    "vtt": lambda root, rows: _subtitles(root, rows, ".vtt", "."),
}
LAYOUTS = OF_FILES | OF_SEGMENTS


def rewrite(source, clips, layout, root):
    """The `clips` of the corpus at `source`, as a file each or as a recording for each speaker."""
    (root / "audio").mkdir(parents=True)
    rows, recordings = [], {}
    for clip in clips:
        samples, rate = soundfile.read(source / clip.audio_filepath, dtype="int16")
        name = f"audio/{clip.speaker if layout in OF_SEGMENTS else clip.id}.wav"
        row = {"id": clip.id, "path": name, "text": clip.text.upper(), "speaker": clip.speaker}
        parts = recordings.setdefault((name, rate), [])
        if layout in OF_SEGMENTS:
            start, duration = sum(map(len, parts)) / rate, len(samples) / rate
            row |= {"start": start, "duration": duration, "end": start + duration}
            samples = np.pad(samples, (0, rate - len(samples) % rate))
        parts.append(samples)
        rows.append(row)
    for (name, rate), parts in recordings.items():
        soundfile.write(root / name, np.concatenate(parts), rate)
    LAYOUTS[layout](root, rows)


def assert_same_clips(found, wanted):
    """Subtitles give times to the millisecond."""
    clips = [clip for kept in found.values() for clip in kept.values()]
    ours, theirs = (sorted((c.text, c.duration) for c in group) for group in (clips, wanted))
    assert [text for text, _ in ours] == [text for text, _ in theirs]
    np.testing.assert_allclose([s for _, s in ours], [s for _, s in theirs], atol=6e-4)
