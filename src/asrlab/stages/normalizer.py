"""Mean and standard deviation of the training set's features."""

from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

SPEC = StageSpec(uses_torch=True)


def run(job: Job) -> None:
    from asrlab.stages import _normalizer

    _normalizer.run(job)
