"""Forced alignments of the training clips, and the JSON-lines file that `align` stores them in."""

import json
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.errors import check_version
from asrlab.core.files import read_jsonl, write_jsonl
from asrlab.core.on_disk import DiskDict

FORMAT_VERSION = 1

_NO_STATE = -1  # differs from every HMM state


class Alignment(NamedTuple):
    """The forced alignment of one clip, by word and by 10 ms frame."""

    words: list[tuple[float, float]]  # each word's start and end, in seconds into the clip
    states: NDArray[np.int16]  # (frames,) HMM states: 0 is silence, and each phone has three
    # Each word's phones with spaces between, if the aligner picked among variants. They have no
    # position marks, and are "" for a word without a pronunciation.
    pronunciations: tuple[str, ...] = ()


def write_alignments(path: Path, clips: Iterable[tuple[str, Alignment]]) -> None:
    """Write one JSON line per (utterance id, alignment), with the states run-length encoded."""
    records = (_to_record(utterance_id, alignment) for utterance_id, alignment in clips)
    write_jsonl(path, records)


def read_alignments(path: Path) -> dict[str, Alignment]:
    """Read the alignments that `write_alignments` stored, by utterance id."""
    return {
        record["id"]: _from_record(record, f"{path}, line {line_number}")
        for line_number, record in read_jsonl(path)
    }


class StoredAlignments(Mapping[str, Alignment]):
    """What `read_alignments` returns, but left in its file. Opening it reads the file once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._line_starts = DiskDict()  # by utterance id
        self._lock = threading.Lock()  # the loader's thread and the loop's both look clips up
        self._count = 0
        for line_start, utterance_id in self._ids():
            self._line_starts[utterance_id] = line_start
            self._count += 1

    def _ids(self) -> Iterator[tuple[int, str]]:
        """Yield the byte at which each line starts, and its utterance id."""
        line_start = 0
        with self._path.open("rb") as lines:
            for line in lines:
                yield line_start, json.loads(line)["id"]
                line_start += len(line)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return (utterance_id for _, utterance_id in self._ids())

    def __getitem__(self, utterance_id: str) -> Alignment:
        with self._lock:
            line_start = self._line_starts.get(utterance_id)
        if line_start is None:
            raise KeyError(utterance_id)
        with self._path.open("rb") as file:
            file.seek(line_start)
            return _from_record(json.loads(file.readline()), str(self._path))


def _from_record(record: Mapping[str, Any], where: str) -> Alignment:
    check_version(record["format_version"], FORMAT_VERSION, where)
    run_states, run_lengths = np.array(record["states"]).T
    states = run_states.astype(np.int16).repeat(run_lengths)
    words = [(start, end) for start, end in record["words"]]
    return Alignment(words, states, tuple(record.get("pronunciations", ())))


def _to_record(utterance_id: str, alignment: Alignment) -> dict[str, Any]:
    record = {
        "id": utterance_id,
        "words": alignment.words,
        "states": _run_length_encode(alignment.states),
        "format_version": FORMAT_VERSION,
    }
    if alignment.pronunciations:
        record["pronunciations"] = alignment.pronunciations
    return record


def _run_length_encode(states: NDArray[np.int16]) -> list[list[int]]:
    """Turn a state per frame, shape (frames,), into [state, number of frames] pairs."""
    run_starts = np.flatnonzero(np.diff(states, prepend=_NO_STATE))
    run_lengths = np.diff(run_starts, append=len(states))
    runs = np.stack([states[run_starts], run_lengths], axis=1)
    return list(runs.tolist())
