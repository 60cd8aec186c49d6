"""Mean and standard deviation of the training set's features."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.config import FeatureConfig, NormalizerConfig
from asrlab.audio.imported import import_normalizer
from asrlab.audio.loading import Samples
from asrlab.audio.normalizer import Normalizer
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.progress import map_in_threads
from asrlab.data.batching import sorted_batches
from asrlab.data.config import BatchConfig
from asrlab.data.dataset import load_clip, pad_samples
from asrlab.data.manifest import Utterance, read_manifest
from asrlab.nn.frontend import Frontend
from asrlab.runtime.bundle import Bundle, read_bundle
from asrlab.stages import paths
from asrlab.stages.job import Job

_CLIPS_COMPARED = 100
_MAX_DEVIATIONS = 2.0


def run(job: Job) -> None:
    config, rate = job.settings("features", FeatureConfig), job.param("sample_rate")
    clips = read_manifest(paths.manifest("train"))
    if name := job.settings("normalizer", NormalizerConfig).statistics_file:
        normalizer = import_normalizer(job.input_file(name), config, rate)
        # Such files do not say which features they describe, so compare them with ours.
        own = _estimate(job, clips[:: len(clips) // _CLIPS_COMPARED + 1], config, rate)
        if (distance := np.mean(np.abs(normalizer.mean - own.mean) / own.std)) > _MAX_DEVIATIONS:
            raise AsrlabError(
                f"{name}: its means are {distance:.1f} standard deviations from those of this "
                "corpus, so it was made with other `features`. Match those, or remove "
                "normalizer.statistics_file."
            )
    elif name := job.param("init_from"):  # the weights expect the statistics that they learnt with
        with blame(f"init_from: {name}"):
            normalizer = _inherit(read_bundle(job.input_path(name)), config, rate)
    else:
        normalizer = _estimate(job, clips, config, rate)
    normalizer.save(paths.NORMALIZER, config, rate)


def _inherit(bundle: Bundle, config: FeatureConfig, rate: int) -> Normalizer:
    if bundle.config.features.kind == "waveform":  # it reads no statistics
        return Normalizer(np.zeros(1), np.ones(1))
    theirs = {f"features.{key}": value for key, value in bundle.config.features if key != "dither"}
    ours = {f"features.{key}": value for key, value in config} | {"sample_rate": rate}
    theirs["sample_rate"] = bundle.config.sample_rate
    if wanted := [f"{key}={value}" for key, value in theirs.items() if ours[key] != value]:
        raise AsrlabError(f"it was trained on other features; set {' '.join(wanted)}")
    return Normalizer.load(bundle.normalizer, config, rate)


def _estimate(job: Job, clips: Sequence[Utterance], config: FeatureConfig, rate: int) -> Normalizer:
    frontend = Frontend(config, rate, None).eval()
    plan = sorted_batches([clip.duration for clip in clips], BatchConfig())

    def read(indices: Sequence[int]) -> list[Samples]:
        return [load_clip(job.corpus_root, clips[i], rate) for i in indices]

    def features() -> Iterator[NDArray[Any]]:
        for batch in map_in_threads(read, plan, job.machine.thread_count(), "feature statistics"):
            for values, length in zip(*frontend(*pad_samples(batch)), strict=True):
                yield values[:length].numpy()

    return Normalizer.estimate(features())
