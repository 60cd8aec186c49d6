"""Transcribe one set with one decoder, through the bundle, as a user would."""

from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

SPEC = StageSpec(uses_torch=True, uses_device=True, processes="at_most")


def run(job: Job) -> None:
    from asrlab.stages import _decode

    _decode.run(job)
