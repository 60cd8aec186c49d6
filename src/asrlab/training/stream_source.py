"""The source of clips for a training set of any size, which is read through a shuffle buffer.

The corpora are read endlessly, in their `ReadingOrder`, and cut into *windows* of one buffer's
clips. A window is shuffled and batched as a small corpus would be. While its steps are taken, the
audio of the next window is fetched in stored order, so the buffer empties and fills at one pace.

A window follows from the seed and its number alone. So all ranks plan the same global batches,
and a cursor is two numbers: a window, and how many of its batches are done.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from asrlab.audio.shards import Member, fetch_member, locate
from asrlab.core.seeds import derive_seed
from asrlab.data.batching import plan_epoch
from asrlab.data.clips import stored_order
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example
from asrlab.data.manifest import Utterance
from asrlab.data.manifest_index import IndexedCorpus, ManifestIndex
from asrlab.data.reading_order import ReadingOrder
from asrlab.data.source import PlannedStep, SourcePosition, split_batch
from asrlab.data.splicing import Splicer
from asrlab.models.preparation import BatchPreparer
from asrlab.training.distributed import DistributedContext
from asrlab.training.planning import BatchSizes, GlobalBatch, ItemDrawer
from asrlab.training.settings import TrainingSettings

_MIN_BUFFER_BATCHES = 50  # with fewer, a batch would span many buckets, and be mostly padding


@dataclass(frozen=True)
class StreamedClips:
    """A training manifest on disk, and how a run makes examples of its clips."""

    index: ManifestIndex
    # Labels clips, and returns those that the run trains on. It may be called in any thread.
    select: Callable[[Sequence[Utterance]], list[Example]]
    max_seconds: float | None = None  # `select` keeps no longer clip
    make_splicer: Callable[[Sequence[Example]], Splicer] | None = None  # from a window's words


class StreamSource:
    """A `ClipSource` whose memory and time to start do not depend on the number of clips.

    An epoch has as many steps as one pass is estimated to take. The stream goes on from one epoch
    into the next, so an error in that estimate skips and repeats no clip.
    """

    def __init__(
        self,
        clips: StreamedClips,
        reader: AudioReader,
        preparer: BatchPreparer,
        settings: TrainingSettings,
        distributed: DistributedContext,
    ) -> None:
        self.reader = reader
        self._clips = clips
        self._preparer = preparer
        self._settings = settings
        self._distributed = distributed
        self._corpora = clips.index.corpora
        self._orders = [
            ReadingOrder(corpus.shards, derive_seed(settings.seed, corpus.name))
            for corpus in self._corpora
        ]
        epoch_clips = sum(map(self._clips_in_epoch, self._corpora))
        self._windows_in_epoch = math.ceil(epoch_clips / self._buffer_clips())

    def _weight(self, corpus: IndexedCorpus) -> float:
        return self._settings.corpus_weights.get(corpus.name or "", 1)

    def _clips_in_epoch(self, corpus: IndexedCorpus) -> float:
        return self._weight(corpus) * len(corpus.numbers)

    def _buffer_clips(self) -> float:
        """Return the most clips of a window."""
        batching = self._settings.batching
        batch_clips = batching.size
        if batching.unit == "seconds":
            seconds = sum(self._weight(corpus) * corpus.seconds for corpus in self._corpora)
            batch_clips *= sum(map(self._clips_in_epoch, self._corpora)) / seconds
        return max(batching.buffer_clips, _MIN_BUFFER_BATCHES * batch_clips)

    @cached_property
    def sample(self) -> list[Utterance]:
        """As many clips as a window has, spread evenly over each corpus. No seed changes them."""
        runs = []
        for corpus in self._corpora:
            numbers = corpus.numbers
            size = math.ceil(self._clips_in_epoch(corpus) / self._windows_in_epoch)
            places = (step * len(numbers) // size for step in range(size))
            runs += [numbers[place : place + 1] for place in places]
        return self._clips.index.read(runs)

    @cached_property
    def _sample_batches(self) -> list[GlobalBatch]:
        return self._batch([(0, self._clips.select(self.sample))], window=0)

    def steps_in_epoch(self, epoch: int) -> int:
        """Return the steps of every epoch, estimated from the batches of `sample`."""
        return max(1, len(self._sample_batches) * self._windows_in_epoch)

    def largest_steps(self) -> list[PlannedStep]:
        """Return this rank's share of the largest batches of `sample` and of the longest clips."""
        longest = self._clips.index.longest(len(self.sample), self._clips.max_seconds)
        batches = self._sample_batches + self._batch([(0, self._clips.select(longest))], window=0)
        sizes = BatchSizes(self.reader.rate, self._distributed.device.type)
        return [self._split(batch) for batch in sizes.largest(batches, batches)] if batches else []

    def steps(self, position: SourcePosition) -> Iterator[PlannedStep]:
        """Give this rank's steps from `position` to the end of its epoch, with their audio."""
        windows = self._planned_windows(position)
        current = _Buffer(next(windows), self.reader)
        while current.steps:
            current.fetch(1)
            length = len(current.steps)
            yield current.pop()  # the first step of a run does not wait for a second window
            following = _Buffer(next(windows, []), self.reader)
            while current.steps:
                following.fetch(1 - len(current.steps) / length)
                yield current.pop()
            current = following

    def _planned_windows(self, position: SourcePosition) -> Iterator[list[PlannedStep]]:
        """Yield the steps of each window that has any, up to the end of the position's epoch."""
        epoch_steps = self.steps_in_epoch(position.epoch)
        steps_left = epoch_steps - position.batch
        epochs_done = position.epoch + position.batch / epoch_steps
        first_window, done = position.cursor or (int(epochs_done * self._windows_in_epoch), 0)
        for window in count(first_window):
            batches = self.plan(window)[done : done + steps_left]
            if batches:
                numbered = enumerate(batches, done + 1)
                yield [self._split(batch, [window, number]) for number, batch in numbered]
            done = 0
            steps_left -= len(batches)
            if not steps_left:
                return

    def plan(self, window: int) -> list[GlobalBatch]:
        """Return the global batches of a window, counted from the start of the run."""
        passes = []
        for corpus, order in zip(self._corpora, self._orders, strict=True):
            epoch_clips = self._clips_in_epoch(corpus)
            start = int(window * epoch_clips // self._windows_in_epoch)
            stop = int((window + 1) * epoch_clips // self._windows_in_epoch)
            for number, runs in order.passes(start, stop):
                passes.append((number, self._clips.select(self._clips.index.read(runs))))
        return self._batch(passes, window)

    def _batch(self, passes: Sequence[tuple[int, list[Example]]], window: int) -> list[GlobalBatch]:
        """Shuffle examples into batches. They come with the number of their pass, to augment by."""
        examples = [example for _, of_pass in passes for example in of_pass]
        if not examples:
            return []
        settings = self._settings
        make_splicer = self._clips.make_splicer
        splicer = make_splicer(examples) if make_splicer else None
        drawer = ItemDrawer(examples, self._preparer, settings, splicer)
        items = [
            item
            for number, of_pass in passes
            for example in of_pass
            for item in drawer.draw(example, drawer.seed(example, number))
        ]
        seed = derive_seed(settings.seed, "window", window)
        items = self._preparer.pack(items, seed)
        epoch = window // self._windows_in_epoch
        batches = plan_epoch([item.seconds for item in items], settings.batching, seed, epoch)
        return [[items[index] for index in batch] for batch in batches]

    def _split(self, batch: GlobalBatch, cursor: list[int] | None = None) -> PlannedStep:
        return split_batch(batch, self._distributed.rank, self._distributed.size, cursor)


class _Buffer:
    """One rank's steps of a window, and the encoded audio of their clips that are in shards."""

    def __init__(self, steps: Sequence[PlannedStep], reader: AudioReader) -> None:
        self._root = reader.root
        self.steps = deque(step._replace(fetched={}) for step in steps)
        # Each clip, with the `fetched` of a step that has it. So its audio lives as long as that.
        wanted: list[tuple[Utterance, dict[str, Member]]] = [
            (part.utterance, step.fetched)
            for step in self.steps
            for item in step.items
            for part in item.parts
            if step.fetched is not None and locate(part.utterance.audio_filepath)
        ]
        self._count = len(wanted)
        self._wanted = deque(sorted(wanted, key=lambda pair: stored_order(pair[0])))

    def fetch(self, share: float) -> None:
        """Read on in the shards until `share` of the clips are fetched."""
        while len(self._wanted) > (1 - share) * self._count:
            clip, fetched = self._wanted.popleft()
            fetched[clip.id] = fetch_member(clip.audio_path(self._root))

    def pop(self) -> PlannedStep:
        """Hand over the next step. All clips must have been fetched."""
        return self.steps.popleft()
