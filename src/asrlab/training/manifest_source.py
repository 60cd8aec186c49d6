"""The source of clips for a manifest that is held in memory."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json, write_json
from asrlab.core.progress import progress
from asrlab.core.seeds import derive_seed
from asrlab.data.batching import plan_epoch
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example, TrainingItem
from asrlab.data.mixing import copies_in_epoch
from asrlab.data.source import PlannedStep, SourcePosition, split_batch
from asrlab.data.splicing import Splicer
from asrlab.models.preparation import BatchPreparer
from asrlab.training.distributed import DistributedContext
from asrlab.training.planning import BatchSizes, ItemDrawer
from asrlab.training.settings import TrainingSettings

_OUTLINE_FILE = "outline.json"
_QUICKLY_PLANNED = 500_000  # clips times epochs; the outline of a larger run is kept on disk


class _EpochOutline(NamedTuple):
    """What must be known of an epoch before training starts."""

    steps: int
    padded_seconds: float  # of its largest batch by that measure
    lattice_size: float  # likewise


class ManifestSource:
    """A `ClipSource` that gives every clip in each epoch: once, unless `mix` weights it.

    An epoch's batches follow from the seed and the epoch's number. So all ranks plan the same
    global batches, and resuming needs no cursor.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        reader: AudioReader,
        preparer: BatchPreparer,
        settings: TrainingSettings,
        distributed: DistributedContext,
        splicer: Splicer | None = None,
        checkpoint_dir: Path | None = None,
    ) -> None:
        """All ranks must construct it together, since they share the work of counting steps."""
        self.examples = examples
        self.reader = reader
        self._preparer = preparer
        self._settings = settings
        self._distributed = distributed
        self._drawer = ItemDrawer(examples, preparer, settings, splicer)
        self._sizes = BatchSizes(reader.rate, distributed.device.type)
        if checkpoint_dir and settings.epochs * len(examples) > _QUICKLY_PLANNED:
            self._outlines = self._stored_outlines(checkpoint_dir / _OUTLINE_FILE)
        else:
            self._outlines = self._outline_epochs()

    def steps_in_epoch(self, epoch: int) -> int:
        """Return the number of global batches in an epoch, counted from 0."""
        return self._outlines[epoch].steps

    def steps(self, position: SourcePosition) -> Iterator[PlannedStep]:
        """Give this rank's share of each batch from `position` to the end of its epoch."""
        return map(self._split, self.plan(position.epoch)[position.batch :])

    def largest_steps(self) -> list[PlannedStep]:
        """Return this rank's share of the batches that need the most memory."""
        return [self._split(batch) for batch in self._largest_batches]

    def plan(self, epoch: int) -> list[list[TrainingItem]]:
        """Return the global batches of an epoch, counted from 0."""
        settings = self._settings
        with progress(f"planning epoch {epoch + 1}", None):
            items = [item for example in self.examples for item in self._draw_items(example, epoch)]
            if not items:
                raise AsrlabError(f"mix: the weights are so low that epoch {epoch + 1} has no clip")
            items = self._preparer.pack(items, derive_seed(settings.seed, "pack", epoch))
            durations = [item.seconds for item in items]
            batches = plan_epoch(durations, settings.batching, settings.seed, epoch)
            return [[items[index] for index in batch] for batch in batches]

    def _split(self, batch: Sequence[TrainingItem]) -> PlannedStep:
        return split_batch(batch, self._distributed.rank, self._distributed.size)

    def _draw_items(self, example: Example, epoch: int) -> list[TrainingItem]:
        """Return the items of a clip in an epoch, which has it as often as its corpus's weight."""
        settings = self._settings
        copies = copies_in_epoch(example.utterance, settings.corpus_weights, settings.seed, epoch)
        seed = self._drawer.seed(example, epoch)
        items = []
        for copy in range(copies):
            items += self._drawer.draw(example, derive_seed(seed, "copy", copy) if copy else seed)
        return items

    def _outline_epochs(self) -> list[_EpochOutline]:
        """Plan every epoch once and keep its outline. Each rank plans some of the epochs."""
        epochs = self._distributed.share(range(self._settings.epochs))
        outlines = []
        with progress("counting the steps of each epoch", len(epochs)) as report:
            for epoch in epochs:
                batches = self.plan(epoch)
                most_seconds = max(map(self._sizes.padded_seconds, batches))
                largest_lattice = max(map(self._sizes.lattice_size, batches))
                outlines.append(_EpochOutline(len(batches), most_seconds, largest_lattice))
                report(len(outlines))
        return self._distributed.collect(outlines)

    def _stored_outlines(self, path: Path) -> list[_EpochOutline]:
        """Return the outlines in `path`, writing them first if a rank finds no such file."""
        (is_missing,) = self._distributed.all_reduce_max(not path.is_file())
        if not is_missing:
            return [_EpochOutline(*outline) for outline in read_json(path)["epochs"]]
        outlines = self._outline_epochs()
        if self._distributed.is_rank_zero:
            write_json(path, {"epochs": outlines})
        return outlines

    @cached_property
    def _largest_batches(self) -> list[list[TrainingItem]]:
        """The run's batch with the most padded audio and, if it is another, its largest lattice."""
        if not self._outlines:
            return []
        seconds = [outline.padded_seconds for outline in self._outlines]
        lattices = [outline.lattice_size for outline in self._outlines]
        for_audio = self.plan(seconds.index(max(seconds)))
        for_lattice = self.plan(lattices.index(max(lattices)))
        return self._sizes.largest(for_audio, for_lattice)
