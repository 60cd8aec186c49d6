"""Running one stage, for either driver: lock the project, restore or run, and write the stamp."""

import logging
import os
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asrlab.core.console import log, plain_errors, start_logging
from asrlab.core.errors import AsrlabError, first_few, suggest
from asrlab.core.files import remove
from asrlab.core.parts import Part
from asrlab.data.manifest import corpus_list
from asrlab.launch.gpus import claiming_gpu
from asrlab.launch.process import end_with_parent, exit_status, import_stage
from asrlab.launch.torchrun import run_job
from asrlab.pipeline import scan
from asrlab.pipeline.checkpoint_dirs import reopen_checkpoint_dir, using_checkpoint_dir
from asrlab.pipeline.dvc_lock import records_run
from asrlab.pipeline.graph import PART_MARK, SCAN, Stage
from asrlab.pipeline.locks import lock_project
from asrlab.pipeline.mix import link_corpora
from asrlab.pipeline.output_cache import cache_outputs, cached_stamp, restore_outputs
from asrlab.pipeline.project import PARAMS, Project
from asrlab.pipeline.snake_run import SnakemakeRun, forget_error, save_error
from asrlab.pipeline.stamps import describe_inputs, differences, inputs_key, write_stamp
from asrlab.pipeline.stray_files import remove_abandoned_partial_files, set_aside_stray_files
from asrlab.stages.job import Job, input_path
from asrlab.stages.loading import load_stage

_EXIT_USER_ERROR = 2
_QUICK_STAGE_SECONDS = 2  # the end of a quicker stage is noted only in its log file


def log_file(stage_name: str) -> str:
    return f"logs/{stage_name}.log"


def main(arguments: Sequence[str]) -> int:
    """Run the stage, or the part of one, that the command line names. Return the exit status."""
    return exit_status(lambda: _launch(" ".join(arguments)))


def _launch(name: str) -> None:
    """Run the stage `name` in the way that suits what started it: Snakemake, DVC or the user."""
    start_logging()
    with plain_errors():
        snakemake_run = SnakemakeRun.of_this_stage()
        if snakemake_run or "DVC_STAGE" in os.environ:
            end_with_parent()
        if snakemake_run:
            with _leaving_errors_to(snakemake_run, name):
                _run_stage(Project(snakemake_run.params), name, snakemake_run)
        else:
            with lock_project():
                _run_stage(Project(), name, None)


@contextmanager
def _leaving_errors_to(snakemake_run: SnakemakeRun, name: str) -> Iterator[None]:
    """Pass an error in stage `name` on to Snakemake's main process, which prints it last."""
    forget_error(name)
    try:
        yield
    except (AsrlabError, OSError) as error:
        save_error(name, str(error))
        if not snakemake_run.is_local:
            raise  # so that the cluster's log has it too
        log.debug("error: %s", error)
        raise SystemExit(_EXIT_USER_ERROR) from None
    except Exception as error:
        log.debug("%s", traceback.format_exc())
        save_error(name, f"{name} failed with {error!r}; {log_file(name)} has the traceback")
        raise


def _run_stage(project: Project, name: str, snakemake_run: SnakemakeRun | None) -> None:
    """Bring one stage up to date, and make ready for the stages that directly follow it."""
    job_name = name
    name, is_part, part = job_name.partition(PART_MARK)
    if name not in project.graph:
        raise AsrlabError(f"there is no stage '{name}'; {suggest(name, list(project.graph))}")
    stage = project.graph[name]
    if is_part:
        _execute_part(project, stage, Part.parse(part), snakemake_run)
        return
    start_logging(Path(log_file(name)))
    if name == SCAN:
        remove_abandoned_partial_files(project)
        scan.run(project)
    else:
        _restore_or_execute(project, stage, snakemake_run)
        if snakemake_run is None:
            _require_same_params(project, stage)
    # The driver deletes their outputs before it starts them, so they cannot see to this themselves.
    following = [s for s in project.graph.values() if stage in project.graph.upstream(s)]
    set_aside_stray_files(project, following)


