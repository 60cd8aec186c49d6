"""A fixed sample of a manifest's clips, for what needs only their statistics."""

from collections.abc import Iterator
from pathlib import Path

from asrlab.core.files import parse_json_object
from asrlab.core.seeds import derive_seed
from asrlab.data.manifest import Utterance, iter_manifest, parse_utterance

_BLOCK_BYTES = 1 << 20


def count_clips(manifest: Path) -> int:
    """Count the lines of a manifest without parsing them."""
    with manifest.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(_BLOCK_BYTES), b""))


def sample_manifest(manifest: Path, size: int, run_length: int = 1) -> Iterator[Utterance]:
    """Yield `size` clips of a manifest in its order, or all if it has no more. No seed counts.

    The manifest is cut into equal stretches, and each gives `run_length` consecutive clips from a
    random place. Runs are cheaper to read from shards than single clips.
    """
    total = count_clips(manifest)
    if total <= size:
        yield from iter_manifest(manifest)
        return
    wanted = _sampled_lines(total, size, run_length)
    next_wanted = next(wanted, None)
    with manifest.open("rb") as lines:
        for number, line in enumerate(lines):
            if number == next_wanted:
                where = f"{manifest}, line {number + 1}"
                yield parse_utterance(parse_json_object(line.decode(), where), where)
                next_wanted = next(wanted, None)


def _sampled_lines(total: int, size: int, run_length: int) -> Iterator[int]:
    """Yield `size` rising numbers below `total`."""
    for taken in range(0, size, run_length):
        length = min(run_length, size - taken)
        start = taken * total // size
        stop = (taken + length) * total // size
        start += derive_seed("sample", taken) % (stop - start - length + 1)
        yield from range(start, start + length)
