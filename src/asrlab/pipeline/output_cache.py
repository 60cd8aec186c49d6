"""The output cache: hard links to each stage's latest outputs, keyed by the digest of its inputs.

Both drivers delete a stage's outputs before they start it, and Snakemake decides what to start
before earlier stages have run. A job whose inputs turn out unchanged gets its outputs from here.
"""

import os
from pathlib import Path

from asrlab.core.files import atomic, link_or_copy, remove
from asrlab.pipeline.graph import Stage
from asrlab.pipeline.project import STATE

_CACHE = STATE / "shelf"  # existing projects have their cache under this name
_ENTRIES_PER_STAGE = 2


def _entry(stage: Stage, key: str) -> Path:
    """Return the folder of one cached result. Files lie in it under their paths in the project."""
    return _CACHE / stage.name / key


def cache_outputs(stage: Stage, key: str) -> None:
    """Keep the stage's outputs and stamp under `key`, and drop its oldest entries."""
    entry = _entry(stage, key)
    for half_written in entry.parent.glob(".*.partial"):
        remove(half_written)
    with atomic(entry) as partial:
        for name in (*stage.outs, stage.stamp):
            _link(Path(name), partial / name)
    others = [other for other in entry.parent.iterdir() if other != entry]
    others.sort(key=os.path.getmtime, reverse=True)
    for old_entry in others[_ENTRIES_PER_STAGE - 1 :]:
        remove(old_entry)


def cached_stamp(stage: Stage, key: str) -> Path:
    """Return where the stamp of the entry `key` is, if there is such an entry."""
    return _entry(stage, key) / stage.stamp


def restore_outputs(stage: Stage, key: str) -> bool:
    """Put the outputs and stamp that are cached under `key` back, and return whether there are any.

    An edit to an output also changes its hard link here, so check the result against its stamp.
    """
    entry = _entry(stage, key)
    names = (*stage.outs, stage.stamp)
    if not all((entry / name).exists() for name in names):
        return False
    for name in names:
        remove(Path(name))
        _link(entry / name, Path(name))
    return True


def _link(source: Path, target: Path) -> None:
    """Make `target` a hard link to a file, or a folder of such links. Hidden files are left out."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.mkdir()
        for child in source.glob("[!.]*"):
            _link(child, target / child.name)
        return
    link_or_copy(source, target)
