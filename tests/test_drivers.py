"""Snakemake and DVC agree: each test runs the real programs on a tiny configuration."""

import contextlib
import gzip
import json
import os
import re
import shutil
import signal
import time

import numpy as np
import pytest
import soundfile

from helpers import (
    DVC,
    SENTENCES,
    SNAKEMAKE,
    either_driver,
    either_driver_dvc_long,
    ending,
    read_rows,
    replace_text,
)

pytestmark = pytest.mark.slow

OTHER = {SNAKEMAKE: DVC, DVC: SNAKEMAKE}
UP_TO_TRAIN = {SNAKEMAKE: f"{SNAKEMAKE} train", DVC: f"{DVC} train"}
WEIGHTS = "results/model/model.safetensors"
AFTER_TRAIN = {"tune", "bundle", "decode@dev-greedy", "decode@test-greedy", "score", "report"}


def edit_clip(project, split, root="../corpus"):
    """Reverse a clip in place, keeping the file's size and time."""
    clip = read_rows(project / f"data/manifests/{split}.jsonl")[0]
    path = project / root / clip["audio_filepath"]
    before, (samples, rate) = path.stat(), soundfile.read(path, dtype="int16")
    soundfile.write(path, np.flip(samples), rate)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def edit_code(project, name):
    """Change a source file in a way that its digest shows, and that changes no result."""
    with (project / "src/asrlab" / name).open("a") as file:
        file.write("\nTIDIED = True\n")


def edit_transcript(project, split):
    key = read_rows(project / f"data/manifests/{split}.jsonl")[0]["id"]
    path = project / f"../corpus/etc/an4_{split}.transcription"
    replace_text(path, f"</s> ({key})", f"Z </s> ({key})")


@either_driver
def test_the_other_driver_has_nothing_to_do(finished, driver):
    project = finished(driver)
    project.assert_nothing_to_do()
    assert re.findall(r"Running stage '(.*)'", project.run(DVC)) == ["scan"]
    assert project.run("asrlab status") == "Everything is up to date.\n"


def test_two_clones_give_the_same_bytes(finished):
    first, second = finished(SNAKEMAKE), finished(DVC)
    files = [file for top in ("data", "results") for file in (first / top).rglob("[!.]*.*")]
    assert {first / WEIGHTS, first / "results/metrics.json"} < set(files)
    for file in files:
        assert file.read_bytes() == (second / file.relative_to(first.path)).read_bytes(), file


@either_driver_dvc_long
def test_a_new_lr_reruns_training_and_what_follows(finished, driver):
    project = finished(OTHER[driver])
    before = (project / WEIGHTS).read_bytes()
    replace_text(project / "params.yaml", "lr: 0.01", "lr: 2e-2")
    assert re.match(r"train +params changed: lr\n", project.run("asrlab status"))
    assert project.executed(driver) == {"train", *AFTER_TRAIN}
    assert project.json("results/params.json")["lr"] == 0.02
    assert (project / WEIGHTS).read_bytes() != before
    project.assert_nothing_to_do()


@either_driver_dvc_long
def test_changes_that_training_does_not_see(finished, driver):
    project = finished(OTHER[driver])
    project.set("searches.greedy.max_symbols=3", "decoding.size=5", "models.jasper.repeats=2")
    for name in ("search/greedy.py", "search/base.py", "models/jasper/model.py"):
        edit_code(project, name)
    edit_clip(project, "test")
    assert project.executed(driver) == {"manifests", *AFTER_TRAIN}
    project.assert_nothing_to_do()


def test_language_models_are_tracked_and_never_retrain(finished):
    project = finished()
    (project / "more.txt").write_text("Call, NOW!\n")
    project.set("decoders=[beam]", "lm.text_files=[more.txt]", "decoding.tune_clips=2")
    assert project.executed("dvc repro bundle") == {"lm", "lexicon", "tune", "bundle"}
    assert "\tcall now\t" in (project / "results/model/lm.arpa").read_text()
    tuned, stored = (
        project.json("results/tune.json")["beam"],
        project.json("results/model/config.json"),
    )
    best = min(tuned["tried"], key=lambda row: row["wer"])
    assert all(stored["searches"]["beam"][k] == best[k] for k in ("lm_weight", "word_bonus"))
    (project / "more.txt").write_text("call later\n")
    assert re.match(r"lm +inputs changed: lm.text_files\n", project.run("asrlab status"))

    own = (project / "data/lm/lm.arpa").read_text().replace("call", "CALL")
    (project / "own.gz").write_bytes(gzip.compress(own.encode()))
    project.set(
        "lm={text_files: [], arpa_file: own.gz}", "searches.beam={lm_weight: 2, word_bonus: 0}"
    )
    assert "1 words of the language model were converted: CALL" in project.run(SNAKEMAKE)
    assert project.json("results/model/config.json")["searches"]["beam"]["lm_weight"] == 2
    assert (project / "logs/train.log").read_text().count("train: finished") == 1


