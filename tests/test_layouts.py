"""The `custom` corpus: every layout, files as people save them, and faults."""

import contextlib
import gzip
import json
import os
import re
import shutil
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from asrlab import AsrlabError
from asrlab.cli.check_report import format_report
from asrlab.corpora import custom
from asrlab.data.manifest import Rejected, Utterance
from asrlab.project.check import check_corpus
from corpus_tools import LAYOUTS, assert_same_clips, build, rewrite, write_noise


def an4_clips(root, **settings):
    return [clip for kept in build("an4", root, **settings)[0].values() for clip in kept.values()]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_clips(layout, speech, corpus):
    clips = an4_clips(speech, dev_speakers=1)
    rewrite(speech, clips, layout, corpus)
    (corpus / "README.txt").write_text("About this corpus\n")
    found, rejected = build("custom", corpus)
    assert not rejected
    assert_same_clips(found, clips)


@pytest.mark.slow
@pytest.mark.skipif("AN4_DIR" not in os.environ, reason="set AN4_DIR to a copy of AN4")
def test_an4_itself_in_every_layout(corpus):
    source = Path(os.environ["AN4_DIR"])
    clips = an4_clips(source)
    assert len(clips) == 948 + 130
    for layout in LAYOUTS:
        rewrite(source, clips, layout, corpus)
        assert_same_clips(build("custom", corpus)[0], clips)
        shutil.rmtree(corpus)


def read(root, **settings):
    return list(custom.read(root, custom.Config.model_validate(settings)))


@pytest.fixture
def listed(corpus):
    """`listed(content)`: what a list beside two clips is read as."""
    for name in ("clips/é 1.wav", "clips/b.wav"):
        write_noise(corpus / name, 3)

    def run(content, name="list.csv", **settings):
        (corpus / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return [item for item in read(corpus, **settings) if not getattr(item, "spare", False)]

    return run


CLEAN = 'path,start,end,text\nclips/é 1.wav,0.5,1.25,"Yes, ""now"""\nclips/b.wav,0,2,No\n'


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("utf-16"),
        'Path;Start;End;Text\nclips\\é 1.wav;0,5;1,25;"Yes, ""now"""\n;;;\n\nclips\\b.wav;0;2;No\n',
        "sep=,\nOur clips, 2026,,\n\n" + CLEAN.replace("path,start", " PATH , Start_Time "),
        'path\tstart\tend\ttext\t\nclips/é 1.wav\t0.5\t1.25\tYes, "now"\t\nclips/b.wav\t0\t2\tNo\n',
        'path,start,end,text\nclips/é 1.wav,"0,5",00:00:01.25,"Yes, ""now"""\nclips/b.wav,0,2 s,No',
        CLEAN.replace("start,end", "start_ms,end_ms")
        .replace("0.5,1.25", "500,1250")
        .replace(",2,", ",2000,"),
        CLEAN.replace("Yes, ", "Yes,\n"),
        CLEAN.replace("clips/", "C:\\Users\\me\\corpus\\Clips\\"),
        unicodedata.normalize("NFD", CLEAN.replace("clips/", "").replace(".wav", ".mp3")),
        CLEAN.replace("\nclips/b", "\npath,start,end,text\n./clips/b"),
    ],
)
def test_a_table_as_people_save_it(listed, saved):
    found = [(c.audio_filepath, c.offset, c.duration, c.text.split()) for c in listed(saved)]
    assert found == [("clips/é 1.wav", 0.5, 0.75, ["Yes,", '"now"']), ("clips/b.wav", 0, 2, ["No"])]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ('"An open quote,clips/é 1.wav,0,1', "a quote is never closed"),
        ("Yes, now,clips/é 1.wav,0,1", "has 5 cells, not 4"),
        ("Yes,clips/é 1.wav,soon,1", "start must be seconds"),
        ("Yes,clips/é 1.wav,2,1", "is reversed"),
        ("Yes,clips/é 1.wav,,1", "its start is empty"),
        ("Yes,,0,1", "names no audio file"),
    ],
)
def test_a_bad_row_is_named_and_costs_no_other(listed, row, reason):
    bad, good = listed(f'text,path,start,end\n{row}\n"No",clips/b.wav,0,1\n')
    assert (bad.id, good.text) == ("list.csv, line 2", "No")
    assert reason in bad.reason


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "datei,satz\nclips/b.wav,Ja\n",
            "no path column among datei, satz; name it in corpora.custom",
        ),
        ("path,satz\nclips/b.wav,Ja\n", "no text column among path, satz"),
        ("clips/b.wav|anna|Ja\n", "has 3 columns and no header"),
        ("path,text,Text\nclips/b.wav,a,b\n", "two columns are called 'text'"),
        (
            "path,text\nclips/é 1.wav,Ja\n".encode("cp1252"),
            "line 2: not valid text; save it as UTF-8",
        ),
        ("path,text\nclips/b.wav," + "a" * 10**6, "line 2: is 1,000,000 characters or longer"),
    ],
    ids=range(6),
)
def test_what_is_ambiguous_is_refused(listed, content, message):
    with pytest.raises(AsrlabError, match=f"list.csv.*{message}"):
        listed(content)


