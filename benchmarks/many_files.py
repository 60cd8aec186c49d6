"""Time and memory from a CSV file of many short clips to the first training steps.

Run in the project's top folder: python benchmarks/many_files.py 30000 300000
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

WORDS = ("yes", "no", "go", "up", "on", "off")


def write_corpus(root: Path, count: int) -> None:
    """Write `count` clips of noise, 0.3 to 0.5 s at 8 kHz and 100 to a speaker, and their list."""
    noise = np.random.default_rng(0).integers(-3000, 3000, count + 4000, dtype=np.int16)
    rows = ["path,text,speaker\n"]
    for number in range(count):
        name = f"{number // 100}/{number}.wav"
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(root / name), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(noise[number : number + 2400 + number % 1600].tobytes())
        rows.append(f"{name},{WORDS[number % len(WORDS)]},s{number // 100}\n")
    (root / "list.csv").write_text("".join(rows))


def measure(command: str, project: Path, should_stop: Callable[[], bool] = lambda: False) -> str:
    """Run a command until it ends or `should_stop()`, and return its time and peak memory as text.

    Memory is the sum over all of the command's processes.
    """
    started = time.monotonic()
    peak = 0
    with (project / "output.log").open("a") as log:
        process = psutil.Popen(
            command.split(), cwd=project, stdout=log, stderr=log, start_new_session=True
        )
    while process.poll() is None and not should_stop():
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(True)]))
        time.sleep(0.1)
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    elif process.returncode:
        sys.exit((project / "output.log").read_text())
    return f"{time.monotonic() - started:.1f} s, {peak / 1e9:.2f} GB"


def run(count: int, project: Path) -> None:
    """Make a corpus of `count` clips beside a new `project`, and measure each step to training."""
    write_corpus(project.with_name("corpus"), count)
    for name in ("src", "workflow", "profiles"):
        shutil.copytree(name, project / name)
    for name in ("Snakefile", "dvc.yaml"):
        shutil.copyfile(name, project / name)
    (project / "params.local.yaml").write_text("checkpoint_minutes: 0.05\n")
    for command in (
        "git init -q",
        "dvc init -q",
        "asrlab recipe custom corpus_dir=../corpus sample_rate=8000",
    ):
        subprocess.run(command.split(), cwd=project, check=True, stdout=subprocess.DEVNULL)
    time.sleep(2)  # the scan does not remember files as new as that
    for label, rule in {
        "scan": "scan",
        "manifests": "manifests",
        "normalizer and vocabulary": "normalizer vocab",
        "nothing changed": "manifests",
    }.items():
        print(f"{count:,} {label}: {measure(f'snakemake --cores all {rule}', project)}", flush=True)

    def has_trained() -> bool:
        return any(project.glob(".asrlab/checkpoints/train-*/last.safetensors"))

    print(f"{count:,} first steps: {measure('snakemake --cores all train', project, has_trained)}")


if __name__ == "__main__":
    for size in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            run(int(size), Path(folder, "project"))