@either_driver_dvc_long
@pytest.mark.parametrize("edit", [edit_clip, edit_transcript])
def test_an_edit_to_training_data_retrains(finished, driver, edit):
    project = finished(OTHER[driver])
    edit(project, "train")
    assert project.executed(UP_TO_TRAIN[driver]) == {
        "manifests",
        "normalizer",
        "vocab",
        "align",
        "train",
    }
    assert (project / "results/train/model.safetensors").read_bytes() != (
        project / WEIGHTS
    ).read_bytes()
    assert re.search(r"\nbundle +inputs changed", project.run("asrlab status"))


@either_driver
def test_touching_and_moving_rerun_nothing(finished, driver):
    project = finished(OTHER[driver])
    (project / "../corpus").rename(project / "../moved corpus")
    project.set("corpus_dir=../moved corpus")
    replace_text(project / "params.yaml", "window_ms: 25.0", "window_ms: 25")
    # Inputs last, so that they are newer than what was made from them.
    for top in ("results", ".stamps", "data", "src", "workflow", "../moved corpus"):
        for file in (project / top).rglob("*"):
            file.touch()
    assert project.executed(driver) == set()


def test_file_times_of_zero_hide_no_change(finished):
    """Some archives unpack so, and Snakemake compares no input with an output of that age."""
    project = finished()
    for top in ("results", ".stamps", "data"):
        for file in (project / top).rglob("*"):
            os.utime(file, (0, 0))
    project.set("report.rows=3")
    assert project.executed(SNAKEMAKE) == {"report"}


def test_forcing_a_rule_does_its_work_again(finished):
    assert finished().executed(f"{SNAKEMAKE} --forcerun bundle") == {"bundle"}


@pytest.mark.parametrize(
    "commands",
    [[f"{SNAKEMAKE} --touch"], ["dvc repro scan", "dvc commit --force"]],
    ids=["touch", "commit"],
)
def test_a_trained_result_is_kept_after_tidying_code(finished, commands):
    project = finished()
    weights = (project / WEIGHTS).read_bytes()
    finishes = project.finishes()
    edit_code(project, "stages/train.py")
    assert re.match(r"train +inputs changed: asrlab/stages/train.py", project.run("asrlab status"))
    for command in commands:
        project.run(command)
    assert project.run("asrlab status") == "Everything is up to date.\n"
    project.assert_nothing_to_do()
    assert re.findall(r"Running stage '(.*)'", project.run(DVC)) == ["scan"]
    assert project.finishes() == finishes
    assert (project / WEIGHTS).read_bytes() == weights

    # Snakemake starts every job after `vocab`, and so deletes the kept outputs of `train`.
    assert project.executed(f"{SNAKEMAKE} train --forcerun vocab") == {"vocab"}
    project.assert_nothing_to_do()
    project.set("lr=0.02")
    assert re.match(r"train +params changed: lr\n", project.run("asrlab status"))


def test_a_result_kept_by_dvc_commit_comes_back_after_an_experiment(finished):
    project = finished()
    weights = (project / WEIGHTS).read_bytes()
    edit_code(project, "stages/train.py")
    project.run("dvc repro scan")
    project.run("dvc commit --force")
    assert project.executed(f"{SNAKEMAKE} train --config lr=0.02") == {"train"}
    assert project.executed(f"{SNAKEMAKE} train --config lr=0.01") == set()
    assert (project / "results/train/model.safetensors").read_bytes() == weights


def test_touching_keeps_no_unfinished_stage(finished):
    project = finished()
    (project / ".stamps/report.json").unlink()
    assert "report has no finished result to keep" in project.run(f"{SNAKEMAKE} --touch")
    assert project.run("asrlab status") == "report  it has not run\n"


