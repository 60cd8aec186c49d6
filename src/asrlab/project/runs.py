"""Finding a finished run by name: a folder, a DVC experiment or a git revision."""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrlab.core.config import flatten
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.core.yaml import read_yaml
from asrlab.pipeline.project import PARAMS, require_project
from asrlab.scoring.comparison import Run
from asrlab.scoring.outcomes import read_outcomes, read_params
from asrlab.stages import paths

WORKSPACE = "workspace"  # DVC's name for the project as it stands

_KINDS = "Name a results folder, a git revision or a finished experiment from `dvc exp list`."


def load_run(name: str, decoder: str | None = None) -> Run:
    """With `decoder`, or else the run's first. A folder that holds results wins over a revision."""
    if name == WORKSPACE:
        require_project()
    project = Path() if name == WORKSPACE else Path(name)
    # In this order, since a project may keep a corpus list of the same name at its top.
    for folder in (project / paths.OUTCOMES.parent, project):
        if name and (folder / paths.OUTCOMES.name).is_file():
            run = _read(name, folder, decoder)
            if folder != project and (project / PARAMS).is_file():
                _require_current(run, read_yaml(project / PARAMS))
            return run
    with tempfile.TemporaryDirectory() as temporary, blame(name):
        copy = Path(temporary)
        if not _check_out(name, copy):
            if name and project.is_dir():
                raise AsrlabError(
                    f"has no {paths.OUTCOMES.name}. Run the pipeline there, or `dvc pull`."
                )
            raise AsrlabError(f"there is no such run here. {_KINDS}")
        run, written = _read(name, copy, decoder), read_yaml(copy / PARAMS)
    _require_current(run, written)
    return run


def _read(name: str, folder: Path, decoder: str | None) -> Run:
    params = read_params(folder / paths.RUN_PARAMS.name)
    if not (outcomes := read_outcomes(folder / paths.OUTCOMES.name)):
        raise AsrlabError(f"{folder / paths.OUTCOMES.name}: is empty; run `score` again")
    return Run(name, params, outcomes, decoder or next(iter(outcomes))[1])


def _require_current(run: Run, written: Mapping[str, Any]) -> None:
    """A run that stopped before `score` still holds the scores of the run before it."""
    if changed := [key for key, value in flatten(written) if run.params.get(key, value) != value]:
        raise AsrlabError(
            f"{run.name}: its scores are from other params than its {PARAMS} has "
            f"({first_few(changed)}). Run it to the end first."
        )


def _check_out(name: str, folder: Path) -> bool:
    """Copy a revision's files from DVC's cache or remote. False if there is no such revision."""
    from dvc.exceptions import DvcException, NotDvcRepoError
    from dvc.repo import Repo
    from dvc.scm import NoSCM, RevError, resolve_rev

    logging.getLogger("dvc").setLevel(logging.ERROR)
    try:
        with Repo() as repo:
            if isinstance(repo.scm, NoSCM) or not name:
                return False
            # The second step refuses a file or a folder of a commit, such as HEAD:results.
            revision = resolve_rev(repo.scm, resolve_rev(repo.scm, name) + "^{commit}")
        with Repo(repo.root_dir, rev=revision) as past:
            for path in (paths.OUTCOMES, paths.RUN_PARAMS, PARAMS):
                _copy(past.dvcfs, path, folder)
    except RevError as error:
        if "ambiguous" in str(error):
            raise AsrlabError("several experiments have this name; give its hash") from None
        return False
    except NotDvcRepoError:
        return False
    except DvcException as error:
        raise AsrlabError(f"DVC cannot read it: {error}") from None
    return True


def _copy(files: Any, path: Path, folder: Path) -> None:
    source = f"/{path.as_posix()}"
    info = files.info(source) if files.exists(source) else None
    if not info or ("dvc_info" in info and not info.get("md5")):  # declared, but never made
        raise AsrlabError(f"does not record {path}. Run the pipeline, and commit dvc.lock.")
    try:
        (folder / path.name).write_bytes(files.read_bytes(source))
    except FileNotFoundError:
        raise AsrlabError(
            f"its {path} is not in DVC's cache or on the remote. Where it ran, use `dvc push` or "
            "`dvc exp push`; here, `dvc fetch --all-commits` or `dvc exp pull`."
        ) from None
