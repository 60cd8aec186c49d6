"""`asrlab bench`: a recipe's settings as a job that needs no project."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from asrlab.core.errors import blame
from asrlab.launch.process import import_stage
from asrlab.launch.torchrun import run_job
from asrlab.pipeline.project import PARAMS, read_machine_config
from asrlab.project.recipes import compose, split_arguments
from asrlab.stages.job import Job
from asrlab.stages.params import parse_params

_NEED_FILES = {"paddle_file": None, "noise_file": None, "impulse_file": None, "join_share": 0.0}


def bench_job(arguments: Sequence[str], options: Mapping[str, Any]) -> Job:
    name, overrides = split_arguments(arguments, str(PARAMS) if PARAMS.is_file() else "default")
    values = compose(name, overrides)
    with blame(f"recipe {name}"):
        params = parse_params(values)
    values = params.model_dump()
    values["training"]["nodes"] = 1
    values["augment"] |= _NEED_FILES
    values[f"models.{params.model}"] = params.models.get(params.model, {})
    values["bench"] = dict(options)
    return Job(
        "bench", {}, values, "bench", Path.cwd(), Path(), Path(), read_machine_config(Path())
    )


def run_bench(arguments: Sequence[str], options: Mapping[str, Any]) -> None:
    job = bench_job(arguments, options)
    run_job(job, import_stage(job.rule, job.machine.thread_count()))