def test_a_list_of_audio_elsewhere_is_tracked_and_further_sets_are_scored(fresh):
    sets = {"m1": "train", "f1": "dev", "m3": "test_far", "f3": "test"}
    rows = [
        f"{file.resolve()},{text},{sets[folder.name]}\n"
        for folder in sorted((fresh / "../corpus").glob("wav/*/*"))
        for file, text in zip(sorted(folder.iterdir()), SENTENCES, strict=True)
    ]
    (fresh / "list.csv").write_text("".join(["path,text,split\n", *rows]))
    fresh.set("corpus=custom", "corpus_dir=list.csv", "sets.scored=[dev, test, test_far]")
    fresh.run(SNAKEMAKE)
    assert list(fresh.json("results/metrics.json")) == ["dev", "test", "test_far"]
    assert len(read_rows(fresh / "results/decode/test_far-greedy/hyp.jsonl")) == 8
    fresh.assert_nothing_to_do()
    edit_clip(fresh, "test_far", root=".")
    assert re.match(r"manifests +inputs changed: corpus", fresh.run("asrlab status"))


def test_a_run_on_phones_alone_gives_words_and_a_new_lm_does_not_retrain(fresh):
    fresh.set(
        "vocab.unit=phone",
        "phones.source=cmudict",
        "phones.word_positions=final",
        "decoders=[lexicon]",
        "searches.lexicon={size: 20, lm_weight: 0.1, word_bonus: 6, blank_penalty: 4}",
        "align=true",
        "augment.cut_seconds=1",
        "augment.splice_share=0.3",
        "training.frame_weight=0.1",
        "training.ctc_crf.enabled=true",
    )
    fresh.run(SNAKEMAKE)
    rows = read_rows(fresh / "results/decode/dev-lexicon/hyp.jsonl")
    words = {word for row in rows for word in row["text"].split()}
    assert words
    assert words <= set(" ".join(SENTENCES).split())
    fresh.set("lm.order=2")
    executed = fresh.executed(SNAKEMAKE)
    assert {"lm", "decode@dev-lexicon"} <= executed
    assert "train" not in executed
    fresh.assert_nothing_to_do()


def test_returning_to_an_earlier_lr_restores_it(finished):
    project = finished()
    project.commit()
    before = (project / WEIGHTS).read_bytes()
    assert "train" in project.executed("dvc exp run -S lr=0.02 --name faster")
    table = project.run("dvc exp show --csv").splitlines()
    assert {"lr", "dev.wer", "test.wer"} < set(table[0].split(","))
    column = table[0].split(",").index("lr")
    assert [row.split(",")[column] for row in table[1:]] == ["0.02", "0.01", "0.02"]
    assert project.executed("dvc exp run -S lr=0.01") == set()
    assert (project / WEIGHTS).read_bytes() == before
    project.assert_nothing_to_do()


@contextlib.contextmanager
def in_training(project, driver):
    """A run that has just written its first checkpoint."""
    shutil.rmtree(project / ".asrlab/checkpoints", ignore_errors=True)
    with ending(project.start(UP_TO_TRAIN[driver])) as process:
        while not list((project / ".asrlab/checkpoints").glob("train-*/step-*")):
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.01)
        yield process


@pytest.mark.parametrize(
    ("killed", "next_driver", "kill"),
    [(SNAKEMAKE, DVC, os.killpg), (DVC, SNAKEMAKE, os.kill), (SNAKEMAKE, SNAKEMAKE, os.kill)],
    ids=["snakemake-dvc", "dvc-snakemake", "snakemake-snakemake"],
)
@pytest.mark.long
def test_a_killed_run_resumes(fresh, killed, next_driver, kill):
    fresh.set("epochs=25")
    with in_training(fresh, killed) as process:
        kill(process.pid, signal.SIGKILL)
        process.communicate()  # returns once the stage has gone too
    assert not (fresh / ".stamps/train.json").exists()
    assert re.search(r"^train +it has not run", fresh.run("asrlab status"), re.MULTILINE)
    assert fresh.executed(UP_TO_TRAIN[next_driver]) == {"train"}
    assert "resuming from step" in (fresh / "logs/train.log").read_text()
    epochs = (fresh / "results/train/curves.csv").read_text().splitlines()[1:]
    assert [int(row.split(",")[0]) for row in epochs] == list(range(1, 26))


