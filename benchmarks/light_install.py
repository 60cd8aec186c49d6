"""Makes the light install in a new environment, and measures it: size, texts and start-up.

    python benchmarks/light_install.py [BUNDLE=CLIP ...]

Run it in the checkout, with the full install. It exports a small bundle of every family and each
BUNDLE, and compares what the exports give in the light install with what the bundles give here.
It exits with 1 if a text or a word time differs, or if a target is missed.
"""

import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from asrlab.export.folder import export_bundle

REPOSITORY = Path(__file__).resolve().parents[1]
PROBE = REPOSITORY / "tests/light_probe.py"
MAX_MEGABYTES = 600
MAX_SECONDS = 2.0
TIME_TOLERANCE = 0.002  # seconds, in a word's start or end
RUNS = 3
# Nothing of this environment may reach the new one, which caches its byte code as a user's would.
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}


class Case(NamedTuple):
    """Bundles, and the clips to try them on."""

    bundles: list[Path]
    clips: list[Path]


def install(folder: Path) -> None:
    """Make a new environment, and run the command that `requirements-light.txt` states."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True, env=CLEAN)
    (command,) = re.findall("pip (install .*)", (REPOSITORY / "requirements-light.txt").read_text())
    pip = [str(folder / "bin/pip"), *shlex.split(command)]
    subprocess.run(pip, check=True, cwd=REPOSITORY, env=CLEAN, stdout=subprocess.DEVNULL)


def megabytes(folder: Path) -> float:
    """Return the space that a folder takes on the disk, in units of 10^6 bytes."""
    return sum(path.lstat().st_blocks for path in folder.rglob("*")) * 512 / 1e6


def released_case(folder: Path) -> Case:
    """Unpack the first release's small bundles, which cover every family."""
    with tarfile.open(REPOSITORY / "tests/released/v1/files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    clips = sorted(folder.glob("corpus/train-[024].flac"))
    return Case(sorted((folder / "bundles").iterdir()), clips)


def observe(python: list[str], models: list[Path], clips: list[Path]) -> list[dict[str, Any]]:
    """Return what `tests/light_probe.py` finds for each model, under this command for Python."""
    command = [*python, *map(str, [PROBE, *models, "--", *clips])]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    results: list[dict[str, Any]] = json.loads(done.stdout)
    return results


def is_same(wanted: list[dict[str, Any]] | None, found: list[dict[str, Any]] | None) -> bool:
    """Tell whether two lists of transcripts have equal texts and word times. None is a refusal."""
    if wanted is None or found is None:
        return wanted is found
    if [result["text"] for result in wanted] != [result["text"] for result in found]:
        return False
    times = [
        [word[end] for result in results for word in result["words"] for end in ("start", "end")]
        for results in (wanted, found)
    ]
    return all(abs(first - second) <= TIME_TOLERANCE for first, second in zip(*times, strict=True))


def first_result_seconds(light: Path, export: Path, clip: Path) -> float:
    """Return the median time of the whole command `asrlab transcribe` on one clip."""
    command = [str(light / "bin/asrlab"), "transcribe", str(export), str(clip)]
    seconds = []
    for _ in range(RUNS):
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=CLEAN)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def measure(case: Case, exports: list[Path], light: Path) -> bool:
    """Print a line for each bundle and its export, and return whether all met the targets."""
    wanted = observe([sys.executable], case.bundles, case.clips)
    found = observe([str(light / "bin/python"), "-I"], exports, case.clips)  # compiles the searches
    passed = True
    for bundle, export, full, here in zip(case.bundles, exports, wanted, found, strict=True):
        same = [use for use in full if full[use] and is_same(full[use], here[use])]
        different = [use for use in full if not is_same(full[use], here[use])]
        seconds = first_result_seconds(light, export, case.clips[0])
        print(
            f"{bundle.name:22} first result {seconds:.2f} s; same: {', '.join(same)}; "
            f"different: {', '.join(different) or 'none'}",
            flush=True,
        )
        passed = passed and not different and seconds < MAX_SECONDS
    return passed


def main() -> None:
    pairs = [argument.split("=", 1) for argument in sys.argv[1:]]
    with tempfile.TemporaryDirectory(prefix="asrlab-light-") as temporary:
        light = Path(temporary, "environment")
        install(light)
        print(f"the new environment takes {megabytes(light):.0f} MB", flush=True)
        cases = [released_case(Path(temporary, "released"))]
        cases += [Case([Path(bundle)], [Path(clip)]) for bundle, clip in pairs]
        outcomes = []
        for number, case in enumerate(cases):
            exports = [Path(temporary, f"{number}-{bundle.name}") for bundle in case.bundles]
            for bundle, export in zip(case.bundles, exports, strict=True):
                export_bundle(bundle, export)
            outcomes.append(measure(case, exports, light))
        size = megabytes(light)
        print(f"with the byte code of these runs, it takes {size:.0f} MB")
    sys.exit(0 if all(outcomes) and size < MAX_MEGABYTES else 1)


if __name__ == "__main__":
    main()
