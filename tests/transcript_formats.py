"""Writers for every transcript format of the `custom` corpus, for its tests and its fuzzing.

Each takes the cues of `talk.wav`, as (start in ms, end in ms, text), and returns files by name.
"""

import csv
import io
import json
import tempfile
from pathlib import Path
from xml.sax.saxutils import escape

import pysubs2
from praatio import textgrid
from pympi.Elan import Eaf

from asrlab.corpora import custom
from asrlab.data.manifest import Utterance

UPLOAD = "/data/upload/7/0a1b2c3d-talk.wav"


def clock(ms, point="."):
    return f"{ms // 3600000:02}:{ms // 60000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"


def saved(write):
    """Return the text that a library's `write(path)` saves."""
    with tempfile.TemporaryDirectory() as folder:
        write(f"{folder}/file")
        return Path(folder, "file").read_text(encoding="utf-8")


def srt(cues):
    blocks = [f"{clock(a, ',')} --> {clock(b, ',')}\n{text}\n" for a, b, text in cues]
    return "\n".join(f"{number}\n{block}" for number, block in enumerate(blocks, 1))


def vtt(cues):
    blocks = [f"cue-{a}\n{clock(a)} --> {clock(b)} line:0\n{text}\n" for a, b, text in cues]
    return "WEBVTT\n\nSTYLE\n::cue { color: red }\n\n" + "\nNOTE checked\ntwice\n\n".join(blocks)


def youtube(cues):
    """Each line comes below the one before with word times, and is then held for 10 ms."""
    blocks = ["WEBVTT\nKind: captions\n"]
    above = " "
    for start, end, text in cues:
        first, *rest = text.split()
        timed = first + "".join(f"<{clock(start + 1)}><c> {word}</c>" for word in rest)
        blocks.append(f"{clock(start)} --> {clock(end - 10)} align:start\n{above}\n{timed}\n")
        blocks.append(f"{clock(end - 10)} --> {clock(end)} align:start\n{text}\n \n")
        above = text
    return "\n".join(blocks)


def by_pysubs2(cues, format_name):
    subtitles = pysubs2.SSAFile()
    subtitles.events = [pysubs2.SSAEvent(start, end, text) for start, end, text in cues]
    return subtitles.to_string(format_name)


def praat(tiers, form="long_textgrid"):
    grid = textgrid.Textgrid()
    end = max(cue[1] for cues in tiers.values() for cue in cues) / 1000 + 1
    for name, cues in tiers.items():
        entries = [(a / 1000, b / 1000, text) for a, b, text in cues]
        grid.addTier(textgrid.IntervalTier(name, entries, 0, end))
    return saved(lambda path: grid.save(path, form, includeBlankSpaces=True))


def elan(cues, origin=None):
    """Numbered references, with the transcript and a translation as dependent tiers."""
    document = Eaf()
    document.add_linked_file("file:///videos/talk.wav", time_origin=origin and str(origin))
    document.add_linguistic_type("child", "Symbolic_Association", timealignable=False)
    document.add_tier("ref@A")
    for name in ("tx@A", "ft@A"):
        document.add_tier(name, "child", parent="ref@A", part="Anna")
    for number, (start, end, text) in enumerate(cues):
        document.add_annotation("ref@A", start, end, f"talk.{number}")
        document.add_ref_annotation("tx@A", "ref@A", start + 1, text)
        document.add_ref_annotation("ft@A", "ref@A", start + 1, "not said")
    return saved(document.to_file)


def label_studio(cues):
    results = []
    for start, end, text in cues:
        span = {"start": start / 1000, "end": end / 1000}
        results.append({"from_name": "labels", "value": span | {"labels": ["Speech"]}})
        results.append({"from_name": "transcription", "value": span | {"text": [text]}})
    skipped = {"was_cancelled": True, "result": []}
    task = {"id": 1, "data": {"audio": UPLOAD}, "annotations": [{"result": results}, skipped]}
    return json.dumps([task], indent=1)


def flat_task(cues):
    texts = [text for _, _, text in cues]
    regions = [{"start": a / 1000, "end": b / 1000, "labels": ["Speech"]} for a, b, _ in cues]
    transcription = texts if len(texts) > 1 else texts[0]
    return {
        "audio": UPLOAD,
        "id": 1,
        "label": regions,
        "transcription": transcription,
        "annotator": 1,
    }


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def label_studio_csv(cues):
    task = flat_task(cues)
    cells = [json.dumps(value) if isinstance(value, list) else value for value in task.values()]
    return table([task, cells])


def timed_table(cues, delimiter):
    rows = [("talk.wav", a / 1000, b / 1000, text) for a, b, text in cues]
    return table([("path", "start", "end", "text"), *rows], delimiter)


def lines(template, cues):
    """Fill in each cue's `text`, `a` and `b` in seconds, and `start` and `end` as clock times."""
    return "".join(
        template.format(a=a / 1000, b=b / 1000, start=clock(a), end=clock(b), text=text) + "\n"
        for a, b, text in cues
    )


