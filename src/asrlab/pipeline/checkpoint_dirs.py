"""A job's folder of checkpoints, which outlives it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.files import read_text, remove, write_text
from asrlab.core.locks import wait_for_lock
from asrlab.stages.job import Job

_FINISHED, _SOURCE = "finished", "continues"


@contextmanager
def using_scratch(job: Job) -> Iterator[None]:
    """Only finished runs are ever deleted: the one that is run again, and the oldest."""
    folder = job.checkpoint_dir
    # Parallel experiments share earlier stages; the second waits rather than share a checkpoint.
    with wait_for_lock(folder.with_suffix(".lock"), f"at the same {job.name} stage"):
        if (folder / _FINISHED).exists():
            remove(folder)
        if not folder.exists():
            _mention_unfinished(job)
        if source := job.params.get("continue_from"):
            write_text(folder / _SOURCE, str(job.input_path(source).resolve()))
        yield
        if folder.is_dir():
            (folder / _FINISHED).touch()
            _prune(job)


def _prune(job: Job) -> None:
    """A run that this one or an unfinished one continues is an input of it, and stays."""
    top = job.checkpoint_dir.parent
    notes = top.glob(f"{job.rule}-*/{_SOURCE}")
    live = (
        n for n in notes if n.parent == job.checkpoint_dir or not n.with_name(_FINISHED).exists()
    )
    needed = [Path(read_text(note)) for note in live]
    for mark in sorted(top.glob(f"{job.rule}-*/{_FINISHED}"), key=_age)[
        job.machine.keep_finished :
    ]:
        if not any(path.is_relative_to(mark.parent.resolve()) for path in needed):
            remove(mark.parent)


def _age(file: Path) -> float:
    try:
        return -file.stat().st_mtime
    except FileNotFoundError:  # a parallel experiment has just deleted it
        return 0


def _mention_unfinished(job: Job) -> None:
    runs = {file.parent for file in job.checkpoint_dir.parent.glob(f"{job.rule}-*/step-*")}
    others = sorted((run for run in runs if not (run / _FINISHED).exists()), key=_age)
    if others and not job.params.get("continue_from"):
        log.info(
            "starting afresh. An unfinished run with other params, data or code is kept in %s; "
            "continue_from can take it up.",
            others[0],
        )
