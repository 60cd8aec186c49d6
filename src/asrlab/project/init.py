"""`asrlab init`: a project that runs the installed package. No file of the user's is replaced."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import digest_file, write_bytes
from asrlab.pipeline.project import PARAMS
from asrlab.pipeline.template import (
    ORIGIN,
    format_origin,
    outdated_files,
    pipeline_digests,
    read_origin,
    template_files,
)
from asrlab.project.params_file import render
from asrlab.stages import paths
from asrlab.stages.params import Params

_IGNORE_FILES = (".gitignore", ".dvcignore")
_OUTPUT_FOLDERS = ("data/scan", "results/decode")  # beside those that `paths` names
_STAND_IN = ("-c", "user.name=asrlab", "-c", "user.email=asrlab@localhost")


def create_project(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise AsrlabError(f"{folder} is a file; name a folder")
    if (folder / ORIGIN).exists():
        raise AsrlabError(f"{folder} is a project already; --update renews its pipeline's files")
    if not shutil.which("git"):
        raise AsrlabError("git is not installed, and DVC needs it")
    if taken := _in_the_way(folder):
        raise AsrlabError(
            f"{folder} already has {first_few(taken)}, which the pipeline would replace. "
            "Move them, or name another folder."
        )
    files = {**_additions(folder), str(PARAMS): render(Params()).encode(), ORIGIN: format_origin()}
    _write(folder, files)
    _start_repository(folder, list(files))


def update_project(folder: Path) -> list[str]:
    """Renew the files that the installed version has changed or added, and return their names."""
    if not (folder / ORIGIN).exists():
        raise AsrlabError(f"{folder} has no {ORIGIN}, so `asrlab init` did not make it")
    given, outdated, template = read_origin(folder), outdated_files(folder), template_files()
    present = (name for name in outdated if (folder / name).exists())
    if edited := [name for name in present if digest_file(folder / name) != given.get(name)]:
        raise AsrlabError(
            f"{folder}: you have edited {first_few(edited)}, and so has this version of asrlab. "
            "Move yours aside, run this again, and then repeat your edits."
        )
    files = _additions(folder) | {name: template[name] for name in outdated}
    _write(folder, files | {ORIGIN: format_origin()})
    return list(files)


def _in_the_way(folder: Path) -> list[str]:
    """What is in the place of a pipeline file, of an output, or of a folder that holds one."""
    outputs = [str(path) for path in vars(paths).values() if isinstance(path, Path)]
    names = [*pipeline_digests(), str(PARAMS), "dvc.lock", *outputs, *_OUTPUT_FOLDERS]
    parents = sorted({str(up) for name in [*names, *template_files()] for up in Path(name).parents})
    return [
        *(name for name in names if (folder / name).exists()),
        *(name for name in parents if (folder / name).is_file()),
    ]


def _additions(folder: Path) -> dict[str, bytes]:
    """The files that the folder lacks, and its own ignore files with the lines that they lack."""
    files = {}
    for name, content in template_files().items():
        if not (path := folder / name).exists():
            files[name] = content
        elif path.name in _IGNORE_FILES:
            own = path.read_bytes()
            if lines := [line for line in content.splitlines() if line not in own.splitlines()]:
                files[name] = b"\n".join([own, *lines, b""])
    return files


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_bytes(folder / name, content)


def _start_repository(folder: Path, names: list[str]) -> None:
    """Experiments start from a commit. A repository that is there already is left to its owner."""

    def git(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)

    if (folder / ".git").exists():
        log.info("commit the new files before the first `dvc exp run`")
        return
    known = not git("-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT").returncode
    commit = [*(() if known else _STAND_IN), "commit", "--message=Start an asrlab project"]
    for arguments in (["init"], ["add", "--force", *names], commit):
        if (done := git(*arguments)).returncode:
            raise AsrlabError(
                f"{folder} has its files, but git could not commit them, which DVC needs: "
                f"{done.stderr.strip()}"
            )
    if not known:
        log.warning("`dvc exp run` needs user.name and user.email; set them with git config")
