"""Hard links to finished outputs, by the digest of their inputs.

Both drivers delete a stage's outputs before they start it, and Snakemake decides what to start
before earlier stages have run. A job whose inputs turn out unchanged gets its outputs from here.
"""

import os
import shutil
from pathlib import Path

from asrlab.core.files import atomic, remove
from asrlab.pipeline.graph import Stage
from asrlab.pipeline.project import STATE

_KEPT_PER_STAGE = 2


def _place(stage: Stage, key: str) -> Path:
    return STATE / "shelf" / stage.name / key


def shelve(stage: Stage, key: str) -> None:
    place = _place(stage, key)
    with atomic(place) as partial:
        for name in (*stage.outs, stage.stamp):
            _link(Path(name), partial / name)
    others = sorted(set(place.parent.iterdir()) - {place}, key=os.path.getmtime, reverse=True)
    for old in others[_KEPT_PER_STAGE - 1 :]:
        remove(old)


def shelved_stamp(stage: Stage, key: str) -> Path:
    return _place(stage, key) / stage.stamp


def unshelve(stage: Stage, key: str) -> bool:
    """Put the outputs back, if they are here. The caller checks them against their stamp."""
    sources = {Path(name): _place(stage, key) / name for name in (*stage.outs, stage.stamp)}
    if not all(source.exists() for source in sources.values()):
        return False
    for target, source in sources.items():
        remove(target)
        _link(source, target)
    return True


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.mkdir()
        for child in source.glob("[!.]*"):
            _link(child, target / child.name)
        return
    try:
        os.link(source.resolve(), target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)
