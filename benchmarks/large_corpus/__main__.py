"""Run with `PYTHONPATH=benchmarks python -m large_corpus FOLDER`. It fails if a target is missed.

Each finished measurement is kept in FOLDER/results.json, and a second run goes on from there.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from asrlab.core.files import read_json, write_json
from large_corpus import stages
from large_corpus.stages import Figures

_MAX_START_RATIO = 1.2
_MAX_PEAK_MB = 1500
_MIN_LOADING_RATIO = 0.9


def _measure_loading(folder: Path, case: str) -> Figures:
    from large_corpus import loading

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        return loading.measure(Path(scratch), case)


def _compile_loops() -> Figures:
    """Fill the cache of the language model's compiled loops, or the smaller corpus would pay."""
    program = (
        "import tempfile, pathlib, asrlab.lm.config as c, asrlab.lm.estimate as e\n"
        "from asrlab.lm.storage import save_estimated\n"
        "with tempfile.TemporaryDirectory() as folder:\n"
        "    (model,) = e.estimate_each([['a b c']], c.LmConfig())\n"
        "    save_estimated(model, pathlib.Path(folder, 'a'), pathlib.Path(folder, 'b'))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    return {}


def _report_stages(results: dict[str, Figures], sizes: list[int]) -> dict[str, bool]:
    """Print each stage's figures, and return the line of each target with whether it is met."""
    small, large = (stages.by_stage(results, size) for size in sizes)
    print(f"{'stage':20}" + "".join(f"{f'{size:,} clips':>22}" for size in sizes))
    for stage in small:
        cells = [
            f"{f[stage]['seconds']:10.1f} s {f[stage]['peak_mb']:6.0f} MB" for f in (small, large)
        ]
        print(f"{stage:20}" + "".join(cells))
    before = [sum(f[stage]["seconds"] for stage in stages.BEFORE_TRAINING) for f in (small, large)]
    growth = before[1] / before[0]
    start = large["first-step"]["seconds"] / small["first-step"]["seconds"]
    peak_mb = max(figures["peak_mb"] for figures in (*small.values(), *large.values()))
    return {
        f"the stages before training take {growth:.2f} times as long": growth
        <= sizes[1] / sizes[0],
        f"the first step comes after {start:.2f} times as long": start <= _MAX_START_RATIO,
        f"the highest peak is {peak_mb:.0f} MB": peak_mb <= _MAX_PEAK_MB,
    }


def _report_loading(results: dict[str, Figures]) -> dict[str, bool]:
    targets = {}
    for name, figures in results.items():
        if name.startswith("loading "):
            for layout in ("tar", "parquet"):
                ratio = figures[layout]
                line = f"{name}: {layout} has {ratio:.2f} of the files' {figures['files']:,.0f} s/s"
                targets[line] = ratio >= _MIN_LOADING_RATIO
    return targets


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="takes 5 GB at the usual sizes")
    parser.add_argument("--sizes", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--only", choices=["stages", "loading"])
    parser.add_argument("--seconds", type=float, help="start no measurement after this long")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)

    steps: list[tuple[str, Callable[[], Figures]]] = []
    if arguments.only != "loading":
        steps += [("compiling", _compile_loops), *stages.steps(folder, arguments.sizes)]
    if arguments.only != "stages":  # last, as a child's peak memory starts at its parent's size
        for case in ("flac, 4 to 16 s, augmented", "flac, 4 to 16 s", "wav, 0.3 to 0.5 s"):
            steps.append((f"loading {case}", partial(_measure_loading, folder, case)))

    results_file = folder / "results.json"
    results = read_json(results_file) if results_file.exists() else {}
    started = time.monotonic()
    for name, measure in steps:
        if name in results:
            continue
        if arguments.seconds and time.monotonic() - started > arguments.seconds:
            print(f"stopped before {name}; run again to go on")
            return 1
        results[name] = measure()
        write_json(results_file, results)

    targets = _report_loading(results)
    if arguments.only != "loading":
        targets = _report_stages(results, arguments.sizes) | targets
    for line, is_met in targets.items():
        print(line if is_met else f"{line}: MISSED")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
