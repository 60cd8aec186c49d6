"""Telling DVC about stages that Snakemake runs."""

import hashlib
import logging
from pathlib import Path

from asrlab.core.console import log
from asrlab.pipeline.graph import SCAN
from asrlab.pipeline.project import Project
from asrlab.pipeline.stamps import differences


def is_recorded(stamp: Path) -> bool:
    """Whether `dvc.lock` holds this stamp, and so the very run that it describes."""
    if not stamp.is_file() or not Path("dvc.lock").is_file():
        return False
    md5 = hashlib.md5(stamp.read_bytes(), usedforsecurity=False).hexdigest()
    return md5.encode() in Path("dvc.lock").read_bytes()


def record_fresh_stages(project: Project) -> None:
    """`dvc commit` every stage whose stamp holds, and no other."""
    stages = [stage for stage in project.graph.values() if stage.name != SCAN]
    fresh = [stage.name for stage in stages if not differences(project, stage)]
    if not fresh:
        return
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.ERROR)  # it would print a line for each stage
    try:
        with Repo() as repo:
            # Each call reads and writes the whole lock file, so one for all saves seconds.
            for name in ["dvc.yaml"] if len(fresh) == len(stages) else [SCAN, *fresh]:
                repo.commit(name, force=True, relink=False)
    except DvcException as error:
        log.warning("the results are complete, but DVC could not record them: %s", error)
