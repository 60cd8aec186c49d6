"""Benchmarks of whole pipeline runs, each in a copy of the project under `build/bench/`.

Nothing is read from the terminal. The figures come from the two kinds of line in `logs/` that
`_TIMED_WORK` and `_DATA_WAIT` match.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from speed.timing import Row, seconds

BUILD = Path("build/bench").resolve()

_PROJECT = ["src", "workflow", "profiles", "Snakefile", "dvc.yaml", ".dvc/config", ".dvcignore"]
_ERROR_TAIL_CHARACTERS = 2000

# A time stamp and a duration, as in `2026-01-31 12:00:00,250 train: finished in 61.20 s`.
_TIMED_WORK = re.compile(r"^(\S+ \S+) .*(?:finished|made its audio) in ([\d.]+) s$", re.MULTILINE)
_TIME_STAMP = "%Y-%m-%d %H:%M:%S,%f"
_DATA_WAIT = re.compile(r"data wait ([\d.]+)%")

Span = tuple[float, float]  # a start and an end, in seconds of `time.time()`


def train_an4(name: str, *recipe: str) -> tuple[Path, Path]:
    """Train an AN4 recipe unless it is up to date. Return the project and corpus folders."""
    corpus = BUILD / name / ".asrlab/corpora/an4"  # where the run downloads it
    if os.environ.get("AN4_DIR"):
        corpus = Path(os.environ["AN4_DIR"]).resolve()
        recipe = (*recipe, f"corpus_dir={corpus}")
    project = _copy_project(name, *recipe)
    _run(project, "snakemake", "--cores", "all", "results/model")
    return project, corpus


def data_wait_rows(project: Path) -> Iterator[Row]:
    """Yield the share of step time that the project's last training spent waiting for batches."""
    log = project / "logs/train.log"
    percentages = _DATA_WAIT.findall(log.read_text())
    if not percentages:
        raise SystemExit(f"{log} does not say how long training waited for data")
    share = float(percentages[-1]) / 100
    yield Row("Waiting for data, AN4", "step time", share, target=0.05, at_most=True)


def overhead_rows() -> Iterator[Row]:
    """Yield the share of a first default run in which no stage works: driver, imports, records.

    Its details have the time of a second run, which has nothing to do.
    """
    shutil.rmtree(BUILD / "default", ignore_errors=True)
    project = _copy_project("default", "default")
    started = time.time()
    _run(project, "snakemake", "--cores", "all")
    total = time.time() - started
    overhead = total - _covered_seconds(_work_spans(project / "logs"))
    second_run = seconds(lambda: _run(project, "snakemake", "--cores", "all"))
    yield Row(
        "Driver and start-up, default run",
        "total time",
        overhead / total,
        target=0.1,
        at_most=True,
        details={"seconds": overhead, "total_seconds": total, "second_run_seconds": second_run},
    )


def stage_seconds(project: Path) -> dict[str, float]:
    """Return how long each stage of a project worked when it last ran."""
    spans = {
        file.stem: _TIMED_WORK.findall(file.read_text()) for file in project.glob("logs/*.log")
    }
    return {stage: float(found[-1][1]) for stage, found in spans.items() if found}


def _work_spans(logs: Path) -> list[Span]:
    """Return when each stage worked, and when the corpus was synthesised, from a folder of logs."""
    spans = []
    for file in logs.glob("*.log"):
        for stamp, duration in _TIMED_WORK.findall(file.read_text()):
            end = datetime.strptime(stamp, _TIME_STAMP).timestamp()
            spans.append((end - float(duration), end))
    if not spans:
        raise SystemExit(f"no file in {logs} says how long its stage took")
    return spans


def _covered_seconds(spans: list[Span]) -> float:
    """Return the length of the union of `spans`, which overlap when stages run side by side."""
    covered = 0.0
    latest_end = 0.0
    for start, end in sorted(spans):
        if end > latest_end:
            covered += end - max(start, latest_end)
            latest_end = end
    return covered


def _copy_project(name: str, *recipe: str) -> Path:
    """Copy the checkout's code and pipeline to `BUILD / name`, and apply `asrlab recipe` there.

    The outputs of an earlier run stay, so that only stale stages run again.
    """
    project = BUILD / name
    shutil.rmtree(project / "src", ignore_errors=True)
    for part in _PROJECT:
        (project / part).parent.mkdir(parents=True, exist_ok=True)
        if Path(part).is_dir():
            shutil.copytree(part, project / part, dirs_exist_ok=True)
        else:
            shutil.copyfile(part, project / part)
    subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
    _run(project, "asrlab", "recipe", *recipe)
    return project


def _run(project: Path, module: str, *arguments: str) -> None:
    """Run `python -m MODULE` in a project. Its output is shown only if it fails."""
    command = [sys.executable, "-m", module, *arguments]
    result = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if result.returncode:
        tail = result.stderr[-_ERROR_TAIL_CHARACTERS:]
        raise SystemExit(f"{module} failed in {project}:\n{tail}")
