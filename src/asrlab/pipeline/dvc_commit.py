"""Recording in `dvc.lock` and DVC's cache the stages that Snakemake has run.

`dvc commit` does the same, but overwrites `dvc.lock` in place, so that a kill or a full disk leaves
it cut short. Here the lock is replaced whole, or not at all.
"""

import logging
import shutil
from collections.abc import Sequence
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import atomic
from asrlab.pipeline.dvc_lock import LOCK_FILE
from asrlab.pipeline.graph import SCAN
from asrlab.pipeline.project import PARAMS, STATE, Project
from asrlab.pipeline.stamps import unrecorded_stages

_DAMAGED_LOCK = STATE / "damaged-dvc.lock"
_LOCK_SCHEMA = "2.0"


def commit_fresh_stages() -> None:
    """Record each up-to-date stage that `dvc.lock` lacks, by the params that are now on disk.

    Where DVC cannot work at all, as outside a git repository, this is only a warning.
    """
    from dvc.exceptions import DvcException

    try:
        params_content = PARAMS.read_bytes()
        project = Project()
        names = unrecorded_stages(project)
        if names:
            _commit([SCAN, *names], params_content)
    except (AsrlabError, DvcException) as error:
        log.warning("%s is behind the results, as DVC could not record them: %s", LOCK_FILE, error)
    except OSError as error:
        raise AsrlabError(
            f"{LOCK_FILE} is behind the results, as DVC could not record them: {error}. "
            "Run again before you commit or push; no stage will be repeated."
        ) from None


def _commit(names: Sequence[str], params_content: bytes) -> None:
    """Copy these stages' outputs to DVC's cache, and then put their entries into `dvc.lock`.

    `params_content` is `params.yaml` as it was when the stages were found up to date.
    """
    from dvc.repo import Repo, lock_repo
    from dvc.stage.serialize import to_lockfile

    logging.getLogger("dvc").setLevel(logging.ERROR)
    with Repo() as repo, lock_repo(repo):
        _set_aside_damaged_lock(repo)
        entries = {}
        for stage in repo.stage.collect("dvc.yaml"):
            if stage.name in names:
                stage.save()
                stage.commit(relink=False)
                _require_cached(stage)
                entries.update(to_lockfile(stage))
        # DVC has read the params by itself, and must not file these outputs under new values.
        if PARAMS.read_bytes() != params_content:
            raise AsrlabError(f"{PARAMS} has just been edited")
        _write_entries(entries)


def _require_cached(stage: Any) -> None:
    """Raise if DVC's cache lacks an output of the stage. DVC only logs a copy that fails."""
    for output in stage.outs:
        if output.use_cache and output.changed_cache():
            raise OSError(f"{output} could not be copied to DVC's cache; is the disk full?")


def _set_aside_damaged_lock(repo: Any) -> None:
    """Move `dvc.lock` away if DVC cannot read it, since DVC then refuses to do anything."""
    from dvc.dvcfile import Lockfile
    from dvc.utils.serialize import EncodingError
    from dvc.utils.strictyaml import YAMLSyntaxError, YAMLValidationError

    try:
        Lockfile(repo, str(LOCK_FILE.absolute())).load()
    except (EncodingError, YAMLSyntaxError, YAMLValidationError):
        LOCK_FILE.replace(_DAMAGED_LOCK)
        log.warning("%s was damaged, and is written anew; see %s", LOCK_FILE, _DAMAGED_LOCK)


def _write_entries(entries: dict[str, Any]) -> None:
    """Replace these stages' entries in `dvc.lock` atomically, in DVC's own layout."""
    from dvc.utils.serialize import modify_yaml

    with atomic(LOCK_FILE) as partial:
        if LOCK_FILE.exists():
            shutil.copy(LOCK_FILE, partial)
        with modify_yaml(partial) as lock:
            lock.setdefault("schema", _LOCK_SCHEMA)
            lock.setdefault("stages", {})
            lock["stages"].update(entries)
