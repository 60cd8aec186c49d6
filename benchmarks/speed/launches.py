"""Operations and waits on the simulated GPU. These are counts, and say nothing about speed."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from speed.timing import Row

_TESTS = Path(__file__).resolve().parents[2] / "tests"
_DEVICE = "simulated GPU"
# Operations for each second of clip. The cells that cuDNN lacks take 4 and 12 a frame in each of
# the three layers, at 33 frames a second.
_CELL_LIMITS = {"lstm": 1, "standard_gru": 1, "rnn": 410, "gru": 1210}


def launch_rows() -> Iterator[Row]:
    """Report the step of each form, the optimisers at published sizes, and DeepSpeech2's cells."""
    counts = _count()
    for form, found in counts["forms"].items():
        waits = found.pop("waits")
        limit = found.pop("allowed_waits") + 1
        yield Row(f"Waits, {form}", _DEVICE, waits, limit, at_most=True, details=found)
    for name, found in counts["optimizers"].items():
        ratio = found["operations"] / found["tensors"]
        work = f"Ops/tensor, {name}"
        yield Row(work, _DEVICE, ratio, 1, at_most=True, details=found, sound=not found["waits"])
    for cell, found in counts["cells"].items():
        rate = found.pop("operations_per_second")
        work = f"Ops/second of clip, {cell}"
        limit = _CELL_LIMITS[cell]
        yield Row(work, _DEVICE, rate, limit, at_most=True, details=found, sound=not found["waits"])


def _count() -> Any:
    """Count in a process of its own, since the simulated GPU changes torch for good."""
    search_path = os.pathsep.join([str(_TESTS), *sys.path])
    finished = subprocess.run(
        [sys.executable, _TESTS / "launches" / "report.py"],
        env=os.environ | {"PYTHONPATH": search_path},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(finished.stdout)
