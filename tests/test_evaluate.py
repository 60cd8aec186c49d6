"""`evaluate` and `score --out`: their figures against jiwer, their folders, and `compare`."""

import json
import shutil
import sys
from dataclasses import replace

import jiwer
import numpy as np
import pytest
import soundfile

from asrlab import Recognizer
from asrlab.cli import main
from asrlab.core.console import log
from asrlab.core.files import read_json, write_json, write_jsonl
from asrlab.project.corpus import open_corpus
from asrlab.project.evaluate import choose_clips
from asrlab.project.normalizers import choose_normalizer
from asrlab.runtime.checksums import write_checksums
from corpus_tools import write_noise
from helpers import SENTENCES, join_clips, read_rows
from scored import clip, score_run
from tiny_ctc import local_hub


@pytest.fixture
def asrlab(corpus, monkeypatch, capsys):
    """Runs a command. Gives its JSON or its text, or its message if it exits with 2."""

    def run(arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["asrlab", *arguments.split()])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return json.loads(out) if "--json" in arguments and not status else err + out

    return run


@pytest.fixture
def listed(corpus, speech):
    """A table of clips with written texts, of which two are wrong. Returns the texts by id."""
    corpus.mkdir()
    texts = {f"c{n}": f"{text.capitalize()}!" for n, text in enumerate(SENTENCES)}
    texts |= {"c0": "Other words <noise> 12", "c1": "=stop it"}
    rows = ["id,path,text,speaker,split"]
    for number, (name, text) in enumerate(texts.items()):
        shutil.copyfile(speech / f"wav/train/m1/m1-{number}.wav", corpus / f"{name}.wav")
        rows.append(f"{name},{name}.wav,{text},s{number % 2},{'test' if number < 3 else 'train'}")
    (corpus / "list.csv").write_text("\n".join([*rows, "gone,gone.wav,Stop,s0,test"]))
    return texts


def test_the_figures_are_jiwers_and_the_folder_has_a_report(asrlab, listed, by_heart, corpus):
    found = asrlab(f"evaluate {by_heart} corpus/list.csv --json --out mine")
    recognizer = Recognizer.load(by_heart)
    heard = [recognizer.transcribe(corpus / f"{name}.wav").text for name in listed]
    said = ["other words 12", "=stop it", *SENTENCES[2:]]
    assert found["wer"] == round(100 * jiwer.wer(said, heard), 2) > 0
    assert found["cer"] == round(100 * jiwer.cer(said, heard), 2)
    assert found["wer_interval"][0] < found["wer"] < found["wer_interval"][1]
    assert (found["utterances"], found["speakers"], found["left_out"]) == (len(listed), 2, 1)
    assert sum(row["words"] for row in found["by_speaker"]) == found["words"]
    page = (corpus.parent / "mine/report.html").read_text()
    assert f"<b>{found['wer']:.2f}</b>" in page
    assert "gone" in page
    assert "Training" not in page
    assert "<audio" not in page
    assert "'=stop it" in (corpus.parent / "mine/tables/worst.csv").read_text()
    again = asrlab("score mine/ref.jsonl mine/hyp.jsonl --json")
    assert again == {key: value for key, value in found.items() if key != "left_out"}

    text = asrlab(f"evaluate {by_heart} corpus --out mine --audio --normalizer exact")
    assert "clips are training data" in text
    assert "1 faulty clips are left out: gone" in text
    page = (corpus.parent / "mine/report.html").read_text()
    assert "<audio" in page
    assert "&lt;noise&gt;" in page
    assert "<noise>" not in page


def test_check_with_a_model_ranks_the_wrong_texts_first(asrlab, listed, by_heart):
    first, second, *_ = asrlab(f"check corpus/list.csv --model {by_heart} --json")["suspects"]
    assert (first["id"], first["audio_filepath"], first["heard"]) == ("c0", "c0.wav", "go left")
    assert (second["id"], second["text"], second["heard"]) == ("c1", "=stop it", "stop")
    assert first["score"] > second["score"] > 0
    assert "heard: go left" in asrlab(f"check corpus/list.csv --model {by_heart}")
    assert "suspects" not in asrlab("check corpus/list.csv --json")
    assert "for --model" in asrlab("check corpus/list.csv --decoder greedy", status=2)


def test_a_set_is_a_subset_or_what_the_pipeline_holds_out(asrlab, listed, by_heart):
    assert asrlab(f"evaluate {by_heart} corpus --set test --json")["utterances"] == 3
    held_out = asrlab("check corpus --json")["sets"]["dev"]["utterances"]
    assert asrlab(f"evaluate {by_heart} corpus --set dev --json")["utterances"] == held_out > 0
    assert "did you mean 'test'" in asrlab(f"evaluate {by_heart} corpus --set tset", status=2)


def test_clips_that_a_model_may_have_trained_on_give_a_warning(listed, corpus, monkeypatch):
    warnings = []
    monkeypatch.setattr(log, "warning", lambda message, *values: warnings.append(message % values))

    def warns(text, is_the_projects, set_name):
        warnings.clear()
        choose_clips(replace(open_corpus(corpus, None), is_the_projects=is_the_projects), set_name)
        return any(text in warning for warning in warnings)

    assert not warns("held out anew", False, "test")  # the corpus names that set
    rows = (corpus / "list.csv").read_text().splitlines()[:-1]
    (corpus / "list.csv").write_text("\n".join(row.rpartition(",")[0] for row in rows))
    assert warns("training clips are scored", True, None)
    assert not warns("training", False, None)
    assert warns("held out anew", False, "test")
    assert not warns("held out anew", True, "test")


