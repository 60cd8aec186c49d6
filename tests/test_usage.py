"""What people do with a finished run: the command line and `Recognizer`."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
import torch

from asrlab import AsrlabError, Recognizer
from asrlab.cli import app, batch
from asrlab.core.progress import progress
from helpers import REPOSITORY, read_rows, replace_text


@pytest.fixture
def bundle(finished, tmp_path):
    """Moved away from a project that no longer exists."""
    project = finished()
    (project / "results/model").rename(tmp_path / "shipped")
    shutil.copyfile(project / "results/decode/test-greedy/hyp.jsonl", tmp_path / "hyp.jsonl")
    shutil.rmtree(project.path)
    return tmp_path / "shipped"


def asrlab(*arguments):
    command = [sys.executable, "-m", "asrlab", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY)


def test_files_arrays_and_the_pipeline_give_the_same_text(bundle, speech):
    recognizer, rows = Recognizer.load(bundle), read_rows(bundle.parent / "hyp.jsonl")
    assert any(row["text"] for row in rows)
    for row in rows:
        file = speech / f"wav/test/f3/{row['id']}.wav"
        samples, rate = soundfile.read(file, dtype="int16")
        assert recognizer.transcribe(file).text == row["text"]
        assert recognizer.transcribe(samples, rate) == row["text"]
        assert recognizer.transcribe(torch.tensor(samples[None] / 32768), rate) == row["text"]


def test_very_short_audio_gives_a_result(bundle):
    recognizer = Recognizer.load(bundle)
    for length in (0, 1, 500):
        assert len(recognizer.transcribe(np.linspace(0.1, 0.2, length))) <= 5


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors", "mean_std.npz", "vocab.txt", "lm.arpa"]
)
def test_a_damaged_bundle_is_explained(bundle, name):
    (bundle / "SHA256SUMS").unlink()  # as in a bundle of an earlier release
    content = (bundle / name).read_bytes()
    (bundle / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(AsrlabError, match="vocabulary" if name == "vocab.txt" else name):
        Recognizer.load(bundle, decoder="beam")
    (bundle / name).unlink()
    with pytest.raises(AsrlabError, match=name):
        Recognizer.load(bundle, decoder="beam")


def test_damage_that_would_only_change_the_words_is_refused_by_checksum(bundle):
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=bundle, check=True)
    weights = (bundle / "model.safetensors").read_bytes()
    *tokens, second_last, last = (bundle / "vocab.txt").read_bytes().splitlines(keepends=True)
    for name, damaged in {
        "model.safetensors": weights[: len(weights) // 2].ljust(len(weights), b"\0"),
        "vocab.txt": b"".join([*tokens, last, second_last]),
        "SHA256SUMS": b"0" * 64 + b"  ../model.safetensors\n",
    }.items():
        content = (bundle / name).read_bytes()
        (bundle / name).write_bytes(damaged)
        with pytest.raises(AsrlabError, match=f"{name}(: does not match|, line 1: is damaged)"):
            Recognizer.load(bundle)
        (bundle / name).write_bytes(content)
    assert Recognizer.load(bundle).sample_rate == 16000


def test_a_bundle_from_a_newer_release_is_refused(bundle):
    replace_text(bundle / "config.json", '"format_version": 1', '"format_version": 2')
    with pytest.raises(AsrlabError, match="upgrade"):
        Recognizer.load(bundle)


def test_transcribe_goes_on_after_a_bad_file(bundle, speech):
    file, text = speech / "wav/test/f3/f3-0.wav", read_rows(bundle.parent / "hyp.jsonl")[0]["text"]
    done = asrlab("transcribe", bundle, "absent.wav", file)
    assert (done.returncode, done.stdout) == (2, f"{file}\t{text}\n")
    messages = re.sub(r"(?m)^(loading the model|transcribing): .*\n", "", done.stderr)  # progress
    assert messages == "error: absent.wav: no such file\n"


def test_transcribe_reports_its_recordings_and_their_audio(by_heart, speech, monkeypatch):
    tasks = {}

    @contextmanager
    def keep_task(label, total):
        with progress(label, total) as tasks[label]:
            yield tasks[label]

    monkeypatch.setattr(batch, "progress", keep_task)
    folder = speech / "wav/train/m1"
    app(["transcribe", str(by_heart), str(folder)], standalone_mode=False)
    seconds = int(sum(soundfile.info(file).duration for file in folder.iterdir()))
    assert tasks["transcribing"].status().startswith(f"8 of 8, 0:00:{seconds:02} of audio read")


def test_score_agrees_with_the_metrics(finished):
    project = finished()
    files = (
        project / "data/manifests/test.jsonl",
        project / "results/decode/test-greedy/hyp.jsonl",
    )
    found = json.loads(asrlab("score", *files, "--json").stdout)
    assert project.json("results/metrics.json")["test"] == {k: found[k] for k in ("wer", "cer")}
    assert asrlab("score", *files).stdout.startswith(f"WER {found['wer']:.2f}% (")


def test_summary_counts_what_was_trained(finished):
    project = finished()
    found = json.loads(project.run("asrlab summary --json"))
    assert found["parameters"] == project.json("results/train/summary.json")["parameters"]


def test_outputs_name_no_place(finished):
    project = finished()
    for top in ("data", "results", ".stamps"):
        for file in (project / top).rglob("*.*"):
            assert b"my project" not in file.read_bytes(), file


def test_dvc_plots_the_curves(finished):
    plots = json.loads(finished().run("dvc plots show --json"))["data"]
    assert {"loss", "dev_error"} <= plots.keys()
    assert "dev_wer" in json.dumps(plots["dev_error"])


@pytest.mark.parametrize("arguments", [["--help"], ["transcribe", "--help"], ["recipe"]])
def test_help_does_not_import_torch(arguments):
    code = "import sys; sys.modules['torch'] = None; from asrlab.cli import main; main()"
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    assert ("an4_jasper" if arguments == ["recipe"] else "Usage: asrlab") in output


@pytest.mark.slow
def test_a_new_family_is_the_one_folder_in_the_docs(fresh):
    page = (REPOSITORY / "docs/models.md").read_text(encoding="utf-8")
    blocks = page.split("## Adding a family")[1].split("```python\n")[1:3]
    folder = fresh / "src/asrlab/models/tiny_gru"
    folder.mkdir()
    (folder / "__init__.py").touch()
    for name, block in zip(("config.py", "model.py"), blocks, strict=True):
        (folder / name).write_text(block.split("```")[0])
    # PYTHONPATH stands for the editable install that `make setup` gives a checkout.
    fresh.run("env PYTHONPATH=src asrlab recipe params.yaml model=tiny_gru models.tiny_gru.width=8")
    fresh.run("snakemake --cores all")
    assert fresh.json("results/model/config.json")["model_settings"] == {"width": 8}
    assert fresh.json("results/metrics.json")["test"]["wer"] > 0


@pytest.mark.slow
def test_mandarin_goes_through_pinyin_to_characters(fresh):
    sizes = "{language: zh, train_clips: 12, dev_clips: 2, test_clips: 2}"
    fresh.set("corpus=synthetic", "corpus_dir=null", f"corpora.synthetic={sizes}")
    fresh.set("model=chunk_conformer", "epochs=1", "phones.source=pinyin")
    fresh.set("decoders=[beam]", "decoding.stream=true")
    fresh.run("snakemake --cores all")
    assert "的" in (fresh / "results/model/vocab.txt").read_text(encoding="utf-8").split()
    assert {"d", "e5"} < {*(fresh / "results/model/phones.txt").read_text().split()}
    assert fresh.json("results/metrics.json")["dev"].keys() == {"wer", "cer", "per"}
