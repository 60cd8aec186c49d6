"""Runs one stage, for either driver: lock, recheck, run, stamp."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asrlab.core.console import log, plain_errors, start_logging
from asrlab.core.errors import AsrlabError, first_few, suggest
from asrlab.core.files import digest_value, read_json, remove
from asrlab.data.manifest import corpus_list
from asrlab.launch.process import end_with_parent, exit_status, import_stage
from asrlab.launch.torchrun import run_job
from asrlab.pipeline import scan
from asrlab.pipeline.checkpoint_dirs import using_scratch
from asrlab.pipeline.dvc_lock import is_recorded
from asrlab.pipeline.graph import SCAN, Stage
from asrlab.pipeline.locks import claiming_gpu, lock_project
from asrlab.pipeline.output_cache import shelve, shelved_stamp, unshelve
from asrlab.pipeline.project import PARAMS, Project
from asrlab.pipeline.stamps import describe_inputs, differences, write_stamp
from asrlab.stages.job import Job, input_path

# Set by Snakemake's main process, which holds the lock, to a file with the run's params.
RUN_VARIABLE = "ASRLAB_RUN"


def log_file(name: str) -> str:
    return f"logs/{name}.log"


def status_of(arguments: Sequence[str]) -> int:
    return exit_status(lambda: _main(arguments))


def _main(arguments: Sequence[str]) -> None:
    start_logging()
    with plain_errors(), contextlib.ExitStack() as held:
        run = read_json(Path(os.environ[RUN_VARIABLE])) if RUN_VARIABLE in os.environ else None
        if run or "DVC_STAGE" in os.environ:
            end_with_parent()
        if not run:
            held.enter_context(lock_project())
        project = Project(run["params"] if run else None)
        name = " ".join(arguments)
        if name not in project.graph:
            raise AsrlabError(f"there is no stage '{name}'; {suggest(name, list(project.graph))}")
        start_logging(Path(log_file(name)))
        if name == SCAN:
            scan.run(project)
        else:
            _launch(project, project.graph[name], run)


def _launch(project: Project, stage: Stage, run: dict[str, Any] | None) -> None:
    inputs = describe_inputs(project, stage)
    if missing := [path for path, digest in inputs["deps"].items() if digest is None]:
        raise AsrlabError(f"{stage.name} needs {first_few(missing)}; run the earlier stages first")
    key = digest_value(inputs)
    # DVC starts a stage that its own lock file has as current only if the user insists.
    forced = stage.name in run["forced"] if run else is_recorded(shelved_stamp(stage, key))
    if not forced and unshelve(stage, key) and not differences(project, stage):
        log.info("%s: its inputs are unchanged, so its outputs were restored", stage.name)
    else:
        _execute(project, stage, inputs, key)
    project.files.save()
    # DVC reads the params again now, and would file these outputs under the new values.
    if not run and Project().declared(stage) != project.declared(stage):
        raise AsrlabError(
            f"{PARAMS} changed while {stage.name} ran, so its outputs are not recorded. "
            "They are kept: put the old values back and run again to get them at once."
        )


def _execute(project: Project, stage: Stage, inputs: dict[str, Any], key: str) -> None:
    for name in (stage.stamp, *stage.outs):
        remove(Path(name))
    machine = project.machine
    checkpoint_dir = input_path(machine.checkpoint_dir, project.home) / f"{stage.rule}-{key}"
    params = scan.job_params(project, stage)
    corpus, listing = project.corpus_root, corpus_list(project.corpus_path)
    job = Job(
        stage.name, stage.item, params, key, project.home, corpus, checkpoint_dir, machine, listing
    )
    with using_scratch(job), claiming_gpu(job):
        module = import_stage(stage.rule, machine.thread_count())
        scan.require_unchanged(project, stage)  # after the import, so of the code that runs
        project.forget_corpus_files()
        started = time.monotonic()
        run_job(job, module, log_file(stage.name))
        seconds = time.monotonic() - started
        write_stamp(project, stage, inputs)
        shelve(stage, key)
    log.info("%s: finished in %.2f s", stage.name, seconds)
