"""Decoding a corpus's clips in tasks, whose results outlive a killed job and can come from many."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from asrlab.audio.files import Flaw
from asrlab.core import registry
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import digest_value, write_jsonl
from asrlab.core.parts import WHOLE, Part
from asrlab.core.progress import progress
from asrlab.data.assembly import Entry, measure_items
from asrlab.data.clip_checks import MeasuredClip
from asrlab.data.manifest import Rejected, Utterance, corpus_root, rejected_values, utterance_values
from asrlab.data.splits import SetsConfig, require_subsets

FILES_PER_TASK = 5000  # of a corpus that is not in shards

Items = Iterable[Utterance | Rejected]


class _Task(NamedTuple):
    """A shard, or a run of a corpus's listed clips."""

    key: str  # the name of its file of results
    read_items: Callable[[], Items]


class CorpusCheck:
    """The check of one corpus. After `run`, iterating gives an entry for each item, from disk."""

    def __init__(
        self,
        name: str,
        path: Path,
        settings: Any,
        list_items: Callable[[], Items],
        folder: Path,
        threads: int,
        sets: SetsConfig | None = None,
    ) -> None:
        """Describe the check. Nothing is read yet.

        Args:
            name: The corpus's importer.
            path: The corpus's folder or list.
            settings: The importer's `Config`.
            list_items: Lists the whole corpus, for one that cannot be read shard by shard.
            folder: Where results are kept. It must be another if the corpus or the code changes.
            threads: How many threads decode audio.
            sets: Which subsets to decode. None: all.
        """
        self._importer = registry.load("corpora", name)
        self._path = path
        self._settings = settings
        self._list_items = list_items
        self._folder = folder
        self._threads = threads
        self._sets = sets
        self._results: list[Path] = []  # of all tasks, in the corpus's order

    @cached_property
    def _shards(self) -> Sequence[Any]:
        """The corpus's shards, unless it has none, or an aligner cuts its recordings."""
        aligner = getattr(self._settings, "aligner", None)
        if not hasattr(self._importer, "list_shards") or (aligner and aligner.model_from):
            return []
        shards: Sequence[Any] = self._importer.list_shards(self._path, self._settings)
        return shards

    def _plan_tasks(self) -> list[_Task]:
        if self._shards:
            self._require_subsets_in_shards()
            return [
                _Task(digest_value(shard), partial(self._read_shard, shard))
                for shard in self._shards
            ]
        items = list(self._list_items())
        self._require_subsets(item.split for item in items)
        runs = [items[at : at + FILES_PER_TASK] for at in range(0, len(items), FILES_PER_TASK)]
        return [_Task(digest_value(list(map(_to_values, run))), run.copy) for run in runs]

    def _require_subsets(self, subsets: Iterable[str | None]) -> None:
        """Refuse a misspelt subset in the params before any audio is decoded."""
        if self._sets:
            require_subsets({subset for subset in subsets if subset}, self._sets)

    def _require_subsets_in_shards(self) -> None:
        """Do `_require_subsets` if the shards' names tell their subsets. Else it has to wait."""
        if not all(shard.subset for shard in self._shards):
            return
        try:
            self._require_subsets(shard.subset for shard in self._shards)
        except AsrlabError:  # but a clip may state another subset than its shard's name does
            self._require_subsets(item.split for item in self._list_items())

    def _read_shard(self, shard: Any) -> Items:
        items = self._importer.read_shard(self._path, shard, self._settings)
        return _warning_of_damage(shard.name, items)

    def run(self, part: Part = WHOLE) -> None:
        """Do those tasks of `part` whose results are not there yet."""
        tasks = self._plan_tasks()
        self._results = [self._result(task) for task in tasks]
        own = part.share(tasks)
        left = [task for task in own if not self._result(task).exists()]
        if len(left) < len(own):
            log.info(
                "%d of %d pieces of the corpus are checked already", len(own) - len(left), len(own)
            )
        root = corpus_root(self._path)
        with progress("checking the corpus, pieces", len(left)) as report:
            for number, task in enumerate(left, 1):
                label = "checking audio"
                if len(left) > 1:
                    label += f", piece {number} of {len(left)}"
                items = list(task.read_items())
                entries = measure_items(root, items, self._sets, self._threads, label)
                write_jsonl(self._result(task), map(_to_record, entries))
                report(number)

    def _result(self, task: _Task) -> Path:
        return self._folder / f"{task.key}.jsonl"

    def __iter__(self) -> Iterator[Entry]:
        entries = map(_from_record, self._records())
        if not self._shards:
            return entries
        return map(partial(_with_merged_speaker, self._importer.speaker_merger()), entries)

    def _records(self) -> Iterator[dict[str, Any]]:
        for file in self._results:
            with file.open("rb") as lines:  # not `read_jsonl`, which would clean up the texts
                yield from map(json.loads, lines)


def _warning_of_damage(shard_name: str, items: Items) -> Iterator[Utterance | Rejected]:
    """Yield a shard's items. One that rejects the shard itself is also logged."""
    for item in items:
        if isinstance(item, Rejected) and item.id == shard_name:
            log.warning("%s: %s", shard_name, item.reason)
        yield item


def _with_merged_speaker(merge: Callable[[Utterance], Utterance], entry: Entry) -> Entry:
    """Spell a speaker as the earlier shards do, which a task on its own could not."""
    if isinstance(entry, Rejected):
        return entry
    clip = merge(entry.clip)
    return entry if clip is entry.clip else entry._replace(clip=clip)


def _to_values(item: Utterance | Rejected) -> tuple[Any, ...]:
    return rejected_values(item) if isinstance(item, Rejected) else utterance_values(item)


def _to_record(entry: Entry) -> dict[str, Any]:
    if isinstance(entry, Rejected):
        return {"rejected": rejected_values(entry)}
    clip, *findings = entry
    return {"clip": utterance_values(clip), "findings": findings}


def _from_record(record: dict[str, Any]) -> Entry:
    if "rejected" in record:
        return Rejected(*record["rejected"])
    fault, rate, is_silent, flaws = record["findings"]
    clip = Utterance(*record["clip"])
    return MeasuredClip(clip, fault, rate, is_silent, tuple(Flaw(*flaw) for flaw in flaws))
