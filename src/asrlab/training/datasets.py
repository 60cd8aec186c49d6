"""Assembling a run's training and dev data from the files that earlier stages wrote."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from asrlab.audio.config import AugmentConfig
from asrlab.core.console import log
from asrlab.core.machine import MachineConfig
from asrlab.core.progress import progress
from asrlab.data.alignments import Alignment, StoredAlignments, read_alignments
from asrlab.data.audio_cache import AudioCache
from asrlab.data.clips import load_clip, stored_order
from asrlab.data.config import FilterConfig
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example
from asrlab.data.manifest import Rejected, Utterance, hours
from asrlab.data.manifest_index import ManifestIndex, has_shards
from asrlab.data.splicing import Splicer
from asrlab.models.base import AsrModel
from asrlab.models.preparation import BatchPreparer, PreparationContext
from asrlab.nn.frontend import Frontend
from asrlab.training.checkpoint import FAMILY_CACHE
from asrlab.training.distributed import DistributedContext
from asrlab.training.filtering import can_be_spliced, select_examples, sift_examples
from asrlab.training.labelling import Labeller
from asrlab.training.loop import TrainingData
from asrlab.training.manifest_source import ManifestSource
from asrlab.training.selection import sample_dev
from asrlab.training.settings import TrainingSettings
from asrlab.training.stream_source import StreamedClips, StreamSource
from asrlab.training.watched_files import WatchedFiles

_BLOCK_CLIPS = 2000  # of a streamed set, that a pass over it labels at a time
_MAX_DROPPED_LISTED = 10_000  # of a streamed set


@dataclass(frozen=True)
class DataFiles:
    """Where a run's data is, and where it may keep caches."""

    corpus_root: Path
    train_manifest: Path
    dev_manifest: Path
    alignments: Path
    audio_cache_dir: Path
    checkpoint_dir: Path


class Selection(NamedTuple):
    """What became of the clips in the training manifest."""

    clips: int  # that are trained on
    hours: float  # of those
    dropped: list[Rejected]
    unlisted: int = 0  # further dropped clips, past the most that are listed of a streamed set


class LoadedData(NamedTuple):
    """A run's data, and what became of each clip in the training manifest.

    For a streamed set, `kept` and `dropped` cover only a sample.
    """

    data: TrainingData
    kept: list[Example]
    dropped: list[Rejected]
    stream: "_Stream | None" = None

    def selection(self, exact: bool = True) -> Selection:
        """Count the clips. For a streamed set that takes a pass, unless an estimate will do."""
        if not self.stream:
            clips = [example.utterance for example in self.kept]
            return Selection(len(clips), hours(clips), self.dropped)
        if exact:
            return self.stream.count()
        clips_kept = len(self.stream.index) * len(self.kept) / (len(self.kept) + len(self.dropped))
        mean_hours = hours(example.utterance for example in self.kept) / len(self.kept)
        return Selection(round(clips_kept), clips_kept * mean_hours, [])


@dataclass(frozen=True)
class _Stream:
    """A training manifest that stays on disk, and how to label and filter some of its clips."""

    index: ManifestIndex
    sift: Callable[[Sequence[Utterance]], tuple[list[Example], list[Rejected]]]

    def blocks(self) -> Iterator[tuple[list[Example], list[Rejected]]]:
        """Yield the kept and the dropped clips of the whole set, some at a time."""
        clips = iter(self.index)
        while block := list(islice(clips, _BLOCK_CLIPS)):
            yield self.sift(block)

    def count(self) -> Selection:
        total = Selection(0, 0.0, [])
        dropped_count = 0
        with progress("counting the training clips", len(self.index)) as report:
            for kept, dropped in self.blocks():
                total.dropped.extend(dropped[: _MAX_DROPPED_LISTED - len(total.dropped)])
                dropped_count += len(dropped)
                block_hours = hours(example.utterance for example in kept)
                total = total._replace(
                    clips=total.clips + len(kept), hours=total.hours + block_hours
                )
                report(total.clips + dropped_count)
        return total._replace(unlisted=dropped_count - len(total.dropped))


def load_training_data(
    files: DataFiles,
    labeller: Labeller,
    filters: FilterConfig,
    model: AsrModel,
    frontend: Frontend,
    settings: TrainingSettings,
    distributed: DistributedContext,
    machine: MachineConfig,
) -> LoadedData:
    """Read, label and filter the manifests, and return the data for a `Trainer`."""
    builder = _DataBuilder(
        files, labeller, filters, model, frontend, settings, distributed, machine
    )
    return builder.streamed() if builder.is_streamed else builder.in_memory()