def _present_inputs(project: Project, stage: Stage) -> dict[str, Any]:
    """Return `describe_inputs`, or refuse a stage whose inputs are not all there."""
    inputs = describe_inputs(project, stage)
    missing = [path for path, digest in inputs["deps"].items() if digest is None]
    if missing:
        raise AsrlabError(f"{stage.name} needs {first_few(missing)}; run the earlier stages first")
    return inputs


def _restore_or_execute(project: Project, stage: Stage, snakemake_run: SnakemakeRun | None) -> None:
    """Take the stage's outputs from the output cache if its inputs are known there, or run it."""
    inputs = _present_inputs(project, stage)
    key = inputs_key(inputs)
    if snakemake_run:
        is_forced = stage.name in snakemake_run.forced
    else:
        set_aside_stray_files(project, [stage])  # no driver has deleted them if a user started us
        # If dvc.lock already lists the cached result as current, DVC was run with --force.
        stamp = cached_stamp(stage, key)
        is_forced = stamp.is_file() and records_run(project, stage, stamp)
    if not is_forced and restore_outputs(stage, key) and not differences(project, stage):
        log.info("%s: its inputs are unchanged, so its outputs were restored", stage.name)
    else:
        _execute(project, stage, inputs)
    project.files.save()


def _execute(project: Project, stage: Stage, inputs: dict[str, Any]) -> None:
    """Do the stage's work, then stamp and cache its outputs as the result of `inputs`."""
    for path in (stage.stamp, *stage.outs):
        remove(Path(path))
    job = _make_job(project, stage, inputs_key(inputs))
    with using_checkpoint_dir(job), claiming_gpu(job, project.spec(stage)):
        module = import_stage(stage.rule, job.machine.thread_count())
        scan.require_unchanged(project, stage)  # after the import, to check the code that runs
        project.forget_corpus_files()
        started = time.monotonic()
        run_job(job, module, log_file(stage.name))
        seconds = time.monotonic() - started
        write_stamp(project, stage, inputs)
        cache_outputs(stage, job.key)
    level = logging.DEBUG if seconds < _QUICK_STAGE_SECONDS else logging.INFO
    log.log(level, "%s: finished in %.2f s", stage.name, seconds)


def _execute_part(
    project: Project, stage: Stage, part: Part, snakemake_run: SnakemakeRun | None
) -> None:
    """Do a share of the stage's tasks, whose results the stage then finds among its checkpoints."""
    if not stage.has_module or not hasattr(load_stage(stage.rule), "run_part"):
        raise AsrlabError(f"stage {stage.name} cannot be split into parts")
    start_logging(Path(log_file(f"{stage.name}{PART_MARK}{part}")))
    key = inputs_key(_present_inputs(project, stage))
    is_forced = snakemake_run is not None and stage.name in snakemake_run.forced
    if cached_stamp(stage, key).is_file() and not is_forced:
        return  # the stage will only restore its outputs
    job = _make_job(project, stage, key)
    reopen_checkpoint_dir(job)
    with claiming_gpu(job, project.spec(stage)):
        module = import_stage(stage.rule, job.machine.thread_count())
        scan.require_unchanged(project, stage)
        project.forget_corpus_files()
        module.run_part(job, part)
    log.debug("%s: part %s is done", stage.name, part)


def _make_job(project: Project, stage: Stage, key: str) -> Job:
    """Gather what the stage's `run` is handed. `key` is the digest of its inputs."""
    link_corpora(project)
    checkpoints = input_path(project.machine.checkpoint_dir, project.home)
    return Job(
        name=stage.name,
        item=stage.item,
        params=scan.job_params(project, stage),
        key=key,
        home=project.home,
        corpus_root=project.corpus_root,
        checkpoint_dir=checkpoints / f"{stage.rule}-{key}",
        machine=project.machine,
        corpus_list=corpus_list(project.corpus_path),
    )


def _require_same_params(project: Project, stage: Stage) -> None:
    """Fail if the stage's params were edited while it ran.

    DVC reads them again when the stage ends, and would file its outputs under the new values.
    """
    if Project().declared(stage) != project.declared(stage):
        raise AsrlabError(
            f"{PARAMS} changed while {stage.name} ran, so its outputs are not recorded. "
            "They are kept: put the old values back and run again to get them at once."
        )
