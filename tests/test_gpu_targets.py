"""The runners behind `make test-gpu` and `make bench-gpu`. This file also holds their toy parts."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]


def nothing():
    pass


def good_part():
    from gpu.runner import Figure

    yield Figure("speed", 2.0, "times", h100_target=1.5)


def raising_part():
    yield from good_part()
    raise RuntimeError("CUDA error: an illegal memory access")


def dying_part():
    os._exit(1)


def hanging_part():
    threading.Event().wait()


def test_a_part_that_fails_dies_or_hangs_loses_no_other_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    from gpu.__main__ import run_parts
    from gpu.runner import Part, Worker

    parts = {name: Part(f"{__name__}:{name}_part") for name in ("raising", "dying")}
    parts["hanging"] = Part(f"{__name__}:hanging_part", seconds=0.1)
    parts["good"] = Part(f"{__name__}:good_part")
    worker = Worker(f"{__name__}:nothing")
    try:
        failed = run_parts(parts, worker, False, tmp_path / "figures.json")
    finally:
        worker.stop()
    records = json.loads((tmp_path / "figures.json").read_text())["parts"]
    assert failed == ["raising", "dying", "hanging"]
    assert [len(record["figures"]) for record in records.values()] == [1, 0, 0, 1]
    assert "illegal memory access" in records["raising"]["error"]
    assert "died" in records["dying"]["error"]
    assert "did not end" in records["hanging"]["error"]
    assert "H100 target 1.5: reached" in capsys.readouterr().out


def test_a_file_of_tests_that_crashes_loses_no_other(tmp_path):
    (tmp_path / "test_crash.py").write_text("import os\ndef test_it(): os.kill(os.getpid(), 9)")
    (tmp_path / "test_good.py").write_text("def test_it(): pass")
    command = [sys.executable, REPOSITORY / "tests/gpu/run.py", "test_crash.py", "test_good.py"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "error: these files failed: test_crash.py\n")
    assert "1 passed" in (tmp_path / "build/test-gpu/test_good.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("target", ["test-gpu", "bench-gpu"])
def test_without_a_gpu_the_target_fails_and_says_why(target):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = ["make", target, f"PYTHON={sys.executable}", "SIMULATED="]
    done = subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True)
    assert done.returncode
    assert "this target needs a GPU" in done.stderr
