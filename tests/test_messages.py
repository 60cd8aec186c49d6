"""Messages name the real cause, and show what they quote as plain text."""

import json
import math
import shutil
import signal
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrlab import AsrlabError, Recognizer, Transcript
from asrlab.cli.output import Output
from asrlab.cli.project import check
from asrlab.core.console import escape_controls, log, start_logging
from asrlab.data.manifest import Rejected
from asrlab.launch.worker import explain_failure
from asrlab.lm.arpa import read_arpa
from asrlab.pipeline.snake_run import save_error, saved_errors
from asrlab.project.recipes import compose
from asrlab.runtime.inputs import Source
from asrlab.stages.params import parse_entries, parse_params
from scored import clip, report_run, score_run
from tiny_ctc import local_hub, write_checkpoint

ID = "a\x1b[2J\0\x9bb"
SHOWN = r"a\x1b[2J\x00\x9bb"


def controls(text):
    return {character for character in text if unicodedata.category(character) == "Cc"}


@given(st.text([*map(chr, range(256)), "\u200d", "\u4e2d"]))
def test_only_control_characters_are_escaped(text):
    assert controls(escape_controls(text)) == controls(text) & {"\t", "\n"}
    assert (escape_controls(text) == text) == (controls(text) <= {"\t", "\n"})


def test_an_id_is_text_in_messages_and_logs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(log, "level", log.level)
    start_logging(tmp_path / "log")
    log.warning("%s is silent", ID)
    start_logging()
    assert capsys.readouterr().err == f"warning: {SHOWN} is silent\n"
    assert (tmp_path / "log").read_text().endswith(f" {SHOWN} is silent\n")
    save_error("train", f"{ID}\udcff")
    assert saved_errors() == {"train": SHOWN + r"\udcff"}


def test_an_id_is_text_in_the_findings_of_check(corpus, capsys):
    corpus.mkdir()
    (corpus / "a.wav").touch()
    row = {"id": ID, "audio_filepath": "a.wav", "text": "go"}
    (corpus / "list.jsonl").write_text(json.dumps(row))
    (corpus / "b\nc.wav").touch()
    check(corpus)
    printed = capsys.readouterr().out
    assert f"  {SHOWN}" in printed
    assert "\x1b" not in printed
    assert "b\nc" not in printed


def test_an_id_is_text_in_transcripts(capsys):
    source = Source(name=ID, path=Path("a.wav"), stem=ID)
    for format_name in ("text", "json"):
        Output(format_name, None, [source]).write([source], [Transcript.of("go")])
    text, record = capsys.readouterr().out.splitlines()
    assert text == f"{SHOWN}\tgo"
    assert not controls(record)
    assert json.loads(record)["id"] == ID


def test_an_id_is_text_in_the_report(tmp_path):
    score_run(tmp_path, [(clip(ID, "a b", ID), "a")], [(clip("t", "a"), "a")])
    page = report_run(tmp_path, [Rejected(ID, "silent", split="train")], audio=False)
    tables = [file.read_text() for file in (tmp_path / "results/tables").iterdir()]
    assert SHOWN in page
    assert sum(SHOWN in table for table in tables) == 3  # worst clips, speakers and rejects
    assert controls(page + "".join(tables)) <= {"\t", "\n"}


@pytest.mark.parametrize("status", [-signal.SIGTERM, 128 + signal.SIGTERM])
def test_a_worker_that_got_sigterm_was_asked_to_stop(tmp_path, status):
    assert explain_failure({1: status}, tmp_path).startswith("worker 1 was asked to stop")


@pytest.mark.parametrize(
    ("override", "choice"),
    [
        ("sets.weights=1", "test"),
        ("training.logger=wandb", "nodes"),
        ("models.zzz.width=1", "jasper"),
        ("optimizer.name=lion", "muon"),
        ("model=parakeet", "transducer"),
    ],
)
def test_a_word_like_no_choice_gets_the_list_and_no_guess(override, choice):
    with pytest.raises(AsrlabError, match=rf"alid (keys|values): .*\b{choice}\b") as caught:
        parse_entries(parse_params(compose("default", [override])))
    assert "did you mean" not in str(caught.value)


def test_a_list_is_no_path_unless_it_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for written in ("[/a,/b]", "['/a', '/b']", "[a]", "{/a,/b}"):
        with pytest.raises(AsrlabError, match="corpus_dir: takes one path"):
            compose("default", [f"corpus_dir={written}"])
    (tmp_path / "[a]").mkdir()
    for written in ("[a]", "./[b]", "[2024] calls [raw]"):
        assert compose("default", [f"corpus_dir={written}"])["corpus_dir"] == written


def write_unigrams(path, scores):
    lines = [f"{score} w{index}" for index, score in enumerate(scores)]
    path.write_text(
        "\n".join(["\\data\\", f"ngram 1={len(lines)}", "\\1-grams:", *lines, "\\end\\"])
    )
    return path


def test_a_stray_positive_log_probability_is_taken_as_0(tmp_path, caplog):
    path = write_unigrams(tmp_path / "lm.arpa", [-0.5, 0.02, -1.0])
    for highest in (1, None):
        assert read_arpa(path, highest).orders[0].log_probs.tolist() == [-0.5, 0, -1]
    (message,) = caplog.messages
    assert message.endswith("is taken as 0, in 1 of the 1-grams (up to 0.02)")


@pytest.mark.parametrize(
    ("scores", "message"),
    [([0.5, 0.3, 0.2], "not log-probabilities"), ([-1, math.nan], "NaN"), ([-1, math.inf], "inf")],
)
def test_scores_that_are_no_log_probabilities_are_refused(tmp_path, scores, message):
    with pytest.raises(AsrlabError, match=message):
        read_arpa(write_unigrams(tmp_path / "lm.arpa", scores))


def test_missing_weights_are_blamed_on_a_pickle_only_if_there_is_one(corpus, monkeypatch):
    write_checkpoint(corpus)
    (corpus / "model.safetensors").rename(corpus / "pytorch_model.bin")
    files = {file.name: file.read_bytes() for file in corpus.iterdir()}
    hub = local_hub(files, corpus.with_name("cache"), monkeypatch)
    with hub, pytest.raises(AsrlabError, match="is a pickle"):
        Recognizer.load("some/model")
    (corpus / "pytorch_model.bin").unlink()
    with pytest.raises(AsrlabError, match="download is incomplete"):
        Recognizer.load(corpus)


def test_an_interrupted_download_is_named_when_offline(corpus, monkeypatch):
    write_checkpoint(corpus)
    files = {file.name: file.read_bytes() for file in corpus.iterdir()}
    cache = corpus.with_name("cache")
    with local_hub(files, cache, monkeypatch):
        Recognizer.load("some/model")
        next(cache.glob("*/snapshots/*/model.safetensors")).unlink()
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        with pytest.raises(AsrlabError, match="its download is incomplete"):
            Recognizer.load("some/model")
        # Earlier versions of the library keep no list of the model's files.
        older = cache.with_name("older")
        shutil.copytree(cache, older, symlinks=True, ignore=shutil.ignore_patterns("trees"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(older))
        with pytest.raises(AsrlabError, match="its download is incomplete"):
            Recognizer.load("some/model")
