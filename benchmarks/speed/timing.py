"""Timing two sides in turns, and the row that the table gets."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MicroBatches = Callable[[], object]


@dataclass
class Row:
    work: str
    peer: str
    ratio: float
    target: float
    at_most: bool = False  # a share to stay under, not a speed-up to reach
    spread: tuple[float, float] | None = None  # the lowest and highest ratio of a round
    details: dict[str, Any] = field(default_factory=dict)
    sound: bool = True  # any further condition of the target

    @property
    def met(self) -> bool:
        return self.sound and (
            self.ratio < self.target if self.at_most else self.ratio >= self.target
        )


def seconds(work: MicroBatches) -> float:
    gc.collect()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(sides: Sequence[MicroBatches], rounds: int) -> list[list[float]]:
    """Each side's times. One untimed round comes first, and the order alternates."""
    times: list[list[float]] = [[] for _ in sides]
    for number in range(rounds + 1):
        for index in range(len(sides))[:: 1 if number % 2 else -1]:
            times[index].append(seconds(sides[index]))
    return [own[1:] for own in times]


def compare(
    work: str, peer: str, target: float, ours: MicroBatches, theirs: MicroBatches, rounds: int
) -> Row:
    own, other = in_turns([ours, theirs], rounds)
    ratios = [b / a for a, b in zip(own, other, strict=True)]
    details = {"seconds": statistics.median(own), "peer_seconds": statistics.median(other)}
    spread = min(ratios), max(ratios)
    return Row(work, peer, statistics.median(ratios), target, spread=spread, details=details)


def require(same: bool, what: str) -> None:
    if not same:
        raise SystemExit(f"the two sides do not compute the same thing: {what}")


def peak_megabytes(work: MicroBatches) -> float:
    """How far the process's resident memory rises during `work`. Needs Linux and glibc."""

    def read(name: str) -> int:
        return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = read("VmRSS")
    work()
    return (read("VmHWM") - before) * 1024 / 1e6
