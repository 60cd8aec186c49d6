"""Files among the outputs that no stage finished writing: the user's own, and half-written ones.

Both drivers delete an output folder whole before they rerun its stage. So whatever the user has
put into one is first set aside, in `results/set-aside/`.
"""

import filecmp
import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import first_few
from asrlab.core.files import remove
from asrlab.pipeline.dvc_lock import files_in_output, records_output
from asrlab.pipeline.graph import SCAN, Stage
from asrlab.pipeline.project import Project
from asrlab.pipeline.stamps import read_stamp

_RESULTS = Path("results")
_SET_ASIDE = _RESULTS / "set-aside"

_PARTIAL_PATTERN = ".*.partial"  # `core.files.atomic` fills `.NAME.PID.partial`, then renames it
_CLOCK_TOLERANCE_SECONDS = 2


def set_aside_stray_files(project: Project, stages: Iterable[Stage]) -> None:
    """Save the user's files from the output folders of `stages`, none of which may be running."""
    for stage in stages:
        if stage.name == SCAN:  # its folder is never deleted
            continue
        for output in stage.outs:
            if Path(output).is_dir():
                _set_aside_from(project, stage, output)


def _set_aside_from(project: Project, stage: Stage, folder: str) -> None:
    """Move the files that the stage did not write out of one of its output folders.

    If the stamp does not tell which those are, the folder is copied whole and left as it is.
    """
    present = set(files_in_output(folder))
    own = _files_written(project, stage, folder)
    strays = [Path(folder, name) for name in sorted(present - (own or set()))]
    if not strays:
        return
    # What the user has recorded with `dvc commit` is part of the output, and DVC would restore it.
    must_stay = own is None or records_output(project, stage, folder)
    newly_saved = [file for file in strays if _save_copy(file)]
    if not must_stay:
        for file in strays:
            file.unlink()
        message = "stage %s replaces %s whole, so %s was moved to %s"
        log.warning(message, stage.name, folder, first_few(list(map(str, strays))), _SET_ASIDE)
    elif newly_saved:
        message = "stage %s replaces %s whole, so %s was copied to %s"
        log.warning(message, stage.name, folder, first_few(list(map(str, newly_saved))), _SET_ASIDE)


def _files_written(project: Project, stage: Stage, folder: str) -> set[str] | None:
    """Return the files that the stage wrote into `folder`, relative to it, or None if unknown."""
    stamp = read_stamp(stage)
    if stamp is None:
        return None
    if folder in stamp.get("files", {}):
        return set(stamp["files"][folder])
    # A stamp of asrlab 0.1 lists no files. It has a digest, which covers all that are not hidden.
    if stamp["outs"].get(folder) != project.files.digest(Path(folder)):
        return None
    return {name for name in files_in_output(folder) if "/." not in f"/{name}"}


def _save_copy(file: Path) -> bool:
    """Copy `file` to its own path below `results/set-aside`, unless that content is there already.

    An earlier file of that name stays, and the new one becomes `NAME.1`, `NAME.2` and so on.
    Returns whether a copy was made.
    """
    target = _SET_ASIDE / file
    numbers = count(1)
    while target.exists() or target.is_symlink():
        if target.is_file() and file.is_file() and filecmp.cmp(file, target, shallow=False):
            return False
        target = _SET_ASIDE / f"{file}.{next(numbers)}"
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(file, target, follow_symlinks=False)
    return True


def abandoned_partial_files(project: Project) -> list[Path]:
    """Return the half-written files and folders that killed processes left beside the outputs."""
    folders = {Path()}
    for stage in project.graph.values():
        for output in (*stage.outs, stage.stamp):
            folders.update([Path(output), Path(output).parent])
    partial_files = set(_RESULTS.rglob(_PARTIAL_PATTERN))
    for folder in folders:
        partial_files.update(folder.glob(_PARTIAL_PATTERN))
    return [path for path in sorted(partial_files) if _is_abandoned(path)]


def remove_abandoned_partial_files(project: Project) -> None:
    for path in abandoned_partial_files(project):
        remove(path)


def _is_abandoned(partial: Path) -> bool:
    """Return whether the process in the name `.NAME.PID.partial` has ended.

    One that is alive may be another command, such as `asrlab export`, that writes into `results/`.
    """
    import psutil

    process_id = partial.name.split(".")[-2]
    if not process_id.isdecimal():  # not a file of asrlab's
        return False
    try:
        process = psutil.Process(int(process_id))
        written_at = partial.lstat().st_mtime
        id_was_reused = process.create_time() > written_at + _CLOCK_TOLERANCE_SECONDS
        return bool(id_was_reused or process.status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True
    except (psutil.AccessDenied, FileNotFoundError):
        return False
