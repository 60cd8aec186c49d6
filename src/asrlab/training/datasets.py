"""Assembling a run's training and dev data from the files that earlier stages wrote."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from asrlab.audio.config import AugmentConfig
from asrlab.core.machine import MachineConfig
from asrlab.data.alignments import read_alignments
from asrlab.data.audio_cache import AudioCache
from asrlab.data.clips import load_clip
from asrlab.data.config import FilterConfig
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example
from asrlab.data.manifest import Rejected
from asrlab.data.splicing import Splicer
from asrlab.models.base import AsrModel
from asrlab.models.preparation import PreparationContext
from asrlab.nn.frontend import Frontend
from asrlab.training.checkpoint import FAMILY_CACHE
from asrlab.training.distributed import DistributedContext
from asrlab.training.filtering import can_be_spliced, select_examples
from asrlab.training.labelling import Labeller
from asrlab.training.loop import TrainingData
from asrlab.training.manifest_source import ManifestSource
from asrlab.training.selection import sample_dev
from asrlab.training.settings import TrainingSettings
from asrlab.training.watched_files import WatchedFiles


@dataclass(frozen=True)
class DataFiles:
    """Where a run's data is, and where it may keep caches."""

    corpus_root: Path
    train_manifest: Path
    dev_manifest: Path
    alignments: Path
    audio_cache_dir: Path
    checkpoint_dir: Path


class LoadedData(NamedTuple):
    """A run's data, and what became of each clip in the training manifest."""

    data: TrainingData
    kept: list[Example]
    dropped: list[Rejected]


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
    augment = settings.augment.config
    noises_and_rooms = [*settings.augment.noises, *settings.augment.impulses]
    watched = WatchedFiles(recording.path for recording in noises_and_rooms)
    alignments = cache(partial(read_alignments, files.alignments))
    chosen_variants = alignments() if labeller.uses_variants else None
    listed = labeller.read_examples(files.train_manifest, chosen_variants)
    train_seconds = sum(example.utterance.duration for example in listed)
    dev = sample_dev(labeller.read_examples(files.dev_manifest), train_seconds, settings.selection)
    speed = _fastest_speed(augment)
    train, dropped = select_examples(listed, filters, speed, model, frontend)

    context = PreparationContext(
        frontend,
        labeller.tokenizers,
        augment,
        read_alignments=alignments,
        read_sentences=labeller.read_sentences,
        cache_dir=files.checkpoint_dir / FAMILY_CACHE,
        text=labeller.text_config,
    )
    preparer = model.batch_preparer(context)
    splicer = None
    if augment.splice_share or augment.cut_seconds:
        learnable = partial(can_be_spliced, fastest_speed=speed, model=model, frontend=frontend)
        splicer = Splicer(train, alignments(), augment, labeller.label, learnable)

    audio_cache = None
    if machine.cache_audio or splicer:  # or each spliced word would decode a whole clip
        audio_cache = _cache_audio(files, [*train, *dev], frontend.rate, machine)
    workers = machine.loader_worker_count(has_gpu=distributed.device.type == "cuda")
    reader = AudioReader(files.corpus_root, frontend.rate, workers, audio_cache)
    if workers:  # they start anew in each epoch, and inherit the decoder that this loads
        reader.load(train[0].utterance)
    source = ManifestSource(
        train, reader, preparer, settings, distributed, splicer, files.checkpoint_dir
    )
    return LoadedData(TrainingData(source, preparer, dev, reader, watched), train, dropped)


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
    clips = [example.utterance for example in examples]
    load = partial(load_clip, files.corpus_root, rate=rate)
    return AudioCache(files.audio_cache_dir, clips, rate, load, machine.thread_count())
