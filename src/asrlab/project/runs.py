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

_WHAT_TO_NAME = (
    "Name a results folder, a git revision or a finished experiment from `dvc exp list`."
)


def load_run(name: str, decoder: str | None = None) -> Run:
    """Read the scores and params of a run, for `decoder` or else for the run's first decoder.

    `name` is `workspace`, a project, a results folder, a DVC experiment or a git revision. A folder
    that holds results wins over a revision of the same name.
    """
    folder = Path(name)
    if name == WORKSPACE:
        require_project()
        folder = Path()
    # A project comes first, since it may keep a corpus list named like the outcomes at its top.
    if name and (folder / paths.OUTCOMES).is_file():
        run = _read_results(name, folder / paths.OUTCOMES.parent, decoder)
        if (folder / PARAMS).is_file():
            _require_current(run, read_yaml(folder / PARAMS))
        return run
    if name and (folder / paths.OUTCOMES.name).is_file():
        return _read_results(name, folder, decoder)
    return _load_revision(name, decoder, is_folder=bool(name) and folder.is_dir())


def _load_revision(name: str, decoder: str | None, is_folder: bool) -> Run:
    """Read a run from git and DVC. `is_folder`: `name` is also a folder without results."""
    with tempfile.TemporaryDirectory() as temporary, blame(name):
        copy = Path(temporary)
        if not _copy_revision(name, copy):
            if is_folder:
                raise AsrlabError(
                    f"has no {paths.OUTCOMES.name}. Run the pipeline there, or `dvc pull`."
                )
            raise AsrlabError(f"there is no such run here. {_WHAT_TO_NAME}")
        run = _read_results(name, copy, decoder)
        committed_params = read_yaml(copy / PARAMS)
    _require_current(run, committed_params)
    return run


def _read_results(name: str, folder: Path, decoder: str | None) -> Run:
    """Read the run whose `utterances.jsonl` and `params.json` are in `folder`."""
    params = read_params(folder / paths.RUN_PARAMS.name)
    outcomes = read_outcomes(folder / paths.OUTCOMES.name)  # by set and decoder
    if not outcomes:
        raise AsrlabError(f"{folder / paths.OUTCOMES.name}: is empty; run `score` again")
    _, first_decoder = next(iter(outcomes))
    return Run(name, params, outcomes, decoder or first_decoder)


def _require_current(run: Run, params: Mapping[str, Any]) -> None:
    """Refuse scores that came from other values than `params`, the content of `params.yaml`.

    A run that stopped before `score` still holds the scores of the run before it.
    """
    changed = [key for key, value in flatten(params) if run.params.get(key, value) != value]
    if changed:
        raise AsrlabError(
            f"{run.name}: its scores are from other params than its {PARAMS} has "
            f"({first_few(changed)}). Run it to the end first."
        )


def _copy_revision(name: str, folder: Path) -> bool:
    """Copy a revision's scores and params into `folder`. Return False if there is no such revision.

    The files come from git, and from DVC's cache or remote.
    """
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
                _copy_file(past.dvcfs, path, folder)
    except RevError as error:
        if "ambiguous" in str(error):
            raise AsrlabError("several experiments have this name; give its hash") from None
        return False
    except NotDvcRepoError:
        return False
    except DvcException as error:
        raise AsrlabError(f"DVC cannot read it: {error}") from None
    return True


def _copy_file(files: Any, path: Path, folder: Path) -> None:
    """Copy the project's file `path` into `folder`. `files` is DVC's file system of a revision."""
    source = f"/{path.as_posix()}"
    info = files.info(source) if files.exists(source) else None
    # An output that dvc.yaml declares is listed even if it was never made, but has no hash then.
    if not info or ("dvc_info" in info and not info.get("md5")):
        raise AsrlabError(f"does not record {path}. Run the pipeline, and commit dvc.lock.")
    try:
        (folder / path.name).write_bytes(files.read_bytes(source))
    except FileNotFoundError:
        raise AsrlabError(
            f"its {path} is not in DVC's cache or on the remote. Where it ran, use `dvc push` or "
            "`dvc exp push`; here, `dvc fetch --all-commits` or `dvc exp pull`."
        ) from None
