"""Store the mean and standard deviation of the training set's features."""

from asrlab.audio.config import FeatureConfig, NormalizerConfig
from asrlab.core.errors import blame
from asrlab.data.manifest import read_manifest
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

SPEC = StageSpec(uses_torch=True)


def run(job: Job) -> None:
    """Take the statistics from `statistics_file`, or else from `init_from`, or else the clips."""
    from asrlab.audio.imported import import_normalizer
    from asrlab.runtime.bundle import read_bundle
    from asrlab.training.feature_statistics import (
        estimate_statistics,
        inherit_statistics,
        require_plausible,
    )

    features = job.settings("features", FeatureConfig)
    rate = job.param("sample_rate")
    clips = read_manifest(paths.manifest("train"))
    threads = job.machine.thread_count()
    file = job.settings("normalizer", NormalizerConfig).statistics_file
    if file:
        normalizer = import_normalizer(job.input_file(file), features, rate)
        with blame(file):
            require_plausible(normalizer, job.corpus_root, clips, features, rate, threads)
    elif job.param("init_from"):
        bundle = job.param("init_from")
        with blame(f"init_from: {bundle}"):
            normalizer = inherit_statistics(read_bundle(job.input_path(bundle)), features, rate)
    else:
        normalizer = estimate_statistics(job.corpus_root, clips, features, rate, threads)
    normalizer.save(paths.NORMALIZER, features, rate)
