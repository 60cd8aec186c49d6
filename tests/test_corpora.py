"""Corpus importers and the manifests stage."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asrlab import AsrlabError
from asrlab.corpora import librispeech, synthetic
from asrlab.data.manifest import SPLITS
from asrlab.stages import paths
from corpus_tools import build, write_noise
from helpers import replace_text


def test_an4_keeps_its_test_set_and_holds_dev_out_by_speaker(speech, corpus):
    sets, rejected = build("an4", speech, dev_speakers=1)
    speakers = {split: {clip.speaker for clip in clips.values()} for split, clips in sets.items()}
    assert speakers["train"] | speakers["dev"] == {"m1", "f1", "m3"}
    assert [len(sets[split]) for split in SPLITS] == [16, 8, 8]
    assert [len(speakers[split]) for split in SPLITS] == [2, 1, 1]
    assert not rejected
    clip = sets["test"]["f3-0"]
    assert (clip.audio_filepath, clip.text) == ("wav/test/f3/f3-0.wav", "go left")
    assert clip.duration == pytest.approx(
        soundfile.info(speech / clip.audio_filepath).duration, 1e-4
    )


def test_every_clip_is_kept_or_listed_with_its_reason(speech, corpus):
    shutil.copytree(speech, corpus)
    clean, _ = build("an4", corpus, dev_speakers=1)
    keys = list(clean["train"])
    files = [corpus / clip.audio_filepath for clip in clean["train"].values()]
    files[0].unlink()
    files[1].write_bytes(b"")
    files[2].write_bytes(b"RIFF" + bytes(99))
    write_noise(files[3], 0.01)
    write_noise(files[4], 301)
    soundfile.write(files[5], np.zeros(8000), 8000)
    soundfile.write(files[6], np.full(8000, np.nan), 8000, "FLOAT")
    shutil.copyfile(corpus / "wav/test/f3/f3-0.wav", files[7])
    transcription = corpus / "etc/an4_train.transcription"
    replace_text(transcription, f"GO LEFT </s> ({keys[8]})", f"... </s> ({keys[8]})")
    replace_text(transcription, f"({keys[9]})", "(stray)")
    replace_text(corpus / "etc/an4_test.transcription", "STOP", "")
    sets, rejected = build("an4", corpus, dev_speakers=1)
    causes = ["no such", "empty", "as audio", "not between", "not between", "silent", "NaN"]
    causes += ["same audio as test clip f3-0", "transcript is empty", "no transcript", "no file"]
    assert len(rejected) == len(causes)
    for key, cause in zip([*keys[:10], "stray"], causes, strict=True):
        assert cause in rejected[key]
    assert str(corpus) not in paths.REJECTED.read_text()
    assert list(sets["train"]) == keys[10:]
    assert sets["test"].keys() == clean["test"].keys()


def test_an4_as_windows_saves_it(speech, corpus):
    shutil.copytree(speech, corpus)
    for file in corpus.glob("etc/*"):
        text = file.read_text().replace("\n", "\r\n")
        file.write_bytes((text.replace("/", "\\") if "ids" in file.name else text).encode("utf-16"))
    assert build("an4", corpus, dev_speakers=1) == build("an4", speech, dev_speakers=1)


@pytest.mark.parametrize("name", ["an4", "librispeech", "aishell", "commonvoice"])
def test_the_wrong_folder_is_explained(name, corpus):
    corpus.mkdir()
    with pytest.raises(AsrlabError, match="has no"):
        build(name, corpus)


def test_librispeech(corpus):
    for speaker, subset in enumerate(["train-clean-100", "dev-clean", "test-clean"]):
        chapter = corpus / f"LibriSpeech/{subset}/{speaker}/7"
        write_noise(chapter / f"{speaker}-7-0000.flac")
        (chapter / f"{speaker}-7.trans.txt").write_text(f"{speaker}-7-0000 IT'S HERE\n9-7-1 GONE\n")
    sets, rejected = build("librispeech", corpus)
    assert [(c.id, c.speaker, c.text) for c in sets["dev"].values()] == [
        ("1-7-0000", "1", "it's here")
    ]
    assert rejected == {"9-7-1": "no audio file"}
    clip, _ = librispeech.read(corpus / "LibriSpeech/dev-clean", librispeech.Config())
    assert (clip.audio_filepath, clip.speaker, clip.split) == ("1/7/1-7-0000.flac", "1", None)


def test_mini_librispeech_is_read_without_the_whole_corpus_beside_it(corpus):
    subsets = ["train-clean-5", "dev-clean-2", "test-clean", "train-clean-100", "dev-clean"]
    for speaker, subset in enumerate(subsets):
        chapter = corpus / f"LibriSpeech/{subset}/{speaker}/7"
        write_noise(chapter / f"{speaker}-7-0.flac")
        (chapter / f"{speaker}-7.trans.txt").write_text(f"{speaker}-7-0 HERE\n")
    sets, _ = build("librispeech", corpus, mini=True)
    assert [list(sets[split]) for split in SPLITS] == [["0-7-0"], ["1-7-0"], ["2-7-0"]]


def test_aishell(corpus):
    for number, split in enumerate([*SPLITS, "train"]):
        write_noise(corpus / f"wav/{split}/S{number}/W{number}.wav")
    (corpus / "transcript").mkdir()
    lines = "W0 打开 空调\nW1  关闭 电视\nW2 你好\n"
    (corpus / "transcript/aishell_transcript_v0.8.txt").write_text(lines, encoding="utf-8")
    sets, rejected = build("aishell", corpus)
    assert (sets["dev"]["W1"].text, sets["dev"]["W1"].speaker) == ("关闭电视", "S1")
    assert rejected == {"W3": "no transcript"}


def test_common_voice(corpus):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tvariant\n"
    rows = {
        "train": 'c1\ta.mp3\ts\t"An open quote\t2\t\nc1\tb.mp3\ts\tNext, "line".\t2\t\n',
        "dev": "c2\tc.mp3\ts\tDev\t2\t\n",
        "test": "c3\td.mp3\ts\tTest\t2\t\n",
    }
    rows["validated"] = (
        "".join(rows.values()) + "c4\te.mp3\ts\tMore\t2\t\nc3\tf.mp3\ts\tLeak\t2\t\n"
    )
    for name in "abcdef":
        write_noise(corpus / f"cv-corpus/en/clips/{name}.mp3", 0.5)
    for name, text in rows.items():
        (corpus / f"cv-corpus/en/{name}.tsv").write_text(header + text)
    sets, rejected = build("commonvoice", corpus)
    assert {k: c.text for k, c in sets["train"].items()} == {"a": "an open quote", "b": "next line"}
    assert (sets["test"]["d"].speaker, rejected) == ("c3", {})
    sets, rejected = build("commonvoice", corpus, all_validated=True)
    assert (list(sets["train"]), list(rejected)) == (["a", "b", "e"], ["f"])


@pytest.mark.parametrize("language", ["en", "zh"])
def test_synthetic_sets_share_no_voice_and_no_sentence(language):
    clips = list(synthetic.read(Path(), synthetic.Config(language=language)))
    for field in ("speaker", "text"):
        sets = [{getattr(c, field) for c in clips if c.split == split} for split in SPLITS]
        assert min(map(len, sets)) >= 8
        assert sum(map(len, sets)) == len(set.union(*sets))


def test_synthetic_audio_is_the_same_each_time(tmp_path):
    config = synthetic.Config(train_clips=3, dev_clips=1, test_clips=1)
    for name in "ab":
        synthetic.prepare(tmp_path / name, config)
    first, second = ([f.read_bytes() for f in sorted(tmp_path.glob(f"{n}/*/*.wav"))] for n in "ab")
    assert first == second
    assert len(set(first)) == 5


def test_importing_every_corpus_loads_no_heavy_library():
    script = (
        "import sys; from asrlab.core import registry\n"
        "for name in registry.names('corpora'): registry.load('corpora', name)\n"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "asrlab.corpora.synthetic" in loaded
    assert not loaded & {"numba", "numpy", "openpyxl", "pandas", "soundfile", "torch"}
