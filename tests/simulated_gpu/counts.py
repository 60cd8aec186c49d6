"""What work costs on the simulated GPU: launched operations, waits for the device, and memory."""

import traceback
import weakref
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch


@dataclass(eq=False)
class Counts:
    operations: Counter = field(default_factory=Counter)  # by the operator's name
    waits: Counter = field(default_factory=Counter)  # by source line and cause
    attention: Counter = field(default_factory=Counter)  # calls, by the kernel that sm_90 picks
    plans: set = field(default_factory=set)  # the shapes that cuDNN and cuFFT would plan for
    peak_bytes: int = 0  # above what was allocated when the counting began
    bytes_before: int = 0


_open_counts = []
_storage_sizes = {}  # of the live storages, by address
_allocated_bytes = 0
_peak_allocated_bytes = 0
_limit_bytes = float("inf")


@contextmanager
def counting():
    """Yield the `Counts` of the work that the block does."""
    counts = Counts(bytes_before=_allocated_bytes)
    _open_counts.append(counts)
    try:
        yield counts
    finally:
        _open_counts.remove(counts)


def source_line():
    """Return the innermost line of asrlab that is running, such as "nn/masks.py:12"."""
    for frame, line_number in traceback.walk_stack(None):
        _, found, path = frame.f_code.co_filename.rpartition("/asrlab/")
        if found and not path.startswith((".venv/", "tests/", "benchmarks/")):
            return f"{path}:{line_number}"
    return "outside asrlab"


@contextmanager
def limited_memory(free_bytes):
    """Within the block, the device runs out of memory at `free_bytes` above what it holds now."""
    global _limit_bytes
    _limit_bytes = _allocated_bytes + free_bytes
    try:
        yield
    finally:
        _limit_bytes = float("inf")


def count_operation(name):
    for counts in _open_counts:
        counts.operations[name] += 1


def count_wait(cause):
    for counts in _open_counts:
        counts.waits[f"{source_line()}: {cause}"] += 1


def count_attention(kernel):
    for counts in _open_counts:
        counts.attention[kernel] += 1


def count_plan(name, shapes):
    for counts in _open_counts:
        counts.plans.add((name, *shapes))


def count_storage(storage):
    """Count a storage as allocated until it is freed. Views of it add nothing."""
    global _allocated_bytes, _peak_allocated_bytes
    address = storage._cdata
    if address in _storage_sizes:
        return
    if _allocated_bytes + storage.nbytes() > _limit_bytes:
        raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {storage.nbytes()} B")
    _storage_sizes[address] = storage.nbytes()
    _allocated_bytes += storage.nbytes()
    _peak_allocated_bytes = max(_peak_allocated_bytes, _allocated_bytes)
    weakref.finalize(storage, _free, address)
    for counts in _open_counts:
        counts.peak_bytes = max(counts.peak_bytes, _allocated_bytes - counts.bytes_before)


def _free(address):
    global _allocated_bytes
    _allocated_bytes -= _storage_sizes.pop(address)


def allocated_bytes():
    return _allocated_bytes


def peak_allocated_bytes():
    """Return the most that has been allocated at once since `reset_peak`."""
    return _peak_allocated_bytes


def reset_peak():
    global _peak_allocated_bytes
    _peak_allocated_bytes = _allocated_bytes
