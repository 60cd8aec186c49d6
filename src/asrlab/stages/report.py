"""One self-contained HTML page about the run, and its tables as CSV."""

from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

SPEC = StageSpec()


def run(job: Job) -> None:
    from asrlab.stages import _report

    _report.run(job)
