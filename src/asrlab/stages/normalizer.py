"""Mean and standard deviation of the training set's features."""

from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray

from asrlab.audio.config import FeatureConfig
from asrlab.audio.frontend import Frontend
from asrlab.audio.normalizer import Normalizer
from asrlab.data.batching import sorted_batches
from asrlab.data.config import BatchConfig
from asrlab.data.dataset import AudioReader
from asrlab.data.manifest import read_manifest
from asrlab.stages import paths
from asrlab.stages.job import Job


def run(job: Job) -> None:
    config, rate = job.settings("features", FeatureConfig), job.param("sample_rate")
    frontend = Frontend(config, rate, None).eval()
    clips = read_manifest(paths.manifest("train"))
    plan = sorted_batches([clip.duration for clip in clips], BatchConfig())
    reader = AudioReader(job.corpus_root, rate, job.runtime.loader_workers or 0)

    def features() -> Iterator[NDArray[Any]]:
        requests = ([(clips[i], 0) for i in indices] for indices in plan)
        for samples in reader.read(requests, torch.device("cpu")):
            for values, length in zip(*frontend(*samples), strict=True):
                yield values[:length].numpy()

    Normalizer.estimate(features()).save(paths.NORMALIZER, config, rate)
