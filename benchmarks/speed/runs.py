"""Whole runs of the pipeline, in copies of the project, and what their logs say of the time."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from speed.timing import Row

BUILD = Path("build/bench").resolve()

_PROJECT = ["src", "workflow", "profiles", "Snakefile", "dvc.yaml", ".dvc/config", ".dvcignore"]


def _copy_project(name: str, *recipe: str) -> Path:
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
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{module} failed in {project}:\n{done.stderr[-2000:]}")


def train_an4() -> tuple[Path, Path]:
    """The project and its corpus. A run whose code and params have not changed is not repeated."""
    given = os.environ.get("AN4_DIR")
    corpus = Path(given).resolve() if given else BUILD / "an4/.asrlab/corpora/an4"
    place = [f"corpus_dir={corpus}"] if given else []
    project = _copy_project("an4", "an4_conformer_ctc", *place)
    _run(project, "snakemake", "--cores", "all", "results/model")
    return project, corpus


def data_wait_rows(project: Path) -> Iterator[Row]:
    wait = re.findall(r"data wait ([\d.]+)%", (project / "logs/train.log").read_text())[-1]
    yield Row("Waiting for data, AN4", "step time", float(wait) / 100, 0.05, at_most=True)


def overhead_rows() -> Iterator[Row]:
    """Overhead is all the time in which no stage is at work: drivers, imports, scans, records."""
    shutil.rmtree(BUILD / "default", ignore_errors=True)
    project = _copy_project("default", "default")
    started = time.time()
    _run(project, "snakemake", "--cores", "all")
    total, spans = time.time() - started, []
    for file in (project / "logs").glob("*.log"):
        for stamp, length in re.findall(r"^(\S+ \S+) .* in ([\d.]+) s$", file.read_text(), re.M):
            end = (
                time.mktime(time.strptime(stamp[:19], "%Y-%m-%d %H:%M:%S")) + int(stamp[20:]) / 1e3
            )
            spans.append((end - float(length), end))
    working = reached = 0.0
    for start, end in sorted(spans):  # stages can run side by side
        working, reached = working + max(0, end - max(start, reached)), max(reached, end)
    details = {"seconds": total - working, "total_seconds": total}
    yield Row(
        "Driver and start-up, default run",
        "total time",
        1 - working / total,
        0.1,
        True,
        None,
        details,
    )