def test_a_model_is_compared_with_another_systems_texts(asrlab, listed, by_heart, corpus):
    asrlab(f"evaluate {by_heart} corpus --out mine")
    write_jsonl(corpus.parent / "other.jsonl", ({"id": name, "text": "Eh."} for name in listed))
    other = asrlab("score mine/ref.jsonl other.jsonl --out other --json")
    found = asrlab("compare mine other --json")
    assert (found["set"], found["utterances"]) == ("all", len(listed))
    assert found["runs"][1]["wer"] == other["wer"] == 100
    assert found["significant"]
    assert found["changed"]["worse"] > 0
    assert asrlab("compare mine other --set test --json")["utterances"] == 3
    ranking = asrlab("compare other other mine --json")
    assert (ranking["runs"][0]["name"], ranking["ranked_on"]) == ("mine", "all")
    asrlab("score mine/ref.jsonl other.jsonl --out other --exact")
    assert "normalisers differ (default, exact)" in asrlab("compare mine other", status=2)


def test_the_rules_are_in_the_models_language_and_other_rules_are_not_compared(
    asrlab, listed, by_heart, corpus
):
    dutch = shutil.copytree(by_heart, corpus.parent / "dutch")
    write_json(dutch / "config.json", read_json(dutch / "config.json") | {"language": "nl"})
    write_checksums(dutch)
    asrlab("evaluate dutch corpus --set test --normalizer whisper --out basic")
    assert read_json(corpus.parent / "basic/params.json")["normalizer"] == "whisper (basic)"
    asrlab("evaluate dutch corpus --set test --normalizer numbers --out nl")
    assert read_json(corpus.parent / "nl/params.json")["text.numbers"] == "nl"
    asrlab("score nl/ref.jsonl nl/hyp.jsonl --normalizer numbers --language en --out en")
    assert "(numbers, numbers) in text.numbers" in asrlab("compare nl en --common", status=2)
    assert "(whisper (basic), numbers)" in asrlab("compare basic nl --common", status=2)


def test_texts_without_sets_stand_for_a_runs_set(asrlab, tmp_path):
    score_run(tmp_path / "run", [(clip(f"u{n}", "a b", audio_digest="x"), "a") for n in range(9)])
    (tmp_path / "text").write_text("".join(f"u{n} A, b.\n" for n in range(9)))
    asrlab("score text text --out perfect")
    assert "by duration" not in (tmp_path / "perfect/report.html").read_text()
    assert asrlab("compare run perfect --set test --json")["difference"] == -50
    text = asrlab("compare run perfect")
    assert "B has the lower WER" in text
    assert "not set" not in text
    assert "warning" not in text


def test_a_recording_too_long_to_train_on_is_scored(asrlab, by_heart, speech, corpus):
    corpus.mkdir()
    samples, _ = join_clips(speech, 1.0)
    soundfile.write(corpus / "talk.flac", np.pad(samples, (0, 300 * 16000)), 16000)
    (corpus / "talk.txt").write_text(" ".join(SENTENCES))
    found = asrlab(f"evaluate {by_heart} corpus --json")
    assert (found["utterances"], found["wer_interval"]) == (1, None)
    assert found["wer"] < 50


def test_lists_that_reuse_ids_keep_all_their_clips(asrlab, by_heart, corpus):
    for name in ("dev", "test"):
        write_noise(corpus / f"{name}.wav")
        (corpus / f"{name}.csv").write_text(f"id,path,text\none,{name}.wav,go\n")
    asrlab(f"evaluate {by_heart} corpus --out mine")
    ids = [row["id"] for row in read_rows(corpus.parent / "mine/hyp.jsonl")]
    assert ids == ["dev/one", "test/one"]


def test_mistakes_are_named_and_no_folder_of_the_users_is_written_to(asrlab, by_heart, corpus):
    corpus.mkdir()
    (corpus / "list.csv").write_text("path,text\nbad.wav,go\n")
    (corpus / "bad.wav").write_text("not audio")
    for arguments, message in {
        f"{by_heart} corpus": "has no clip to score; the first fault is bad",
        f"{by_heart} nowhere": "no such folder or file",
        f"{by_heart} corpus --out corpus": "is not an evaluation",
        f"{by_heart} corpus --language Dutch": "not a language code",
        f"{by_heart} corpus --normalizer numbers": "needs --language",
        "corpus/modle corpus": "there is no such folder",
    }.items():
        assert message in asrlab(f"evaluate {arguments}", status=2)
    assert sorted(file.name for file in corpus.iterdir()) == ["bad.wav", "list.csv"]


def test_the_normalisers(tmp_path, monkeypatch):
    text = "Mr. Grey's colour, um, isn't twenty-one [noise] (sic) 3"
    assert choose_normalizer("numbers", "nl-BE").apply("Er zijn 21.") == "er zijn eenentwintig"
    assert (
        choose_normalizer("whisper", "nl").apply(text) == "mr grey s colour um isn t twenty one 3"
    )
    monkeypatch.setattr("asrlab.project.normalizers._SPELLINGS_COMMIT", "main")
    with local_hub({"normalizer.json": b'{"colour": "color"}'}, tmp_path, monkeypatch):
        english = choose_normalizer("whisper", None)
    assert english.apply(text) == "mister grey is color is not 21 3"
