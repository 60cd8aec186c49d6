"""The index of a training manifest, by which its clips are read in the order of their shards.

A manifest is sorted by id. Its index, `NAME.index`, has a record of `_RECORD` for each clip, sorted
by corpus, shard and place in the shard. A clip's *number* is its place in that order. Clips that
are files of their own stand in a fixed random order, and every `_FILES_PER_SHARD` count as a shard.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.shards import locate
from asrlab.core.errors import AsrlabError
from asrlab.core.files import atomic, parse_json_object
from asrlab.core.on_disk import SortedOnDisk
from asrlab.core.seeds import derive_seed
from asrlab.data.manifest import Utterance, parse_utterance

# The byte at which the clip's line starts, its duration, and the numbers of its corpus and shard.
_RECORD = np.dtype([("line", "<u8"), ("seconds", "<f4"), ("corpus", "<u4"), ("shard", "<u4")])
_FILES_PER_SHARD = 1000
_BLOCK_RECORDS = 1 << 16  # that are in memory at a time


def _index_file(manifest: Path) -> Path:
    return manifest.with_suffix(".index")


def _size_bytes(manifest: Path) -> bytes:
    """Return what an index ends with, by which it is known to fit its manifest."""
    return manifest.stat().st_size.to_bytes(8, "little")


def write_index(manifest: Path) -> None:
    """Write the index of a manifest beside it."""
    rows = SortedOnDisk(lambda *values: values)
    line_start = 0
    with manifest.open("rb") as lines:
        for line in lines:
            record = json.loads(line)
            corpus = record.get("corpus", "")
            location = locate(record["audio_filepath"])
            shard = location.shard if location else ""
            place = location.position if location else derive_seed("index", record["id"])
            rows.add(
                f"{corpus}\0{shard}\0{place:020}", (line_start, record["duration"], corpus, shard)
            )
            line_start += len(line)
    records = _numbered(rows)
    with atomic(_index_file(manifest)) as partial, partial.open("wb") as file:
        while block := list(islice(records, _BLOCK_RECORDS)):
            file.write(np.array(block, _RECORD).tobytes())
        file.write(_size_bytes(manifest))


def _numbered(rows: Iterable[tuple[Any, ...]]) -> Iterator[tuple[int, float, int, int]]:
    """Replace the names of the corpus and the shard in each of the sorted `rows` by numbers."""
    corpus_numbers: dict[str, int] = {}
    shard_number = -1
    latest = None
    for number, (line_start, seconds, corpus, shard) in enumerate(rows):
        current = (corpus, shard or number // _FILES_PER_SHARD)
        if current != latest:
            shard_number += 1
            latest = current
        yield (
            line_start,
            seconds,
            corpus_numbers.setdefault(corpus, len(corpus_numbers)),
            shard_number,
        )


class IndexedCorpus(NamedTuple):
    """The clips of one corpus in an index."""

    name: str | None  # as `Utterance.corpus` has it
    shards: list[range]  # the numbers of each shard's clips
    seconds: float

    @property
    def numbers(self) -> range:
        return range(self.shards[0].start, self.shards[-1].stop)


class ManifestIndex:
    """Reads a manifest's clips by their numbers. It keeps only a list of shards in memory."""

    def __init__(self, manifest: Path) -> None:
        self._manifest = manifest
        self._file = _index_file(manifest)
        if not self._file.is_file():
            raise AsrlabError(f"there is no {self._file}; run the manifests stage again")
        self._count = self._file.stat().st_size // _RECORD.itemsize
        with self._file.open("rb") as file:
            file.seek(self._count * _RECORD.itemsize)
            if file.read() != _size_bytes(manifest):
                raise AsrlabError(
                    f"{manifest} has been edited, so {self._file} no longer fits it. Run the "
                    "manifests stage again, or set batching.stream to false."
                )
        self.corpora = self._find_corpora()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Utterance]:
        """Yield every clip, in the order of the shards."""
        for _, records in self._blocks():
            yield from self._parse(records)

    def read(self, runs: Iterable[range]) -> list[Utterance]:
        """Return the clips with the numbers in `runs`, each of which has a step of 1."""
        return [clip for run in runs for clip in self._parse(self._records(run))]

    def longest(self, count: int, max_seconds: float | None) -> list[Utterance]:
        """Return the `count` longest clips of those that last at most `max_seconds`."""
        longest = np.empty(0, _RECORD)
        for _, records in self._blocks():
            if max_seconds:
                records = records[records["seconds"] <= max_seconds]
            if len(longest) == count:
                records = records[records["seconds"] > longest["seconds"][-1]]
            longest = np.concatenate([longest, records])
            longest = longest[np.argsort(-longest["seconds"], kind="stable")[:count]]
        return list(self._parse(longest))

    def _records(self, numbers: range) -> NDArray[np.void]:
        offset = numbers.start * _RECORD.itemsize
        return np.fromfile(self._file, _RECORD, len(numbers), offset=offset)

    def _blocks(self) -> Iterator[tuple[int, NDArray[np.void]]]:
        """Yield all records in blocks, each with the number of its first."""
        for first in range(0, self._count, _BLOCK_RECORDS):
            yield first, self._records(range(first, min(first + _BLOCK_RECORDS, self._count)))

    def _parse(self, records: NDArray[np.void]) -> Iterator[Utterance]:
        where = f"{self._manifest}, read by its index"
        with self._manifest.open("rb") as file:
            for line_start in records["line"].tolist():
                file.seek(line_start)
                line = file.readline().decode(errors="replace")
                yield parse_utterance(parse_json_object(line, where), where)

    def _find_corpora(self) -> list[IndexedCorpus]:
        """Go through the records once, for the bounds of each corpus's shards and its duration."""
        shard_starts: dict[int, list[int]] = {}  # by corpus
        seconds: dict[int, float] = {}
        previous_shard = -1
        for first, records in self._blocks():
            shards = records["shard"].astype(np.int64)
            for place in np.flatnonzero(np.diff(shards, prepend=previous_shard)).tolist():
                shard_starts.setdefault(int(records["corpus"][place]), []).append(first + place)
            previous_shard = shards[-1]
            for corpus, total in enumerate(np.bincount(records["corpus"], records["seconds"])):
                seconds[corpus] = seconds.get(corpus, 0) + float(total)

        corpora = []
        for corpus, starts in shard_starts.items():
            end = shard_starts.get(corpus + 1, [self._count])[0]
            bounds = list(map(range, starts, [*starts[1:], end]))
            (first_clip,) = self.read([bounds[0][:1]])
            corpora.append(IndexedCorpus(first_clip.corpus, bounds, seconds[corpus]))
        return corpora


def has_shards(manifest: Path) -> bool:
    """Tell whether any clip of a manifest is in a shard."""
    with manifest.open("rb") as lines:
        candidates = (line for line in lines if b"/@" in line)  # which spares parsing the others
        return any(locate(json.loads(line)["audio_filepath"]) for line in candidates)