@either_driver_dvc_long
def test_a_second_run_is_refused(finished, driver):
    project = finished()
    project.commit()
    project.set("epochs=25", "vocab.unit=word")
    params = (project / "params.yaml").read_bytes()
    with in_training(project, driver) as first:
        os.killpg(first.pid, signal.SIGSTOP)
        assert "another run is working" in project.run(f"{SNAKEMAKE} --config lr=0.5", fails=True)
        refusal = "another DVC process is running" if driver == SNAKEMAKE else "is busy"
        assert refusal in project.run(DVC, fails=True)
        assert refusal in project.run("dvc exp run", fails=True)
        assert (project / "params.yaml").read_bytes() == params
        os.killpg(first.pid, signal.SIGCONT)
        output = first.communicate()[0]
        assert first.returncode == 0, output
    assert project.json("results/train/summary.json")["epochs"] == 25
    assert "hello" in (project / "data/vocab/vocab.txt").read_text().split()
    assert "train" not in json.loads(project.run("dvc status --json"))


def test_params_edited_under_dvc_are_not_given_the_old_outputs(finished):
    project = finished()
    project.set("epochs=25")
    with in_training(project, DVC) as process:
        replace_text(project / "params.yaml", "lr: 0.01", "lr: 0.02")
        assert "params.yaml changed while train ran" in process.communicate()[0]
    assert "train" in json.loads(project.run("dvc status --json"))
    replace_text(project / "params.yaml", "lr: 0.02", "lr: 0.01")
    assert project.executed(UP_TO_TRAIN[DVC]) == set()
    assert project.json("results/train/summary.json")["epochs"] == 25


def test_code_edited_after_the_scan_is_not_filed_as_the_old_code(finished):
    project = finished()
    replace_text(project / "src/asrlab/text/estimate.py", "sorted(tokens)", "tokens")
    assert "changed since this run" in project.run("python3 workflow/launch.py vocab", fails=True)
    assert not (project / ".stamps/vocab.json").exists()


def test_the_outputs_of_a_dropped_decoder_are_removed(finished):
    project = finished()
    project.set("decoders=[ctc_greedy]")
    project.run("python3 workflow/launch.py scan")
    assert not list((project / "results/decode").iterdir())


@pytest.mark.long
def test_experiments_in_copies_use_their_own_code_and_params(finished):
    project = finished()
    project.commit()
    code, mark = project / "src/asrlab/training/summary.py", '"seed": settings.seed,'
    original = code.read_text()
    for lr in ("0.02", "0.03"):
        code.write_text(original.replace(mark, f'"seed": "queued with {lr}",'))
        project.run(f"dvc exp run train --queue --name at-{lr} -S lr={lr}")
    code.write_text(original)
    project.run("dvc exp run --run-all")
    output = project.run("dvc exp run train --temp --name at-0.04 -S lr=0.04")
    assert re.findall(r"Running stage '(.*)'", output) == ["scan", "train"]
    assert project.json("results/train/summary.json")["lr"] == 0.01
    for lr, seed in {0.02: "queued with 0.02", 0.03: "queued with 0.03", 0.04: 1}.items():
        project.run(f"dvc exp apply at-{lr}")
        summary = project.json("results/train/summary.json")
        assert (summary["lr"], summary["seed"]) == (lr, seed)


@either_driver
def test_bad_params_stop_the_run_before_any_stage(fresh, driver):
    replace_text(fresh / "params.yaml", "dynamic_chunks:", "dynamic_chunk:")
    output = fresh.run(driver, fails=True)
    assert "models.u2.dynamic_chunk: unknown key; did you mean 'models.u2.dynamic_chunks'" in output
    assert "Traceback" not in output
    assert not (fresh / "data/manifests").exists()


def test_config_is_written_to_params_but_not_by_a_dry_run(fresh):
    def snapshot():
        kept = (f for f in fresh.path.rglob("*") if f.is_file())
        return {f: f.read_bytes() for f in kept if not {".snakemake", "__pycache__"} & {*f.parts}}

    before = snapshot()
    assert "rule train" in fresh.run(f"{SNAKEMAKE} --dry-run --config lr=5e-4")
    assert snapshot() == before
    fresh.run(f"{SNAKEMAKE} scan --config lr=5e-4")
    wanted = before[fresh / "params.yaml"].decode().replace("lr: 0.01", "lr: 0.0005")
    assert (fresh / "params.yaml").read_text().split() == wanted.split()
