"""`asrlab compare` on folders, revisions and experiments, and sharing those between clones."""

import json
import shutil
import sys
from dataclasses import replace

import pytest

from asrlab.cli import main
from helpers import Checkout, replace_text
from scored import clip, score_run


def with_errors(errors):
    """Two utterances of ten words for each speaker, the first with that speaker's `errors`."""
    return [
        (clip(f"s{who}-{n}", "a " * 9 + "a", f"s{who}"), " ".join("b" * k + "a" * (10 - k)))
        for who, count in enumerate(errors)
        for n, k in enumerate((count, 0))
    ]


GOOD, CLOSE, BAD = with_errors([1] * 8), with_errors([0, 2] * 3 + [1, 2]), with_errors(range(2, 10))


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    """Runs the command in `tmp_path`. Gives its JSON or text, or its message if it exits 2."""
    monkeypatch.chdir(tmp_path)

    def run(arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["asrlab", "compare", *arguments.split()])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else json.loads(out) if "--json" in arguments else err + out

    return run


def test_a_result_that_counted_thai_by_word_is_counted_again(tmp_path, compare):
    pairs = [(clip(f"u{n}", "กขคง", f"s{n}"), "กขคจ") for n in range(4)]
    for name in ("old", "new"):
        score_run(tmp_path / "project", pairs, pairs).rename(tmp_path / name)
    for _ in range(2 * len(pairs)):  # each line, of dev and of test
        replace_text(tmp_path / "old/utterances.jsonl", '"words": 4', '"words": 1')
    assert [run["wer"] for run in compare("old new --json")["runs"]] == [25, 25]


def test_two_copied_results_folders(tmp_path, compare):
    first = {"lr": 0.01, "model": "u2", "models.u2": {"width": 1}}
    second = {"lr": 0.02, "model": "jasper", "models.jasper": {"width": 2}}
    for name, dev, test, params in (("a", BAD, GOOD, first), ("b", GOOD, BAD, second)):
        score_run(tmp_path / "project", dev, test, **params).rename(tmp_path / name)
    shutil.rmtree(tmp_path / "project")
    found = compare("a b --json --top 2")
    assert (found["set"], found["resampled"], found["speakers"]) == ("dev", "speaker", 8)
    assert [run["wer"] for run in found["runs"]] == [27.5, 5]
    assert (found["difference"], found["p_value"], found["significant"]) == (-22.5, 1 / 256, True)
    assert found["interval"][0] < -22.5 < found["interval"][1] < 0
    assert found["changed_params"] == ["model", "lr"]
    assert (found["changed"]["better"], found["changed"]["worse"]) == (8, 0)
    assert [(u["id"], u["errors"]) for u in found["changed"]["most"]] == [
        ("s7-0", [9, 1]),
        ("s6-0", [8, 1]),
    ]
    assert compare("b a --json")["interval"] == [-end for end in found["interval"][::-1]]
    text = compare("a b")
    for line in ("B - A: -22.50 (", "B has the lower WER", "lr: 0.01 -> 0.02", "s7-0: errors 9"):
        assert line in text
    text = compare("a b --set test")
    assert "A has the lower WER" in text
    assert "s7-0" not in text
    assert "could be chance" in compare("a a")


def test_a_corpus_list_at_a_projects_top_is_not_taken_for_scores(tmp_path, compare):
    score_run(tmp_path / "a", GOOD)
    (tmp_path / "a/utterances.jsonl").write_text('{"audio_filepath": "x.wav", "text": "x"}')
    assert compare("a a/results --json")["difference"] == 0


def test_two_decoders_of_one_run(tmp_path, compare):
    score_run(tmp_path / "a", GOOD, decoders=["beam", "greedy"])
    assert compare("a a --json --decoder beam --decoder greedy")["difference"] == 95
    assert [run["wer"] for run in compare("a a --json --decoder greedy")["runs"]] == [100, 100]


def test_different_sets_are_refused_unless_common(tmp_path, compare):
    score_run(tmp_path / "a", GOOD)
    score_run(tmp_path / "fewer", BAD[:-2])
    score_run(tmp_path / "edited", [(replace(GOOD[0][0], text="c"), "c"), *GOOD[1:]])
    score_run(tmp_path / "other", [(clip("z", "a"), "a")])
    score_run(tmp_path / "noisy", [(replace(c, audio_digest="x"), text) for c, text in GOOD])
    assert "s7-0, s7-1 differ" in compare("a fewer", status=2)
    assert "--common to use the 15" in compare("a a edited", status=2)
    assert "share no dev utterance" in compare("a other --common", status=2)
    found = compare("a fewer --common --json")
    assert (found["utterances"], found["difference"]) == (14, 20)
    assert [run["left_out"] for run in found["runs"]] == [2, 0]
    assert "left out: 2 of a" in compare("a fewer --common")
    assert "audio of these dev clips differs" in compare("a noisy")
    assert "too few utterances" in compare("other other")
    assert "Within chance" in compare("other other other")


