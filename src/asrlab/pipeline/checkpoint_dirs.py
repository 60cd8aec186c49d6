"""The folder in which a job keeps its checkpoints, and the pruning of old ones.

The folders of all runs stand side by side, each named `<rule>-<digest of the job's inputs>`. So a
job that is started again finds its own checkpoints, and one with other inputs does not.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.files import read_text, remove, write_text
from asrlab.core.locks import wait_for_lock
from asrlab.stages.job import Job

# Files in a run's folder.
_FINISHED = "finished"  # is there once the job has succeeded
_CONTINUES = "continues"  # holds the path of the checkpoint that `continue_from` names


@contextmanager
def using_checkpoint_dir(job: Job) -> Iterator[None]:
    """Reserve `job.checkpoint_dir` for the block, and mark it as finished if the block succeeds.

    Only finished runs are ever deleted: this job's own, if it is run again, and the oldest others.
    """
    folder = job.checkpoint_dir
    # Parallel experiments can have a stage in common. The second waits, and shares no checkpoint.
    with wait_for_lock(folder.with_suffix(".lock"), f"at the same {job.name} stage"):
        if (folder / _FINISHED).exists():
            remove(folder)
        for half_written in folder.glob(".*.partial"):
            remove(half_written)
        continued = job.params.get("continue_from")
        if continued:
            write_text(folder / _CONTINUES, str(job.input_path(continued).resolve()))
        elif not folder.exists():
            _mention_unfinished_run(job)
        yield
        if folder.is_dir():
            (folder / _FINISHED).touch()
            _prune_finished_runs(job)


def reopen_checkpoint_dir(job: Job) -> None:
    """Keep what a part of `job` is about to write, even if the job has finished once before."""
    (job.checkpoint_dir / _FINISHED).unlink(missing_ok=True)


def _run_folders(job: Job) -> list[Path]:
    """Return the checkpoint folders of all runs of the job's rule."""
    return [path for path in job.checkpoint_dir.parent.glob(f"{job.rule}-*") if path.is_dir()]


def _prune_finished_runs(job: Job) -> None:
    """Delete all finished runs but the newest `keep_finished`.

    A run also stays if this job or an unfinished run continues from it, as it is their input.
    """
    finished = []
    continued_checkpoints = []
    for folder in _run_folders(job):
        is_finished = (folder / _FINISHED).exists()
        if is_finished:
            finished.append(folder)
        needs_its_input = folder == job.checkpoint_dir or not is_finished
        if needs_its_input and (folder / _CONTINUES).exists():
            continued_checkpoints.append(Path(read_text(folder / _CONTINUES)))
    finished.sort(key=lambda folder: _modified_at(folder / _FINISHED), reverse=True)
    for folder in finished[job.machine.keep_finished :]:
        if not any(path.is_relative_to(folder.resolve()) for path in continued_checkpoints):
            remove(folder)


def _modified_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:  # a parallel experiment has just deleted it
        return 0


def _mention_unfinished_run(job: Job) -> None:
    """Name the newest unfinished run that has checkpoints, which the user may expect to resume."""
    unfinished = [
        folder
        for folder in _run_folders(job)
        if any(folder.glob("step-*")) and not (folder / _FINISHED).exists()
    ]
    if unfinished:
        log.info(
            "starting afresh. An unfinished run with other params, data or code is kept in %s; "
            "continue_from can take it up.",
            max(unfinished, key=_modified_at),
        )
