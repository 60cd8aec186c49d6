"""`asrlab bench`: a recipe's settings as a job that needs no project."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError, blame
from asrlab.launch.process import import_stage
from asrlab.launch.torchrun import run_job
from asrlab.pipeline.project import PARAMS, read_machine_config
from asrlab.project.recipes import compose, split_arguments
from asrlab.stages.job import Job
from asrlab.stages.params import Params, parse_params

_TIMED_CLIP_SECONDS = (2, 8)  # the shortest and the longest, unless the user names them
# Generated batches come with no corpus, so augmentations that need files or other clips are off.
_AUGMENT_WITHOUT_CORPUS = {
    "paddle_file": None,
    "noise_file": None,
    "impulse_file": None,
    "join_share": 0.0,
}


def bench_job(arguments: Sequence[str], options: Mapping[str, Any]) -> Job:
    """Return a job for `stages/bench.py`, on one node.

    `arguments` are `[NAME] [KEY=VALUE]...`. Without NAME the params are those of `params.yaml`, or
    else the defaults. `options` are the command's `steps`, `seconds`, `fit` and `json`.
    """
    default_name = str(PARAMS) if PARAMS.is_file() else "default"
    name, overrides = split_arguments(arguments, default_name)
    values = compose(name, overrides)
    with blame(f"recipe {name}"):
        params = parse_params(values)
    job_params = params.model_dump()
    job_params["training"]["nodes"] = 1
    job_params["augment"] |= _AUGMENT_WITHOUT_CORPUS
    job_params[f"models.{params.model}"] = params.models.get(params.model, {})
    job_params["bench"] = dict(options)
    if not options.get("seconds"):
        job_params["bench"]["seconds"] = _default_clip_seconds(params, options.get("fit", False))
    return Job(
        name="bench",
        item={},
        params=job_params,
        key="bench",
        home=Path.cwd(),
        corpus_root=Path(),
        checkpoint_dir=Path(),
        machine=read_machine_config(Path()),
    )


def _default_clip_seconds(params: Params, fit: bool) -> tuple[float, float]:
    """Return the shortest and longest clip. To `fit`, all are the longest that training can see."""
    if not fit:
        return _TIMED_CLIP_SECONDS
    longest = params.filters.max_seconds
    if longest is None:
        raise AsrlabError(
            "--fit needs to know the longest clip: set filters.max_seconds, or give --seconds"
        )
    if params.augment.join_share:
        longest = max(longest, params.augment.join_seconds)
    return longest, longest


def run_bench(arguments: Sequence[str], options: Mapping[str, Any]) -> None:
    """Time steps or fit the batch, in as many processes as the params say, and print that."""
    job = bench_job(arguments, options)
    run_job(job, import_stage(job.rule, job.machine.thread_count()))