@dataclass(frozen=True)
class _DataBuilder:
    """Builds a run's data around either source of clips."""

    files: DataFiles
    labeller: Labeller
    filters: FilterConfig
    model: AsrModel
    frontend: Frontend
    settings: TrainingSettings
    distributed: DistributedContext
    machine: MachineConfig

    @property
    def _cuts_words(self) -> bool:
        augment = self.settings.augment.config
        return bool(augment.splice_share or augment.cut_seconds)

    @cached_property
    def is_streamed(self) -> bool:
        """Whether the training set stays on disk. Words are best cut from a cache of all clips."""
        wish = self.settings.batching.stream
        if wish == "auto":
            return has_shards(self.files.train_manifest) and not self._cuts_words
        return wish

    @cached_property
    def _alignments(self) -> Mapping[str, Alignment]:
        read = StoredAlignments if self.is_streamed else read_alignments
        return read(self.files.alignments)

    @property
    def _chosen_variants(self) -> Mapping[str, Alignment] | None:
        return self._alignments if self.labeller.uses_variants else None

    @property
    def _speed(self) -> float:
        return _fastest_speed(self.settings.augment.config)

    def in_memory(self) -> LoadedData:
        files = self.files
        watched = self._watched_files()
        listed = self.labeller.read_examples(files.train_manifest, self._chosen_variants)
        dev = self._dev(sum(example.utterance.duration for example in listed))
        train, dropped = select_examples(
            listed, self.filters, self._speed, self.model, self.frontend
        )
        preparer = self._preparer()
        splicer = self._splicer(train) if self._cuts_words else None

        audio_cache = None
        if self.machine.cache_audio or splicer:  # or each spliced word would decode a whole clip
            audio_cache = _cache_audio(files, [*train, *dev], self.frontend.rate, self.machine)
        reader = self._reader(audio_cache)
        _load_decoder(reader, train[0])
        source = ManifestSource(
            train, reader, preparer, self.settings, self.distributed, splicer, files.checkpoint_dir
        )
        return LoadedData(TrainingData(source, preparer, dev, reader, watched), train, dropped)

    def streamed(self) -> LoadedData:
        watched = self._watched_files()
        index = ManifestIndex(self.files.train_manifest)
        dev = self._dev(sum(corpus.seconds for corpus in index.corpora))
        preparer = self._preparer()
        reader = self._reader(None)
        if self.machine.cache_audio:
            log.warning("cache_audio is not used, since the training set is streamed")
        clips = StreamedClips(
            index,
            select=lambda clips: self._sift(clips)[0],
            max_seconds=self.filters.max_seconds,
            make_splicer=self._splicer if self._cuts_words else None,
        )
        source = StreamSource(clips, reader, preparer, self.settings, self.distributed)
        log.info(
            "streaming %s training clips, %s at a time",
            f"{len(index):,}",
            f"{len(source.sample):,}",
        )
        sample = self.labeller.label_set(
            "train", list(dict.fromkeys(source.sample)), self._chosen_variants
        )
        kept, dropped = select_examples(
            sample, self.filters, self._speed, self.model, self.frontend, "sampled training clips"
        )
        _load_decoder(reader, kept[0])
        data = TrainingData(source, preparer, dev, reader, watched)
        return LoadedData(data, kept, dropped, _Stream(index, self._sift))

    def _sift(self, clips: Sequence[Utterance]) -> tuple[list[Example], list[Rejected]]:
        variants = self._chosen_variants
        examples = [self.labeller.label_clip(clip, variants) for clip in clips]
        return sift_examples(examples, self.filters, self._speed, self.model, self.frontend)

    def _watched_files(self) -> WatchedFiles:
        noises_and_rooms = [*self.settings.augment.noises, *self.settings.augment.impulses]
        return WatchedFiles(recording.path for recording in noises_and_rooms)

    def _dev(self, train_seconds: float) -> list[Example]:
        listed = self.labeller.read_examples(self.files.dev_manifest)
        return sample_dev(listed, train_seconds, self.settings.selection)

    def _preparer(self) -> BatchPreparer:
        context = PreparationContext(
            self.frontend,
            self.labeller.tokenizers,
            self.settings.augment.config,
            read_alignments=lambda: self._alignments,
            read_sentences=self.labeller.read_sentences,
            cache_dir=self.files.checkpoint_dir / FAMILY_CACHE,
            text=self.labeller.text_config,
        )
        return self.model.batch_preparer(context)

    def _splicer(self, examples: Sequence[Example]) -> Splicer:
        learnable = partial(
            can_be_spliced, fastest_speed=self._speed, model=self.model, frontend=self.frontend
        )
        augment = self.settings.augment.config
        return Splicer(examples, self._alignments, augment, self.labeller.label, learnable)

    def _reader(self, audio_cache: AudioCache | None) -> AudioReader:
        workers = self.machine.loader_worker_count(has_gpu=self.distributed.device.type == "cuda")
        return AudioReader(self.files.corpus_root, self.frontend.rate, workers, audio_cache)


def _load_decoder(reader: AudioReader, example: Example) -> None:
    """Read a clip, so that the workers, which start anew in each epoch, inherit its decoder."""
    if reader.workers:
        reader.load(example.utterance)


def _fastest_speed(augment: AugmentConfig) -> float:
    """Return the highest speed that a training clip can be played at."""
    speeds = list(augment.speeds)
    if augment.chances.speed < 1:
        speeds.append(1.0)
    return max(speeds)


def _cache_audio(
    files: DataFiles, examples: Sequence[Example], rate: int, machine: MachineConfig
) -> AudioCache:
    """Open the cache of the examples' decoded audio at `rate` Hz, filling it if it is new."""
    clips = sorted((example.utterance for example in examples), key=stored_order)
    load = partial(load_clip, files.corpus_root, rate=rate)
    return AudioCache(files.audio_cache_dir, clips, rate, load, machine.thread_count())
