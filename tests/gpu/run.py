"""`make test-gpu`: runs this folder's files side by side, each in a pytest process of its own.

An error in a CUDA kernel spoils its whole process, and so fails only its own file. Each file's log
is written as its tests end.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOTAL_SECONDS = 450  # on a GPU, so that the target ends within 8 minutes
MAX_PROCESSES = 12
NO_TESTS = 5  # pytest's status if the marks select none of a file's tests


def run_file(file, pytest_options, logs, deadline, label):
    """Run one file's tests, print their outcome, and return whether none of them failed."""
    log = logs / f"{file.stem}.log"
    command = [sys.executable, "-m", "pytest", "-v", "-ra", "--tb=short", *pytest_options, file]
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
    seconds = None if deadline is None else max(0, deadline - time.monotonic())
    with log.open("w") as stream:
        process = subprocess.Popen(command, stdout=stream, stderr=stream, env=environment)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.kill()
            status = process.wait()
            print("\nstopped, since the time was up", file=stream)
    has_passed = status in (0, NO_TESTS)
    lines = log.read_text(errors="replace").strip().splitlines() or [""]
    outcome = lines[-1].strip("= ")
    if status < 0:
        outcome += f" ({signal.Signals(-status).name})"
    report = [f"{label}{'ok    ' if has_passed else 'FAILED'} {file.name:<26}{outcome}"]
    if not has_passed:
        report += [f"    {line}" for line in lines]
    print("\n".join(report), flush=True)
    return has_passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulated", action="store_true", help="use the simulated GPU")
    parser.add_argument("--marks", default="", help="pytest's -m; by default all tests")
    parser.add_argument("files", nargs="*", type=Path, help="by default all of this folder")
    options = parser.parse_args()
    files = options.files or sorted(Path(__file__).parent.glob("test_*.py"))
    pytest_options = ["-m", options.marks, "-p", "no:cacheprovider"]
    logs = Path("build/test-gpu")
    deadline = time.monotonic() + TOTAL_SECONDS
    label = ""
    if options.simulated:
        pytest_options += ["-p", "simulated_gpu.plugin"]
        logs = Path("build/test-gpu-simulated")
        deadline = None
        label = "simulated: "
    logs.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(min(MAX_PROCESSES, len(os.sched_getaffinity(0)))) as pool:
        runs = [pool.submit(run_file, f, pytest_options, logs, deadline, label) for f in files]
    failed = [file.name for file, run in zip(files, runs, strict=True) if not run.result()]
    print(f"{label}{len(files) - len(failed)} of {len(files)} files passed. Logs are in {logs}.")
    if failed:
        sys.exit(f"error: these files failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
