"""Timing asrlab and a peer toolkit in turns, and the result that the benchmark table shows."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Workload = Callable[[], object]
MicroBatches = Workload

_RESET_PEAK_MEMORY = "5"  # the command for /proc/self/clear_refs


@dataclass
class Row:
    """One measured ratio and its target. The field names are the keys of `build/bench.json`."""

    work: str  # what was measured
    peer: str  # what it is divided by, or compared with
    ratio: float
    target: float
    at_most: bool = False  # the target is a limit to stay under, not a speed-up to reach
    spread: tuple[float, float] | None = None  # the lowest and highest ratio of a round
    details: dict[str, Any] = field(default_factory=dict)
    sound: bool = True  # false if another condition of the target failed, such as no worse a WER

    @property
    def met(self) -> bool:
        """Whether the target is met."""
        if not self.sound:
            return False
        if self.at_most:
            return self.ratio < self.target
        return self.ratio >= self.target


def seconds(work: Workload) -> float:
    """Return the wall-clock time of one call, which starts with no garbage to collect."""
    gc.collect()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(workloads: Sequence[Workload], rounds: int) -> list[list[float]]:
    """Return the seconds of each workload in each round, as (workloads, rounds).

    A warm-up round comes first. The order is reversed at each round, so that a drift in the
    machine's speed favours no workload.
    """
    times: list[list[float]] = [[] for _ in workloads]
    order = list(range(len(workloads)))
    for _ in range(rounds + 1):
        order.reverse()
        for index in order:
            times[index].append(seconds(workloads[index]))
    return [with_warm_up[1:] for with_warm_up in times]


def compare(
    work: str, peer: str, target: float, ours: Workload, theirs: Workload, rounds: int
) -> Row:
    """Measure how many times as fast `ours` is as `theirs`: the median over the rounds."""
    our_times, peer_times = in_turns([ours, theirs], rounds)
    by_round = zip(our_times, peer_times, strict=True)
    ratios = [peer_time / our_time for our_time, peer_time in by_round]
    details = {
        "seconds": statistics.median(our_times),
        "peer_seconds": statistics.median(peer_times),
    }
    spread = min(ratios), max(ratios)
    return Row(work, peer, statistics.median(ratios), target, spread=spread, details=details)


def require(same: bool, what: str) -> None:
    """Stop the benchmark unless asrlab and its peer gave the same `what`."""
    if not same:
        raise SystemExit(f"the two sides do not compute the same thing: {what}")


def peak_megabytes(work: Workload) -> float:
    """Return how far this process's resident memory rises during `work`. Needs Linux and glibc."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # give freed memory back, or `work` would reuse it unseen
    Path("/proc/self/clear_refs").write_text(_RESET_PEAK_MEMORY)
    before = _status_bytes("VmRSS")
    work()
    return (_status_bytes("VmHWM") - before) / 1e6


def _status_bytes(name: str) -> int:
    """Read a memory figure of this process: `VmRSS` is the resident size, and `VmHWM` its peak."""
    status = Path("/proc/self/status").read_text()
    kibibytes = re.findall(rf"{name}:\s*(\d+)", status)[0]
    return int(kibibytes) * 1024
