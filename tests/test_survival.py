"""Killing, continuing and spreading real runs. Most belong to `make test-slow` and `test-long`."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import socket
import time
from types import SimpleNamespace

import psutil
import pytest

from asrlab import AsrlabError, Recognizer
from asrlab.core.machine import MachineConfig
from asrlab.launch.gpus import claiming_gpu
from asrlab.launch.torchrun import run_job
from asrlab.pipeline import scan
from asrlab.pipeline.checkpoint_dirs import using_checkpoint_dir
from asrlab.pipeline.project import Project
from asrlab.project.snapshot import bundle_checkpoint
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from helpers import REPOSITORY, ending, read_rows
from shard_files import write_noise_shards

DRIVERS = ["snakemake --cores all train", "dvc repro train"]
LAUNCH = "python3 workflow/launch.py"
WEIGHTS = "results/train/model.safetensors"


def newest_step(project):
    files = (project / ".asrlab/checkpoints").glob("train-*/step-*")
    return max((int(file.stem[5:]) for file in files), default=0)


@contextlib.contextmanager
def training_at(project, command, step):
    with ending(project.start(command)) as process:
        while newest_step(project) < step:
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.005)
        yield process


def set_local(project, **settings):
    (project / "params.local.yaml").write_text(json.dumps({"threads": 1} | settings))


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.long)])
def test_five_kills_under_alternating_drivers_change_no_byte(finished, processes):
    project, draw = finished(), random.Random(processes)
    selection = "selection={ema: 0.9, average: 3, evaluate: 7}"
    project.set("epochs=20", "batching.size=4", f"processes={processes}", selection)
    project.run(DRIVERS[0])
    wanted = {file: file.read_bytes() for file in (project / "results/train").iterdir()}
    total = project.json("results/train/summary.json")["steps"]
    for name in (".asrlab/checkpoints", ".asrlab/shelf", ".dvc/cache", "results/train"):
        shutil.rmtree(project / name)
    for turn in range(5):
        set_local(project, checkpoint_steps=2, loader_workers=turn % 3)
        step = newest_step(project) + draw.randint(1, total // 8)
        with training_at(project, DRIVERS[turn % 2], step) as process:
            time.sleep(draw.uniform(0, 0.05))
            os.killpg(process.pid, signal.SIGKILL)
            assert ("resuming from step" in process.communicate()[0]) == (turn > 0)
        assert newest_step(project) < total
    assert "resuming from step" in project.run(DRIVERS[1])
    assert {file: file.read_bytes() for file in wanted} == wanted


@pytest.mark.slow
def test_workers_end_on_a_death_save_on_a_signal_and_share_the_decoding(finished):
    project = finished()
    shutil.rmtree(project / ".asrlab/checkpoints")
    project.set("epochs=30", "batching.size=4", "processes=2")
    set_local(project, loader_workers=1)
    with training_at(project, f"{LAUNCH} train", 1) as process:
        psutil.Process(process.pid).children()[-1].kill()
        output = process.communicate(timeout=60)[0]
    assert "error: worker 1 was killed by SIGKILL" in output
    assert "Traceback" not in output
    for number in (signal.SIGTERM, signal.SIGINT):
        with training_at(project, f"{LAUNCH} train", newest_step(project) + 1) as process:
            os.killpg(process.pid, number)
            output = process.communicate(timeout=60)[0]
        assert f"stopped at step {newest_step(project)};" in output
        assert process.returncode == 128 + number
    project.set("epochs=0")  # an untrained model gives each clip a text of its own
    project.run("snakemake --cores all results/decode/test-greedy/hyp.jsonl")
    clips = read_rows(project / "data/manifests/test.jsonl")
    alone = Recognizer.load(project / "results/model").transcribe_many(
        project / "../corpus" / clip["audio_filepath"] for clip in clips
    )
    wanted = [{"id": clip["id"], "text": text} for clip, text in zip(clips, alone, strict=True)]
    assert read_rows(project / "results/decode/test-greedy/hyp.jsonl") == wanted
    assert len({row["text"] for row in wanted}) > 1


@pytest.mark.slow
@pytest.mark.long
def test_two_nodes_on_loopback_train_the_model_of_two_processes(finished):
    project = finished()
    project.set("processes=2")
    project.run(f"{LAUNCH} train")
    wanted = (project / WEIGHTS).read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as server:
        set_local(project, rendezvous=f"127.0.0.1:{server.getsockname()[1]}", timeout_minutes=1)
    project.set("processes=1", "training.nodes=2")
    other = project.start("asrlab join")
    try:
        assert "train" in project.executed(DRIVERS[0])
        assert other.wait(60) == 0
    finally:
        other.kill()
    assert project.json("results/train/summary.json")["processes"] == 2
    assert (project / WEIGHTS).read_bytes() == wanted


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("sbatch"), reason="needs Debian's slurm-wlm and munge")
def test_the_pipeline_runs_on_slurm_and_survives_a_requeue(fresh):
    fresh.set("epochs=60", "batching.size=4", "training.nodes=2")
    fresh.commit()
    script = REPOSITORY / "tests/slurm.sh"
    quick = "--slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1"
    quick += " --slurm-no-account --slurm-status-command squeue"  # this Slurm keeps no accounts
    requeue = (
        "until ls .asrlab/checkpoints/train-*/step-* >/dev/null 2>&1; do sleep 0.1; done; "
        "job=$(squeue -h -t R -o '%i %D' | awk '$2 == 2 {print $1}'); scontrol requeue $job; "
        "until squeue -h -j $job -t PD | grep -q .; do sleep 0.5; done; "
        "scontrol update job=$job starttime=now"
    )
    commands = f"({requeue}) & exec snakemake --profile profiles/slurm {quick}"
    fresh.run("sh", script, "sh", "-c", commands)
    assert re.search(r"resuming from step [1-9]", (fresh / "logs/train.log").read_text())
    assert fresh.json("results/train/summary.json")["processes"] == 2
    fresh.run("dvc exp save --name on-slurm -I dvc.lock -I results/metrics.json")
    rows = [row.split(",") for row in fresh.run("dvc exp show --csv").splitlines()]
    (row,) = (row for row in rows if row[0] == "on-slurm")
    assert float(row[rows[0].index("dev.wer")]) == fresh.json("results/metrics.json")["dev"]["wer"]


@pytest.mark.slow
def test_a_run_is_continued_bundled_and_fine_tuned(finished, monkeypatch):
    project = finished()
    monkeypatch.chdir(project.path)
    (folder,) = (project / ".asrlab/checkpoints").glob("train-*/")
    step = bundle_checkpoint(folder, project / "first", project / "data/lm/lm.arpa")
    assert (project / "first/model.safetensors").read_bytes() == (project / WEIGHTS).read_bytes()
    assert isinstance(Recognizer.load("first").transcribe([0.0] * 800), str)
    with pytest.raises(AsrlabError, match="exists already"):
        bundle_checkpoint(folder, project / "first", None)

    project.set("epochs=3", f"continue_from={folder.relative_to(project.path)}")
    project.run(f"{LAUNCH} scan")
    assert f"from step {step} of" in project.run(f"{LAUNCH} train")
    (note,) = project.json("results/train/config.json")["lineage"]
    assert (note["continued_at_step"], note["changed"]["epochs"]) == (step, [2, 3])
    assert str(project.path) not in json.dumps(note)

    project.set("continue_from=null", "init_from=results/model")
    with pytest.raises(AsrlabError, match="copy it out of results"):
        scan.compute(Project(), remember=False)
    project.set("init_from=first", "vocab.size=10", "epochs=0")
    assert "text units: 10 kept; new: none; dropped: " in project.run(DRIVERS[0])
    assert "fine_tuned_from" in project.json("results/train/config.json")["lineage"][-1]
    (project / "first/lm.arpa").write_text("")
    assert "inputs changed: init_from" in project.run("asrlab status")


def test_bench_needs_no_project_and_writes_nothing(fresh):
    (fresh / "dvc.yaml").unlink()
    output = fresh.run("asrlab bench precision=bf16 batching.size=4 --steps 2 --seconds 1 2 --json")
    figures = json.loads(output)
    assert (figures["precision"], figures["skipped_steps"]) == ("bf16", 0)
    assert 2 < figures["audio_seconds_per_second"] / figures["steps_per_second"] <= 4
    assert figures["peak_memory_mb"] > 100
    assert fresh.run("git status --porcelain") == " D dvc.yaml\n"


def job_in(folder, name, **local):
    params = {"device": "auto", "continue_from": "train-1" if name == "train-2" else None}
    return Job("train", {}, params, "", folder, folder, folder / name, MachineConfig(**local))


def test_only_old_finished_runs_are_pruned(tmp_path):
    for number in range(5):
        job = job_in(tmp_path, f"train-{number}", keep_finished=1)
        with contextlib.suppress(KeyboardInterrupt), using_checkpoint_dir(job):
            job.checkpoint_dir.mkdir(exist_ok=True)
            time.sleep(0.02)
            if number == 2:
                raise KeyboardInterrupt
    # The one that is continued, the unfinished one, and the newest.
    assert sorted(run.name[-1] for run in tmp_path.glob("train-*/")) == ["1", "2", "4"]


def test_experiments_side_by_side_take_a_gpu_each(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    job, taken = job_in(tmp_path, "", gpus=[4, 6]), []
    for _ in range(2):
        with contextlib.ExitStack() as running:
            for _ in range(2):
                running.enter_context(claiming_gpu(job, StageSpec(uses_device=True)))
                taken.append(os.environ["CUDA_VISIBLE_DEVICES"])
    assert taken == ["4", "6", "4", "6"]


def test_a_stage_that_only_records_the_hardware_params_takes_no_gpu_and_one_process(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "unchanged")
    params = {"processes": 2, "device": "cuda", "training": {"nodes": 2}}
    job = Job("score", {}, params, "", tmp_path, tmp_path, tmp_path, MachineConfig(gpus=[4]))
    jobs_run_here = []
    module = SimpleNamespace(SPEC=StageSpec(records_params=True), run=jobs_run_here.append)
    with claiming_gpu(job, module.SPEC):
        run_job(job, module)
    assert jobs_run_here == [job]
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "unchanged"


def on_shards(project, *overrides):
    """Give a fresh project 240 training clips in six shards, and a shard each of dev and test."""
    for seed, (subset, count, size) in enumerate([("train", 6, 40), ("dev", 1, 3), ("test", 1, 3)]):
        write_noise_shards(project / "../shards", subset, count, size, seed)
    project.set("corpus=custom", "corpus_dir=../shards", *overrides)


@pytest.mark.slow
def test_jobs_share_the_checking_and_change_no_byte(fresh):
    on_shards(fresh)
    set_local(fresh, jobs_per_stage=2)
    command = "snakemake --cores all data/manifests/train.jsonl"
    fresh.run(command)
    assert len(list((fresh / "logs").glob("manifests+*-of-2.log"))) == 2
    assert "8 of 8 pieces of the corpus are checked" in (fresh / "logs/manifests.log").read_text()
    assert "Nothing to be done" in fresh.run(command)
    wanted = {file: file.read_bytes() for file in (fresh / "data/manifests").iterdir()}
    shutil.rmtree(fresh / ".asrlab/shelf")
    shutil.rmtree(fresh / "data/manifests")
    assert "checked already" not in fresh.run(f"{LAUNCH} manifests")
    assert {file: file.read_bytes() for file in wanted} == wanted


@pytest.mark.long
def test_five_kills_of_two_ranks_on_shards_change_no_byte(fresh):
    draw = random.Random(0)
    batching = "batching={size: 2, unit: utterances, buffer_clips: 1}"  # three buffers an epoch
    on_shards(fresh, "processes=2", batching, "filters.max_seconds=0.85")
    for stage in ("scan", "manifests", "normalizer", "vocab", "align", "fetch"):
        fresh.run(f"{LAUNCH} {stage}")
    assert "streaming 240 training clips, 80 at a time" in fresh.run(f"{LAUNCH} train")
    wanted = {file: file.read_bytes() for file in (fresh / "results/train").iterdir()}
    summary = fresh.json("results/train/summary.json")
    too_long = [c for c in read_rows(fresh / "data/manifests/train.jsonl") if c["duration"] > 0.85]
    assert {clip["id"] for clip in summary["dropped"]} == {clip["id"] for clip in too_long}
    assert summary["clips"] == 240 - len(too_long)
    for name in (".asrlab/checkpoints", ".asrlab/shelf", "results/train"):
        shutil.rmtree(fresh / name)
    for turn in range(5):
        set_local(fresh, checkpoint_steps=3, loader_workers=turn % 2)
        step = newest_step(fresh) + draw.randint(summary["steps"] // 8, summary["steps"] // 7)
        with training_at(fresh, f"{LAUNCH} train", step) as process:
            time.sleep(draw.uniform(0, 0.05))
            os.killpg(process.pid, signal.SIGKILL)
            assert ("resuming from step" in process.communicate()[0]) == (turn > 0)
        assert newest_step(fresh) < summary["steps"]
    assert "resuming from step" in fresh.run(f"{LAUNCH} train")
    assert {file: file.read_bytes() for file in wanted} == wanted
