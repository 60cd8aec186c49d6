"""The commands and the pipeline give for a corpus in shards what they give for its files."""

import json
import sys

import pytest

from asrlab.cli import main
from helpers import SENTENCES, SNAKEMAKE
from shard_files import WRITERS, write_tar


def spoken_clips(speech, split, voice):
    paths = (speech / f"wav/{split}/{voice}/{voice}-{n}.wav" for n in range(len(SENTENCES)))
    return [
        {"id": path.stem, "text": text, "speaker": voice, "path": path}
        for path, text in zip(paths, SENTENCES, strict=True)
    ]


@pytest.fixture
def asrlab(corpus, monkeypatch, capsys):
    """Runs a command, and gives its standard output."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["asrlab", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return out

    return run


@pytest.mark.parametrize("kind", ["parquet", "gzipped", "shar"])
def test_a_model_reads_shards_in_every_command(asrlab, corpus, speech, by_heart, kind):
    clips = spoken_clips(speech, "train", "m1")[::-1]
    WRITERS[kind](corpus, "test", clips, 5)
    assert json.loads(asrlab("check", corpus, "--json"))["utterances"] == len(clips)
    scores = json.loads(asrlab("evaluate", by_heart, corpus, "--json"))
    assert (scores["wer"], scores["utterances"]) == (0, len(clips))
    expected = [f"{clip['id']}\t{clip['text']}" for clip in clips]
    assert asrlab("transcribe", by_heart, corpus).splitlines() == expected

    shard = sorted(path for path in corpus.rglob("*") if path.is_file())[0]
    hypotheses = corpus.parent / "hyp.tsv"
    hypotheses.write_text(asrlab("transcribe", by_heart, shard))
    assert hypotheses.read_text().splitlines() == expected[:5]
    scores = json.loads(asrlab("score", shard, hypotheses, "--json"))
    assert (scores["wer"], scores["utterances"]) == (0, 5)


def test_transcribe_takes_a_shard_without_texts_and_one_clip(asrlab, corpus, speech, by_heart):
    sound = (speech / "wav/train/m1/m1-0.wav").read_bytes()
    write_tar(corpus / "a.tar", [("take.wav", sound)])
    for name in (corpus, corpus / "a.tar"):
        assert asrlab("transcribe", by_heart, name) == f"take\t{SENTENCES[0]}\n"
    member = f"a.tar/@512+{len(sound)}/take.wav"
    assert asrlab("transcribe", by_heart, corpus / member).endswith(f"\t{SENTENCES[0]}\n")
    manifest = corpus.parent / "clips.jsonl"
    manifest.write_text(json.dumps({"id": "x", "audio_filepath": member}))
    assert (
        asrlab("transcribe", by_heart, manifest, "--corpus-dir", corpus) == f"x\t{SENTENCES[0]}\n"
    )


@pytest.mark.long
def test_the_pipeline_trains_on_shards_and_reports_their_audio(fresh, speech, tmp_path):
    sets = {
        "train": ("parquet", spoken_clips(speech, "train", "m1")),
        "train-more": ("shar", spoken_clips(speech, "train", "f1")),
        "dev": ("wenet", spoken_clips(speech, "train", "m3")),
        "test": ("gzipped", spoken_clips(speech, "test", "f3")),
    }
    for subset, (kind, clips) in sets.items():
        WRITERS[kind](tmp_path / "shards", subset, clips, 5)
    before = sorted((tmp_path / "shards").rglob("*"))
    fresh.set("corpus=custom", "corpus_dir=../shards", "report.audio=true")
    fresh.run(SNAKEMAKE)
    assert len((fresh / "data/manifests/train.jsonl").read_text().splitlines()) == 16
    assert "data:audio/mpeg" in (fresh / "results/report.html").read_text()
    assert sorted((tmp_path / "shards").rglob("*")) == before
