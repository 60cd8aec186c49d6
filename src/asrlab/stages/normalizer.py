"""Store the mean and standard deviation of the training set's features."""

from asrlab.audio.config import FeatureConfig, NormalizerConfig
from asrlab.core.errors import blame
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.stages.starting_point import is_public_model
from asrlab.stages.training_clips import training_sample

SPEC = StageSpec(uses_torch=True)

_SAMPLE_CLIPS = 10_000  # of a set in shards
_RUN_CLIPS = 10  # sampled together, since a parquet file gives a clip only with its neighbours


def run(job: Job) -> None:
    """Take the statistics from `statistics_file`, or else from `init_from`, or else the clips."""
    import numpy as np

    from asrlab.audio.imported import import_normalizer
    from asrlab.audio.normalizer import Normalizer
    from asrlab.runtime.bundle import read_bundle
    from asrlab.training.feature_statistics import (
        estimate_statistics,
        inherit_statistics,
        require_plausible,
    )

    features = job.settings("features", FeatureConfig)
    rate = job.param("sample_rate")
    config = job.settings("normalizer", NormalizerConfig)
    sample = training_sample("feature statistics", config.sample_clips, _SAMPLE_CLIPS, _RUN_CLIPS)
    clips = list(sample)
    threads = job.machine.thread_count()
    file = config.statistics_file
    bundle = job.param("init_from")
    if file:
        normalizer = import_normalizer(job.input_file(file), features, rate)
        if clips:
            with blame(file):
                require_plausible(normalizer, job.corpus_root, clips, features, rate, threads)
    elif bundle and not is_public_model(bundle, job.home):
        with blame(f"init_from: {bundle}"):
            normalizer = inherit_statistics(read_bundle(job.input_path(bundle)), features, rate)
    elif not clips:  # the run scores a checkpoint, which scales its own features
        normalizer = Normalizer(np.zeros(1), np.ones(1))
    else:
        normalizer = estimate_statistics(job.corpus_root, clips, features, rate, threads)
    normalizer.save(paths.NORMALIZER, features, rate)