def test_commas_in_the_last_column_need_no_quotes(listed):
    assert listed("path,text\nclips/b.wav,Yes, now\n")[0].text == "Yes, now"


def test_params_name_the_columns(listed):
    (clip,) = listed(
        "datei,satz,wer\nclips/b.wav,Ja,anna\n",
        columns={"path": "Datei", "text": "satz", "speaker": 3},
    )
    assert (clip.text, clip.speaker) == ("Ja", "anna")
    assert listed("clips/b.wav|anna|Ja\n", columns={"text": 3, "speaker": 2}) == [clip]


def test_a_name_is_never_matched_to_another_folders_file(listed, corpus):
    write_noise(corpus / "more/b.wav")
    missing, ambiguous = listed("path,text\ngone/b.wav,a\nb.wav,b\n")
    assert missing.audio_filepath == "gone/b.wav"
    write_noise(corpus / "c.wav")
    assert listed("path,text\nclips/c.wav,a\n")[0].audio_filepath == "clips/c.wav"
    assert "could be any of clips/b.wav, more/b.wav" in ambiguous.reason


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "path,Start (seconds),End time (sec),text\nclips/b.wav,0.5,1.5,7\n"),
        ("a.csv", "path,start_time_ms,duration_ms,label,utterance\nclips/b.wav,500,1000,x,7\n"),
        ("a.csv", "path,onset,offset,text\ntext,offset,onset,path\n7,1.5,0.5,clips/b.wav\n"),
        ("a.jsonl", '{"path": "clips/b.wav", "start_ms": 500, "end_ms": 1500, "text": 7}'),
        ("a.json", '[\n {\n  "wav": "b", "offset": 0.5,\n  "duration": 1, "text": "7"\n }\n]'),
    ],
)
def test_times_under_other_names(listed, name, content):
    assert [(c.offset, c.duration, c.text) for c in listed(content, name)] == [(0.5, 1, "7")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test.txt", "clips/b.wav yes\n"),
        ("test.json", '{"wav": "clips/b.wav", "reference": "yes"}\n'),
        ("more.csv", "path,text\nclips/b.wav,né\n".encode("cp1252")),
    ],
)
def test_a_list_that_cannot_be_read_is_not_passed_over(listed, name, content):
    listed("path,text\nclips/é 1.wav,no\n", "first.csv")
    listed("epoch,loss\n1,2\n", "train_log.csv")
    assert len(listed("path,wer\nclips/é 1.wav,2\n", "test_results.csv")) == 1
    with pytest.raises(AsrlabError, match=name):
        listed(content, name)


def test_the_right_transcript_beside_the_audio_is_used(listed, corpus):
    (corpus / "txt").mkdir()
    listed("0 1000 sil\n1000 9000 far\n", "txt/é 1.lab")
    listed("old", "clips/b.old.txt")
    listed("near", "clips/b.txt")
    assert [c.text for c in listed("clips/b.wav, a noisy one\n", "notes.csv")] == ["near", "far"]
    listed("", "clips/b.de.srt")
    assert "could be its transcript" in listed("", "clips/b.en.srt")[0].reason


def test_calls_with_a_party_on_each_channel(corpus):
    corpus.mkdir()
    draw = np.random.default_rng(0)
    for number in range(3):
        soundfile.write(corpus / f"{number}.wav", draw.uniform(-0.3, 0.3, (16000, 2)), 8000, "ULAW")

    def digests(left, right, **settings):
        rows = [f"{n}.wav,{side},1,2.2,hello\n" for n in range(3) for side in (left, right) if side]
        (corpus / "calls.csv").write_text("".join(["file,channel,start,end,text\n", *rows]))
        clips = [
            c for kept in build("custom", corpus, **settings)[0].values() for c in kept.values()
        ]
        assert {clip.duration for clip in clips} == {1.0}
        return {(clip.audio_filepath, clip.channel): clip.audio_digest for clip in clips}

    both = digests("0", "1")
    assert len({*both.values()}) == 6
    assert both == digests("1", "2") == digests("A", "right")
    with pytest.raises(AsrlabError, match="may count from 0 or from 1"):
        digests("1", None)
    assert digests("1", None, first_channel=1) == {k: v for k, v in both.items() if k[1] == 0}


def test_a_piped_command_runs_only_if_allowed(listed, corpus):
    (corpus / "text").write_text("a yes\nb no\n")
    scp = "a touch ran; cat clips/b.wav |\nb echo broken >&2; false |\n"
    assert all("run_commands: true" in item.reason for item in listed(scp, "wav.scp"))
    custom.files_outside(corpus, custom.Config(run_commands=True))
    assert not (corpus / "ran").exists()
    good, bad = listed(scp, "wav.scp", run_commands=True)
    assert (corpus / good.audio_filepath).read_bytes() == (corpus / "clips/b.wav").read_bytes()
    assert bad.reason == "its command ended with status 1: broken"


