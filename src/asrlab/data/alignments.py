"""What the `align` stage finds in a training clip, and its JSON-lines file."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.errors import check_version
from asrlab.core.files import read_jsonl, write_jsonl

FORMAT_VERSION = 1


class Alignment(NamedTuple):
    words: list[tuple[float, float]]  # each one's start and end, in seconds from the clip's start
    states: NDArray[np.int16]  # of each frame: 0 for silence, else a third of a phone


def write_alignments(path: Path, clips: Iterable[tuple[str, Alignment]]) -> None:
    version = {"format_version": FORMAT_VERSION}
    rows = ({"id": key, "words": a.words, "states": _runs(a.states)} | version for key, a in clips)
    write_jsonl(path, rows)


def read_alignments(path: Path) -> dict[str, Alignment]:
    clips = {}
    for number, row in read_jsonl(path):
        check_version(row["format_version"], FORMAT_VERSION, f"{path}, line {number}")
        states, counts = np.array(row["states"]).T
        words = [(start, end) for start, end in row["words"]]
        clips[row["id"]] = Alignment(words, states.astype(np.int16).repeat(counts))
    return clips


def _runs(states: NDArray[np.int16]) -> list[list[int]]:
    """Each state with the number of frames that it lasts."""
    starts = np.flatnonzero(np.diff(states, prepend=-1))
    return [*np.stack([states[starts], np.diff(starts, append=len(states))], axis=1).tolist()]
