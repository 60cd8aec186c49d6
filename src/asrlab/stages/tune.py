"""Pick each beam search's language-model weight and word bonus on dev. Clips are encoded once."""

from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

SPEC = StageSpec(uses_torch=True, uses_device=True)


def run(job: Job) -> None:
    from asrlab.stages import _tune

    _tune.run(job)