def test_more_than_two_are_ranked_on_dev(tmp_path, compare):
    score_run(tmp_path / "bad", BAD, GOOD, lr=0.1, seed=1)
    score_run(tmp_path / "good", GOOD, BAD, lr=0.2, seed=1)
    score_run(tmp_path / "close", CLOSE, CLOSE, lr=0.2, seed=2)
    found = compare("bad good close --json")
    assert [(run["name"], run.get("significant")) for run in found["runs"]] == [
        ("good", None),
        ("close", False),
        ("bad", True),
    ]
    assert found["runs"][1]["p_adjusted"] > found["runs"][1]["p_value"]
    assert not any(run.get("significant") for run in compare("good good good --json")["runs"])
    assert compare("good " * 14 + "bad --json")["runs"][-1]["significant"]
    assert [(g["params"], g["seeds"], g["mean_wer"]) for g in found["over_seeds"]] == [
        ({"lr": 0.2}, [1, 2], 5.31),
        ({"lr": 0.1}, [1], 27.5),
    ]
    assert compare("bad good close good --json")["over_seeds"] == found["over_seeds"]
    on_test = compare("bad good close --json --set test")["runs"]
    assert [(run["name"], run["wer"]) for run in on_test][::2] == [("good", 27.5), ("bad", 5)]
    assert "good is first. Within chance of the first: close." in compare("bad good close")


def test_mistakes_get_one_message(tmp_path, compare):
    for name in ("a", "newer", "broken"):
        score_run(tmp_path / name, GOOD)
    replace_text(tmp_path / "newer/results/utterances.jsonl", '_version": 1', '_version": 2')
    replace_text(tmp_path / "broken/results/utterances.jsonl", '"words": 10', '"words": "10"')
    (tmp_path / "empty").mkdir()
    messages = {
        "a": "name two runs",
        "a nowhere": "nowhere: there is no such run",
        "a workspace": "run this in the project's top folder",
        "a empty": "empty: has no utterances.jsonl",
        "a newer": "line 1: format_version is 2",
        "a broken": "line 1: has no valid `words`",
        "a a --set tset": "did you mean 'test'",
        "a a --decoder greedy": "a: has no decoder 'greedy'",
        "a a a --decoder beam --decoder beam": "once for each of the 3",
    }
    for arguments, message in messages.items():
        (line,) = compare(arguments, status=2).splitlines()
        assert message in line


@pytest.mark.slow
def test_revisions(finished, compare, monkeypatch):
    project = finished()
    project.commit()
    project.set("lr=0.5")
    project.commit()
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(project / "../dvc-site"))
    found = compare("HEAD~1 results --json")
    assert found["runs"][0]["wer"] == project.json("results/metrics.json")["dev"]["wer"]
    for name in ("HEAD", "workspace", "."):
        assert "other params than its params.yaml has (lr)" in compare(f"results {name}", status=2)
    assert "does not record" in compare("results HEAD~2", status=2)
    for name in ("HEAD~9", "HEAD:results"):
        assert "no such run" in compare(f"results {name}", status=2)
    shutil.rmtree(project / ".dvc/cache")
    assert "not in DVC's cache" in compare("results HEAD~1", status=2)


@pytest.mark.long
def test_a_sweep_is_shared_with_a_clone_that_has_no_corpus(finished, tmp_path):
    ours = finished()
    ours.run("dvc remote add --default store", tmp_path / "store")
    ours.commit()
    ours.run("git clone --quiet --bare .", tmp_path / "origin.git")
    ours.run("git remote add origin", tmp_path / "origin.git")
    ours.run("dvc exp run --queue --name sweep -S lr=0.02 -S model=jasper -S seed=2,3")
    ours.run("dvc exp run --run-all")
    ours.run("dvc push")
    ours.run("dvc exp push origin")
    names = sorted(ours.run("dvc exp list --name-only").split())
    assert names == ["sweep-1", "sweep-2"]
    ranking = ours.run("asrlab compare --json HEAD", *names)
    audio = shutil.copy(next((ours / "../corpus").rglob("*.wav")), tmp_path)
    baseline = ours.run("asrlab transcribe results/model --format json", audio)
    shutil.rmtree(ours / "../corpus")

    theirs = Checkout(tmp_path / "theirs/project")
    ours.run("git clone --quiet", tmp_path / "origin.git", theirs.path)
    theirs.run("dvc pull")
    assert theirs.run("asrlab transcribe results/model --format json", audio) == baseline
    theirs.run("dvc exp pull origin")
    shutil.rmtree(tmp_path / "store")
    assert theirs.run("asrlab compare --json HEAD", *names) == ranking
    assert json.loads(ranking)["changed_params"] == ["seed", "model", "lr"]
    plots = json.loads(theirs.run("dvc plots diff --json HEAD", *names))["data"]
    curves = plots["dev_error"][0]["content"]["data"]["values"]
    assert {point["rev"] for point in curves} == {"HEAD", *names}

    theirs.run("dvc exp apply sweep-2")
    assert "<h1>jasper on an4" in (theirs / "results/report.html").read_text(encoding="utf-8")
    assert "seed: 1 -> 3" in theirs.run("asrlab compare HEAD workspace")
    assert theirs.json("results/model/config.json")["model"] == "jasper"
    assert theirs.run("asrlab transcribe results/model", audio).startswith(f"{audio}\t")
