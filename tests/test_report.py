"""The report and its tables: what they say, and what they keep out."""

import base64
import csv
import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from asrlab.data.manifest import Rejected
from browser import chromium
from scored import clip, report_run, score_run

DEV = [
    (clip("one", "a b c d", "ann", 0.5), "a x c d e"),
    (clip("two", "a b", "ann", 2.0), "a x"),
    (clip("three", "c d", "bob", 2.5), "c"),
    (clip("four", "d d", "bob", 25.0), "d d"),
    (clip("five", "a a", "cat", 2.9), "a a"),
]


def table(folder, name):
    """Without its header. What is not in quotes is read as a number."""
    with (folder / f"results/tables/{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))[1:]


def write_tones(folder, seconds=30):
    """440 Hz for a second, and then 3 kHz."""
    times = np.arange(seconds * 8000) / 8000
    tones = 0.5 * np.sin(2 * np.pi * np.where(times < 1, 440, 3000) * times)
    soundfile.write(folder / "clip.wav", tones, 8000)


def sounds(page):
    found = re.findall(r'"data:audio/mpeg;base64,([^"]*)"', page)
    return [soundfile.read(io.BytesIO(base64.b64decode(text))) for text in found]


def test_the_tables_count_dev_errors(tmp_path):
    score_run(tmp_path, DEV, [(clip("t", "secret"), "hidden")], decoders=["beam", "greedy"], lr=0.5)
    left_out = [Rejected("x", "silent", split="train"), Rejected("y", "cut short", split="dev")]
    page = report_run(tmp_path, left_out, rows=2)
    assert table(tmp_path, "speakers") == [
        ["ann", 2, 6, 3, 50],
        ["bob", 2, 4, 1, 25],
        ["cat", 1, 2, 0, 0],
    ]
    assert table(tmp_path, "durations") == [
        ["0 to 1", 1, 4, 2, 50],
        ["2 to 3", 3, 6, 2, 33.33],
        ["20 or more", 1, 2, 0, 0],
    ]
    assert table(tmp_path, "confusions") == [
        ["substitution", "b", "x", 2],
        ["insertion", "", "e", 1],
        ["deletion", "d", "", 1],
    ]
    assert [row[0] for row in table(tmp_path, "worst")] == ["one", "three", "two"]
    assert table(tmp_path, "corpus")[1] == ["dev", 5, 0.009, 25, 3, 12, 4, 6, 1, 4]
    assert "33.3% of dev's words are unknown to the language model" in page
    assert table(tmp_path, "rejects") == [["y", "dev", "cut short"], ["x", "train", "silent"]]
    assert ["lr", 0.5] in table(tmp_path, "params")

    scores = json.loads((tmp_path / "results/scores.json").read_text())
    low, high = scores["dev"]["beam"]["wer_interval"]
    assert low < 33.33 < high
    rates = [row[:5] for row in table(tmp_path, "error_rates")]
    assert rates[::2] == [["dev", "beam", 33.33, low, high], ["test", "beam", 100, "", ""]]
    assert f"<b>33.33</b> <small>{low:.2f} to {high:.2f}" in page
    assert '<span class="substitution" title="substitution"><del>b</del> <ins>x</ins>' in page
    assert page.count("<article") == 2
    assert "The first 2 of 3" in page
    files = [page, *(file.read_text() for file in tmp_path.glob("results/tables/*"))]
    assert not re.search("secret|hidden<", "".join(files))


def test_the_error_rates_of_a_new_head_are_shown(tmp_path):
    results = score_run(tmp_path, DEV)
    scores = json.loads((results / "scores.json").read_text())
    for figures_by_decoder in scores.values():
        figures_by_decoder["beam"] |= {"tone_error": 12.5, "tone_error_interval": [10.0, 15.0]}
    (results / "scores.json").write_text(json.dumps(scores))
    page = report_run(tmp_path, curves="epoch,dev_loss,dev_blank,dev_tone_error\n1,2,3,4\n")

    assert table(tmp_path, "error_rates")[0][8:11] == [12.5, 10, 15]
    assert "<th>WER %<th>CER %<th>TONE ERROR %" in page
    assert "<b>12.50</b> <small>10.00 to 15.00" in page
    error_plot = re.findall(r'"data:image/svg\+xml;base64,([^"]*)"', page)[1]
    assert re.findall(rb"dev_\w+", base64.b64decode(error_plot)) == [b"dev_tone_error"]


def test_text_stays_text(tmp_path):
    formulas = ["=1+1", "+x", "-x", "@x", " =x", "\tx", "\uff1dx"]
    plain = ["007", "null", 'a,"b"\nc', "<script>x</script>", "{{ 6 * 7 }}", "語"]
    dev = [(clip(text, text, text), f"{text} more") for text in formulas + plain]
    score_run(tmp_path, [*dev, (clip("not utf-8 \udce9", "a"), "b")], init_from="<script>")
    page = report_run(tmp_path, [Rejected("<script>", "=<script>")])
    assert "<script" not in page
    assert "&lt;script&gt;x" in page
    assert "{{ 6 * 7 }}" in page
    assert page.count('src="') == page.count('src="data:') == 2
    wanted = {*plain, *(f"'{text}" for text in formulas)}
    for column in (0, 1, 5):  # id, speaker and reference
        assert wanted < {row[column] for row in table(tmp_path, "worst")}
    assert table(tmp_path, "rejects") == [["<script>", "", "'=<script>"]]


@pytest.mark.parametrize(
    ("corpus", "audio", "clips"),
    [("an4", None, 2), ("an4", False, 0), ("custom", None, 0), ("custom", True, 2)],
)
def test_ones_own_speech_is_embedded_only_if_asked(tmp_path, corpus, audio, clips):
    write_tones(tmp_path, 1)
    score_run(tmp_path, DEV, corpus=corpus)
    page = report_run(tmp_path, audio=audio, audio_clips=2)
    assert len(sounds(page)) == page.count("data:image/jpeg") == clips
    assert ("report.audio</code> to true" in page) == (corpus == "custom" and audio is None)


def test_the_sound_is_the_clips_own_and_at_most_20_seconds(tmp_path):
    write_tones(tmp_path)
    segments = {"a": (0.0, 1.0), "b": (2.0, 27.0), "c": (5.0, 0.001)}
    dev = [(clip(key, "x", "", length, offset=at), "") for key, (at, length) in segments.items()]
    score_run(tmp_path, dev)
    found = sounds(report_run(tmp_path, audio=True))
    assert [len(s) / rate for s, rate in found] == pytest.approx([1, 20, 0.1], abs=0.15)
    pitches = [np.abs(np.fft.rfft(s)).argmax() * rate / len(s) for s, rate in found[:2]]
    assert pitches == pytest.approx([440, 3000], abs=5)


def test_a_run_without_errors_or_speakers(tmp_path):
    score_run(tmp_path, [(clip("a", "yes"), "yes")])
    page = report_run(tmp_path, epochs=0, audio=True)
    assert "Every dev utterance is right" in page
    assert "names no speakers" in page
    assert table(tmp_path, "worst") == table(tmp_path, "speakers") == []


@pytest.mark.parametrize("count", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_the_page_stays_small(tmp_path, count):
    dev = [(clip(f"id{i}", f"say w{i} now", f"s{i // 2}"), f"say v{i}") for i in range(count)]
    dev.append((clip("long" * 9999, "a " * 900 + "b " * 900), "a " * 900))
    score_run(tmp_path, dev)
    left_out = [Rejected(f"r{i}", f"reason {i}") for i in range(count)]
    page = report_run(tmp_path, left_out, epochs=count)
    assert len(page.encode()) < 200_000
    assert "<del>b</del>" in page  # a long utterance is shown from its first error
    assert len(table(tmp_path, "worst")) == count + 1


def test_the_stage_does_not_import_torch():
    code = (
        "import sys; sys.modules['torch'] = None; import asrlab.report.page, asrlab.report.tables"
    )
    code += "; from asrlab.stages import report, score"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_a_browser_fits_the_page_and_plays_its_sound(tmp_path):
    write_tones(tmp_path, 2)
    score_run(tmp_path, [*DEV, (clip("x" * 200, "y" * 200, "z" * 200), "")], init_from="w" * 200)
    report_run(tmp_path, audio=True)
    with chromium(tmp_path / "profile") as page:
        for width in (1200, 360):
            page.open(tmp_path / "results/report.html", width)
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 6
        play = "[...document.querySelectorAll('audio')].map(a => a.play().then(() => a.duration))"
        assert page.evaluate(f"Promise.all({play})") == pytest.approx([2] * 4, abs=0.15)
