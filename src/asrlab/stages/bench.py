"""Training throughput on generated batches. `asrlab bench` runs this; the pipeline does not."""

from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

SPEC = StageSpec(uses_torch=True, uses_device=True, processes="exact", trains=True)


def run(job: Job) -> None:
    from asrlab.stages import _bench

    _bench.run(job)
