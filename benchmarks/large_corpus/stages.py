"""The time and peak memory of each stage, on a smaller and a larger corpus in shards."""

import json
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from large_corpus.corpus import RATE, write_corpus

Figures = dict[str, float]  # `seconds` of wall time, and `peak_mb` of resident memory

BEFORE_TRAINING = ("scan", "manifests", "normalizer", "vocab", "align", "lm", "lexicon", "fetch")
AFTER_TRAINING = (
    *("train", "tune", "bundle", "decode@dev-greedy", "decode@test-greedy", "score", "report"),
)
_PARAMS = (
    *("corpus=custom", "corpus_dir=../corpus", f"sample_rate={RATE}", "features.mels=20"),
    *("device=cpu", "decoders=[greedy]", "epochs=1"),
)
_LOCAL_PARAMS = {"threads": 1, "checkpoint_steps": 1}  # a checkpoint shows that a step is done
_CLIPS_PER_PART = 100_000  # that one job checks
_STARTS = 3  # of training, whose median counts
_STEPS_WATCHED = 60  # in the first of those, for its memory: past the end of the first buffer
_POLL_SECONDS = 0.02


def steps(folder: Path, sizes: list[int]) -> Iterator[tuple[str, Callable[[], Figures]]]:
    """Yield each measurement in its turn, under the name `SIZE STEP`."""
    projects = {size: folder / str(size) / "project" for size in sizes}
    for size, project in projects.items():
        yield f"{size} set-up", partial(_set_up, project, size)
        parts = math.ceil(size / _CLIPS_PER_PART)
        jobs = [f"manifests+{part + 1}-of-{parts}" for part in range(parts)]
        for job in ("scan", *jobs, *BEFORE_TRAINING[1:]):
            yield f"{size} {job}", partial(_run, project, job)
    for turn in range(_STARTS):
        for size, project in projects.items():
            last_step = 1 if turn else _STEPS_WATCHED
            yield f"{size} first-step+{turn + 1}", partial(_start_training, project, last_step)
    # With no epoch, `train` still makes its last pass over the clips, and later stages can run.
    for size, project in projects.items():
        yield f"{size} set-up+no-epochs", partial(_drop_epochs, project)
        for job in AFTER_TRAINING:
            yield f"{size} {job}", partial(_run, project, job)


def _asrlab(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "asrlab", *arguments]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def _set_up(project: Path, size: int) -> Figures:
    """Write the corpus and a project. An earlier project fills the caches of compiled code."""
    shutil.rmtree(project.parent, ignore_errors=True)
    write_corpus(project.parent / "corpus", size)
    _asrlab(project.parent, "init", project.name)
    _asrlab(project, "recipe", "default", *_PARAMS)
    (project / "params.local.yaml").write_text(json.dumps(_LOCAL_PARAMS))
    time.sleep(2)  # the digest of a newer file is not cached, and every stage would read it again
    return {}


def _drop_epochs(project: Path) -> Figures:
    _asrlab(project, "recipe", "params.yaml", "epochs=0")
    _run(project, "scan")
    return {}


def _launch(project: Path, job: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, "workflow/launch.py", job], cwd=project)


def _wait(process: subprocess.Popen[bytes], status: int = 0) -> float:
    """Wait for a stage to end with `status`, and return its peak memory in MB."""
    _, ending, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode != status:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return usage.ru_maxrss * 1024 / 1e6


def _run(project: Path, job: str) -> Figures:
    started = time.monotonic()
    peak_mb = _wait(_launch(project, job))
    return {"seconds": time.monotonic() - started, "peak_mb": peak_mb}


def _start_training(project: Path, last_step: int) -> Figures:
    """Time `train` from its launch to the end of its first step, and stop it after `last_step`."""
    checkpoints = project / ".asrlab/checkpoints"
    shutil.rmtree(checkpoints)

    def wait_for_step(step: int) -> None:
        while not any(int(file.stem[5:]) >= step for file in checkpoints.glob("train-*/step-*")):
            if process.poll() is not None:
                raise subprocess.CalledProcessError(process.returncode, process.args)
            time.sleep(_POLL_SECONDS)

    started = time.monotonic()
    process = _launch(project, "train")
    wait_for_step(1)
    seconds = time.monotonic() - started
    wait_for_step(last_step)
    process.terminate()
    return {"seconds": seconds, "peak_mb": _wait(process, 128 + signal.SIGTERM)}


def by_stage(results: dict[str, Figures], size: int) -> dict[str, Figures]:
    """Gather one corpus's measurements. A stage's jobs add up, and its starts give their median."""
    jobs: dict[str, list[Figures]] = {}
    for name, figures in results.items():
        if name.startswith(f"{size} ") and figures:
            jobs.setdefault(name.split()[1].partition("+")[0], []).append(figures)
    stages = {}
    for stage, runs in jobs.items():
        seconds = [run["seconds"] for run in runs]
        total = statistics.median(seconds) if stage == "first-step" else sum(seconds)
        stages[stage] = {"seconds": total, "peak_mb": max(run["peak_mb"] for run in runs)}
    return stages