def quoted_labels(cues):
    """Audacity's labels after a spreadsheet has saved them as CSV."""
    cues = [(a, b, text.replace('"', '""')) for a, b, text in cues]
    return lines('"{a:f}","{b:.9E}","{text}"', cues)


def lhotse(cues):
    recording = {"sources": [{"type": "file", "channels": [0], "source": "talk.wav"}]}
    supervisions = [{"start": a / 1000, "duration": (b - a) / 1000, "text": t} for a, b, t in cues]
    return json.dumps({"start": 0, "recording": recording, "supervisions": supervisions})


def json_lines(cues):
    rows = [{"wav": "talk.wav", "start_ms": a, "end_ms": b, "text": text} for a, b, text in cues]
    return "\n".join(map(json.dumps, rows))


def kaldi(cues):
    segments = lines("u{a} talk {a} {b}", cues)
    return {"wav.scp": "talk talk.wav\n", "segments": segments, "text": lines("u{a} {text}", cues)}


TIMED = {
    "srt": lambda cues: {"talk.srt": srt(cues)},
    "srt-as-txt": lambda cues: {"talk.txt": srt(cues)},
    "vtt": lambda cues: {"talk.en.vtt": vtt([(a, b, escape(text)) for a, b, text in cues])},
    "youtube": lambda cues: {"talk.vtt": youtube(cues)},
    "sbv": lambda cues: {"talk.sbv": lines("{start},{end}\n{text}\n", cues)},
    "ass": lambda cues: {"talk.ass": by_pysubs2(cues, "ass")},
    "ttml": lambda cues: {"talk.ttml": by_pysubs2(cues, "ttml")},
    "textgrid": lambda cues: {"talk.TextGrid": praat({"anna": cues, "notes": cues})},
    "short-textgrid": lambda cues: {"talk.textgrid": praat({"anna": cues}, "short_textgrid")},
    "elan": lambda cues: {"talk.eaf": elan(cues)},
    "stm": lambda cues: {"all.stm": ";; x\n" + lines("talk 1 anna {a} {b} <o,f0> {text}", cues)},
    "audacity": lambda cues: {"talk.txt": lines("{a:f}\t{b:f}\t{text}\n\\\t80.0\t900.0", cues)},
    "spaced-labels": lambda cues: {"talk.lab": lines("{a} {b} {text}", cues)},
    "resaved-labels": lambda cues: {"talk.txt": quoted_labels(cues)},
    "whisper": lambda cues: {"talk.txt": lines("[{start} --> {end}]  {text}", cues)},
    "label-studio": lambda cues: {"project.json": label_studio(cues)},
    "label-studio-min": lambda cues: {"project.json": json.dumps([flat_task(cues)])},
    "label-studio-csv": lambda cues: {"project.csv": label_studio_csv(cues)},
    "csv": lambda cues: {"list.csv": timed_table(cues, ",")},
    "tsv": lambda cues: {"list.tsv": timed_table(cues, "\t")},
    "jsonl": lambda cues: {"list.jsonl": json_lines(cues)},
    "lhotse": lambda cues: {"cuts.jsonl": lhotse(cues)},
    "kaldi": kaldi,
}
UNTIMED = {
    "plain": lambda cues: {"talk.txt": lines("{text}", cues)},
    "htk": lambda cues: {"talk.lab": "".join(f"{a}0000 {b}0000 {t}\n" for a, b, t in cues)},
    "colons": lambda cues: {"list.txt": lines("talk: {text}", cues)},
    "pipes": lambda cues: {"metadata.csv": lines("talk|{text}|{text}", cues)},
}
# What only `score` reads.
SCORED = {
    "trn": lambda cues: {
        "a.trn": lines("{{ uh / {{ um / er }} / @ }} {text} {{a/b c}} (u{a})", cues)
    },
    "stm-alternatives": lambda cues: {
        "a.stm": lines("talk A anna {a} {b} {{ uh / @ }} {text}", cues)
        + "talk A gap 9 10 ignore_time_segment_in_scoring\n"
    },
    "ctm": lambda cues: {"a.ctm": lines("talk 1 {a:.2f} 0.50 word 0.9", cues)},
    "kaldi-text": lambda cues: {"a.txt": lines("u{a} {text}", cues)},
    "printed": lambda cues: {"a.txt": lines("clips/take {a}.wav\t{text}", cues)},
    "id-table": lambda cues: {"a.csv": table([("id", "text"), *[(a, t) for a, _, t in cues]])},
    "id-json": lambda cues: {
        "a.jsonl": "\n".join(
            json.dumps({"id": f"u{a}", "path": "a.wav", "offset": a, "channel": 0, "text": text})
            for a, _, text in cues
        )
    },
}


def read_files(root, files, named="", **settings):
    """Write `files` beside an empty `talk.wav`, and return what the corpus is read as."""
    for name, content in ({"talk.wav": b""} | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(custom.read(root / named, custom.Config.model_validate(settings)))


def cues_of(items):
    """Return (start in ms, end in ms, text) for each utterance."""
    return [
        (round(item.offset * 1000), round((item.offset + item.duration) * 1000), item.text)
        for item in items
        if isinstance(item, Utterance)
    ]
