"""Fetch the checkpoint that the model's family starts from, if any, and record what it is."""

from typing import Any

from asrlab.core.errors import blame
from asrlab.core.files import atomic, digest_value, write_json
from asrlab.models.config import CheckpointConfig, family_config
from asrlab.models.fetching import RECORD_FILE, fetch_checkpoint
from asrlab.stages import paths
from asrlab.stages.job import Job, input_path
from asrlab.stages.spec import ScanContext, StageSpec
from asrlab.stages.starting_point import checkpoint_config, is_public_model

FORMAT_VERSION = 1


def _download_params(context: ScanContext) -> dict[str, Any]:
    """Return the params that say what to fetch. No other setting of the family reruns the stage."""
    config = checkpoint_config(context.params, context.home)
    if config is None:
        return {"download": {}}
    download = {"source": config.source, "revision": config.revision}
    if is_public_model(context.params.init_from, context.home):
        return {"download": download, "named_by": "init_from"}
    return {"download": download}


def _digest_local_checkpoint(context: ScanContext) -> dict[str, str]:
    """Digest what this stage would copy from a folder of the user's."""
    config = checkpoint_config(context.params, context.home)
    if config is None:
        return {}
    files = config.checkpoint_files(input_path(config.source, context.home))
    if not files:
        return {}
    return {"checkpoint": digest_value({file.name: context.digest(file) for file in files})}


SPEC = StageSpec(derived_params=_download_params, extra_inputs=_digest_local_checkpoint)


def run(job: Job) -> None:
    """Fill the stage's folder. For a family without a checkpoint, it holds an empty record."""
    name = job.param("model")
    config = family_config(name, job.param("download"))
    record: dict[str, Any] = {"format_version": FORMAT_VERSION}
    with atomic(paths.PRETRAINED) as folder:
        if isinstance(config, CheckpointConfig):
            key = job.params.get("named_by", f"models.{name}.source")
            with blame(f"{key}: {config.source}"):
                record |= fetch_checkpoint(config, job.input_path(config.source), folder)
        write_json(folder / RECORD_FILE, record)
