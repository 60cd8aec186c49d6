"""`asrlab init`: making a project that runs the installed package, and updating one."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import atomic, digest_file, write_bytes
from asrlab.core.yaml import parse_yaml
from asrlab.pipeline.graph import read_graph
from asrlab.pipeline.locks import lock_project
from asrlab.pipeline.project import PARAMS
from asrlab.pipeline.template import (
    ORIGIN,
    format_origin,
    outdated_files,
    pipeline_digests,
    read_origin,
    template_files,
)
from asrlab.project.migration import migrate_params
from asrlab.project.params_file import render
from asrlab.stages.params import Params

_IGNORE_FILES = (".gitignore", ".dvcignore")
_FALLBACK_GIT_IDENTITY = ("-c", "user.name=asrlab", "-c", "user.email=asrlab@localhost")


def create_project(folder: Path) -> None:
    """Write a new project into `folder`, and commit it. No file of the user's is replaced."""
    if folder.exists() and not folder.is_dir():
        raise AsrlabError(f"{folder} is a file; name a folder")
    if (folder / ORIGIN).exists():
        raise AsrlabError(f"{folder} is a project already; --update renews its pipeline's files")
    if not shutil.which("git"):
        raise AsrlabError("git is not installed, and DVC needs it")
    params_text = render(Params())
    conflicts = _conflicting_paths(folder, params_text)
    if conflicts:
        raise AsrlabError(
            f"{folder} already has {first_few(conflicts)}, which the pipeline would replace. "
            "Move them, or name another folder."
        )
    files = _missing_template_files(folder)
    files[str(PARAMS)] = params_text.encode()
    files[ORIGIN] = format_origin()
    _write_files(folder, files)
    _start_repository(folder, list(files))


def update_project(folder: Path) -> list[str]:
    """Fit a project to the installed version, and return the names of the files that changed.

    `params.yaml` is migrated. In a project that `init` made, the pipeline's files are renewed too;
    a checkout gets those from git. Every check comes before the first write.
    """
    made_by_init = (folder / ORIGIN).exists()
    if not made_by_init and not (folder / "dvc.yaml").is_file():
        raise AsrlabError(f"{folder} has no dvc.yaml; name the top folder of a project or checkout")
    files = {}
    if made_by_init:
        files = _renewed_template_files(folder)
    params_content: bytes | None
    if (folder / PARAMS).exists():
        params_content = migrate_params(folder / PARAMS)
    else:
        params_content = render(Params()).encode()

    changed = list(files)
    with contextlib.chdir(folder), lock_project():
        _write_files(Path(), files)
        if params_content is not None:
            _write_params(params_content)
            changed.append(str(PARAMS))
        if made_by_init:
            write_bytes(Path(ORIGIN), format_origin())
    return changed


def _write_params(content: bytes) -> None:
    """Replace the content of `params.yaml`, keeping its permissions and any symbolic link to it."""
    target = PARAMS.resolve()
    with atomic(target) as partial:
        partial.write_bytes(content)
        if target.exists():
            shutil.copymode(target, partial)


def _renewed_template_files(folder: Path) -> dict[str, bytes]:
    """Return the files that the installed version has changed or added, by name.

    Refuses to go on if the user has edited one of them too.
    """
    original_digests = read_origin(folder)
    outdated = outdated_files(folder)
    present = [name for name in outdated if (folder / name).exists()]
    edited = [name for name in present if digest_file(folder / name) != original_digests.get(name)]
    if edited:
        raise AsrlabError(
            f"{folder}: you have edited {first_few(edited)}, and so has this version of asrlab. "
            "Move yours aside, run this again, and then repeat your edits."
        )
    template = template_files()
    return _missing_template_files(folder) | {name: template[name] for name in outdated}


def _conflicting_paths(folder: Path, params_text: str) -> list[str]:
    """Return the paths in `folder` that a new project, or its first run, would replace.

    These are pipeline files, outputs, and files that stand where a folder is needed.
    """
    names = [*pipeline_digests(), str(PARAMS), "dvc.lock", *_declared_outputs(params_text)]
    needed_folders: set[str] = set()
    for name in [*names, *template_files()]:
        needed_folders.update(map(str, Path(name).parents))
    taken = [name for name in names if (folder / name).exists()]
    not_folders = [name for name in sorted(needed_folders) if (folder / name).is_file()]
    return taken + not_folders


def _declared_outputs(params_text: str) -> list[str]:
    """Return the outputs that the template's `dvc.yaml` declares, given these params.

    The cells of a matrix stage depend on the params, so the folder that holds them stands for all.
    """
    with tempfile.TemporaryDirectory() as temporary:
        dvc_yaml = Path(temporary, "dvc.yaml")
        dvc_yaml.write_bytes(template_files()["dvc.yaml"])
        graph = read_graph(dvc_yaml, parse_yaml(params_text, PARAMS))
    outputs = set()
    for stage in graph.values():
        for output in stage.outs:
            if stage.item:
                outputs.add(str(Path(output).parent))
            else:
                outputs.add(output)
    return sorted(outputs)


def _missing_template_files(folder: Path) -> dict[str, bytes]:
    """Return the template's files that `folder` lacks, and its ignore files with lines added."""
    files = {}
    for name, content in template_files().items():
        path = folder / name
        if not path.exists():
            files[name] = content
        elif path.name in _IGNORE_FILES:
            existing = path.read_bytes()
            new_lines = [line for line in content.splitlines() if line not in existing.splitlines()]
            if new_lines:
                files[name] = b"\n".join([existing, *new_lines, b""])
    return files


def _write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_bytes(folder / name, content)


def _start_repository(folder: Path, names: list[str]) -> None:
    """Commit the files `names` to a new git repository, since DVC's experiments need a commit.

    A repository that exists already is left to its owner.
    """

    def git(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)

    if (folder / ".git").exists():
        log.info("commit the new files before the first `dvc exp run`")
        return
    has_identity = git("-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT").returncode == 0
    commit = ["commit", "--message=Start an asrlab project"]
    if not has_identity:
        commit = [*_FALLBACK_GIT_IDENTITY, *commit]
    for arguments in (["init"], ["add", "--force", *names], commit):
        result = git(*arguments)
        if result.returncode:
            raise AsrlabError(
                f"{folder} has its files, but git could not commit them, which DVC needs: "
                f"{result.stderr.strip()}"
            )
    if not has_identity:
        log.warning("`dvc exp run` needs user.name and user.email; set them with git config")