def test_subtitles_as_tools_write_them(listed):
    srt = (
        "1\n00:00:00,000 --> 00:00:01,000\n{\\an8}It was\n1984\n2\n0:00:01.5-->0:00:02\n\nRoom\n\n"
    )
    clips = [item for item in listed(srt, "clips/b.en.srt") if isinstance(item, Utterance)]
    assert [(c.offset, c.text) for c in clips] == [(0, "It was 1984"), (1.5, "Room")]
    vtt = "WEBVTT\n\nintro\n00:00.000 --> 00:01.000 line:0\n"
    vtt += "<v Ann>A &amp; <00:00.500><c>b</c>\n\nNOTE x\n"
    clip = listed(vtt, "clips/é 1.vtt")[-1]
    assert (clip.text, clip.speaker) == ("A & b", "Ann")


def test_ten_kinds_of_fault_are_listed_in_one_run(corpus):
    for name in [*"abcdefghijklmnop", "unlisted"]:
        write_noise(corpus / f"{name}.wav", 1)
    (corpus / "a.wav").unlink()
    (corpus / "b.wav").write_bytes(b"")
    (corpus / "c.wav").write_text("not audio")
    soundfile.write(corpus / "d.wav", np.zeros(8000), 8000)
    write_noise(corpus / "e.wav", 0.01)
    shutil.copyfile(corpus / "p.wav", corpus / "f.wav")
    rows = {name: f"{name},{name}.wav,train,,,yes" for name in "abcdefghijklmn"}
    rows |= {"g": "g,g.wav,train,,,", "h": "h,h.wav,train,,," + "word " * 50}
    rows |= {"i": "i,i.wav,train,0.5,9,yes", "j": "j,j.wav,train,,,so [inaudible] then"}
    rows |= {"k": "k,k.wav,train,0.5,0.2,yes", "l": "m,l.wav,train,,,yes"}
    rows |= {"o": "o,o.wav,dev,0.2,-1,[laughs]", "p": "p,p.wav,test,,,né 7"}
    (corpus / "a.csv").write_text("\n".join(["id,path,split,start,end,text", *rows.values()]))
    report = json.loads(json.dumps(check_corpus(corpus, None)))
    wanted = {
        "a": "no such file",
        "b": "is empty",
        "c": "cannot be read as audio",
        "d": "silent",
        "e": "not between",
        "f": "same audio as test clip p",
        "g": "transcript is empty",
        "h": "too long",
        "i": "past the end",
        "j": "not written down: [inaudible]",
        "a.csv, line 12": "reversed",
        "m": "same id",
        "unlisted": "no list names it",
    }
    reasons = {item["id"]: item["reason"] for item in report["rejected"]}
    assert reasons.keys() == wanted.keys()
    assert all(cause in reasons[key] for key, cause in wanted.items())
    assert (report["utterances"], report["hours"]) == (4, round(3.8 / 3600, 4))
    assert [item["id"] for item in report["doubtful"]] == ["o"]
    assert (report["sample_rates"], report["sets"]["test"]["unknown_tokens"]) == ({"8000": 4}, 100)
    assert report["rare_characters"] == {"e": 2, "s": 2, "y": 2}
    text = "\n".join(format_report(report))
    assert all(reason in text for reason in reasons.values())
    assert "The pipeline would stop: 11 of 15 clips are faulty" in text
    with pytest.raises(AsrlabError, match=r"more than sets\.max_rejected allows \(70%\)"):
        build("custom", corpus, {"max_rejected": 0.7})


def test_check_knows_a_public_corpus(speech, corpus):
    with pytest.raises(AsrlabError, match=r"corpora\.an4\.dev_speakers"):
        check_corpus(speech, None)


@pytest.fixture(scope="module")
def samples(speech, tmp_path_factory):
    """Two clips in each layout."""
    top = tmp_path_factory.mktemp("layouts")
    clips = [Utterance(f"m1-{i}", f"wav/train/m1/m1-{i}.wav", "a b", "m1") for i in range(2)]
    for layout in LAYOUTS:
        rewrite(speech, clips, layout, top / layout)
    return top


PIECES = [
    *'\n\t,;|"[]{}:\\/ \0-',
    "null",
    "1e999",
    "NaN",
    "-1",
    "[]",
    "{}",
    "true",
    "-->",
    "\\ud800",
    "²",
    "[" * 2000,
]


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_any_damage_gives_records_or_our_own_error(samples, layout, data):
    with tempfile.TemporaryDirectory() as folder:
        root = shutil.copytree(samples / layout, Path(folder, "corpus"))
        file = data.draw(
            st.sampled_from(
                sorted(f for f in root.rglob("*") if f.is_file() and f.suffix != ".wav")
            )
        )
        content = file.read_bytes()
        content = gzip.decompress(content) if file.suffix == ".gz" else content
        parts = re.split(rb'("[^"]*"|[\w.]+)', content)
        for _ in range(data.draw(st.integers(1, 3))):
            parts[data.draw(st.integers(0, len(parts) - 1))] = data.draw(
                st.sampled_from(PIECES)
            ).encode()
        file.write_bytes(b"".join(parts))
        with contextlib.suppress(AsrlabError):
            assert all(isinstance(item, Utterance | Rejected) for item in read(root))
            check_corpus(root, None)
