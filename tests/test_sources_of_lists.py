"""`transcribe` and `align` read the lists that `check` reads, and `score` takes their names."""

import shutil

import openpyxl
import pytest
from ruamel.yaml import YAML

from asrlab import AsrlabError
from asrlab.cli.batch import list_sources
from asrlab.corpora.layouts.cells import read_workbook
from asrlab.corpora.layouts.tiers import parse_textgrid
from asrlab.project.score import evaluate_files
from helpers import REPOSITORY
from transcript_formats import TIMED, UNTIMED, praat, read_files

CUES = [(0, 1500, "go left"), (2000, 3250, "stop")]


@pytest.fixture(autouse=True)
def _leave_the_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sources_of(path, needs_text=False, corpus_dir=None):
    return list_sources([str(path)], corpus_dir, None, needs_text)


@pytest.mark.parametrize("kind", TIMED | UNTIMED)
def test_every_command_gets_the_clips_that_check_gets(tmp_path, kind):
    files = (TIMED | UNTIMED)[kind](CUES if kind in TIMED else CUES[:1])
    path = tmp_path / next(iter(files))
    clips = read_files(tmp_path, files)
    wanted = [(tmp_path / clip.audio_filepath, *clip.extent) for clip in clips]
    for named, needs_text in ((path, False), (tmp_path, True), (path, True)):
        sources = sources_of(named, needs_text)
        assert [(s.path, s.offset, s.duration, s.channel) for s in sources] == wanted
        assert not needs_text or [s.text for s in sources] == [clip.text for clip in clips]

    printed = tmp_path / "printed.out"
    printed.write_text("".join(f"{s.name}\t{' '.join(s.text.split())}\n" for s in sources))
    for reference in (path, tmp_path):
        figures = evaluate_files(reference, printed, str.lower, {"decoders": ["x"]}).figures
        assert (figures["wer"], figures["utterances"]) == (0, len(clips))


@pytest.mark.parametrize(
    ("name", "content", "names"),
    [
        ("list", "my clips/a.wav\nb,c.wav\n", ["my clips/a.wav", "b,c.wav"]),
        ("a.csv", "Speaker;File\nx;my clips\\A.WAV\ny;b,c\n", ["my clips\\A.WAV", "b,c"]),
        ("a.tsv", "id\tpath\ttext\n1\ta.wav\t#N/A\n2\tb,c.wav\n", ["1", "2"]),
        ("a.json", '[{"wav": "a.wav", "start": 2, "end": -1}, {"wav": "b,c"}]', ["a.wav-2", "b,c"]),
        ("wav.scp", "one my clips/a.wav\ntwo b,c.wav\n", ["one", "two"]),
    ],
)
def test_transcribing_needs_no_texts(tmp_path, name, content, names):
    audio = [tmp_path / "audio/my clips/a.wav", tmp_path / "audio/b,c.wav"]
    audio[0].parent.mkdir(parents=True)
    for file in audio:
        file.touch()
    for folder, corpus_dir in ((tmp_path / "audio", None), (tmp_path, tmp_path / "audio")):
        (folder / name).write_text(content)
        sources = sources_of(folder / name, corpus_dir=corpus_dir)
        assert [(s.name, s.path, s.duration) for s in sources] == [
            (clip_name, file, None) for clip_name, file in zip(names, audio, strict=True)
        ]


def test_a_projects_columns_apply_to_its_lists_and_not_to_a_manifest(tmp_path):
    shutil.copyfile(REPOSITORY / "dvc.yaml", "dvc.yaml")
    params = YAML().load(REPOSITORY / "params.yaml")
    params["corpora"]["custom"]["columns"].update(path="Datei", text="Satz")
    YAML().dump(params, tmp_path / "params.yaml")
    (tmp_path / "a.wav").touch()
    (tmp_path / "a.csv").write_text("Satz;Datei\nja;a.wav\n")
    (tmp_path / "a.jsonl").write_text('{"audio_filepath": "a.wav", "text": "ja"}')
    for name in ("a.csv", "a.jsonl"):
        assert [(s.name, s.text) for s in sources_of(name, needs_text=True)] == [("a.wav", "ja")]


def test_audio_needs_no_extension_and_an_unknown_file_is_named(tmp_path):
    (tmp_path / "take").write_bytes(b"RIFF\0\0\0\0WAVE")
    (tmp_path / "notes.md").write_text("# Notes\nsome words\n")
    assert sources_of(tmp_path / "take")[0].error is None
    assert "its form is unknown" in str(sources_of(tmp_path / "notes.md")[0].error)


def test_a_telephone_call_in_sphere_is_audio_under_any_name(tmp_path):
    header = (
        "NIST_1A\n   1024\nchannel_count -i 1\nsample_rate -i 8000\nsample_n_bytes -i 1\n"
        "sample_coding -s4 ulaw\nsample_count -i 800\nend_head\n"
    )
    (tmp_path / "call.nist").write_bytes(header.ljust(1024).encode() + b"\xa0\x20" * 400)
    (source,) = sources_of(tmp_path / "call.nist")
    assert sum(map(len, source.read(8000))) == 800


@pytest.mark.parametrize("form", ["short_textgrid", "long_textgrid"])
def test_a_textgrid_that_is_cut_short_is_refused(form):
    text = praat({"anna": [(0, 900, 'a "1" 2 !'), (1000, 1500, "3")], "ben": CUES}, form).rstrip()
    assert [len(tier.intervals) for tier in parse_textgrid(text)] == [2, 2]
    for line_end in (index for index, character in enumerate(text) if character == "\n"):
        with pytest.raises(AsrlabError):
            parse_textgrid(text[:line_end])


def test_a_sheet_is_read_to_its_last_column(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["talk.wav", *[None] * 298, "yes"])
    book.save(tmp_path / "a.xlsx")
    assert read_workbook(tmp_path / "a.xlsx") == {"Sheet": [(1, ["talk.wav", *[""] * 298, "yes"])]}
