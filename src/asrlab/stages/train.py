"""Train the configured model, resuming an interrupted run of the same inputs."""

from asrlab.core.files import digest_value
from asrlab.data.augmentation import files_behind
from asrlab.stages.job import Job
from asrlab.stages.spec import ScanContext, StageSpec


def _digest_augmentation_sounds(context: ScanContext) -> dict[str, str]:
    """Digest the noises and impulse responses that the lists in `augment` name."""
    files = files_behind(context.params.augment, context.find_file)
    if not files:
        return {}
    return {"augment sounds": digest_value([context.digest(file) for file in files])}


SPEC = StageSpec(
    uses_torch=True,
    uses_device=True,
    processes="exact",
    trains=True,
    extra_inputs=_digest_augmentation_sounds,
)


def run(job: Job) -> None:
    from asrlab.stages import _train

    _train.run(job)
