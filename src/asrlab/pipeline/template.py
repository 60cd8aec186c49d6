"""The files that `asrlab init` copies, and whether a project's copies fit the installed package.

They are the repository's own: `pyproject.toml` lists them, and the build puts them in the wheel.
"""

import tomllib
from pathlib import Path

from asrlab.core.errors import AsrlabError, check_version, first_few
from asrlab.core.files import digest_bytes, digest_file, files_under, format_json, read_json
from asrlab.pipeline.code import INSTALLED

FORMAT_VERSION = 1
ORIGIN = "workflow/origin.json"  # digests of the pipeline's files as `asrlab init` wrote them

# The pipeline's files must agree with the code. The other copied files are the user's to change.
_PIPELINE_FILES = ("Snakefile", "dvc.yaml", "workflow/", "profiles/default/")


def template_files() -> dict[str, bytes]:
    """Return the content of each file that a new project gets, by its path in the project."""
    top = INSTALLED / "template"
    if top.is_dir():  # installed from a wheel
        paths = [
            path for path in top.rglob("*") if "__pycache__" not in path.relative_to(top).parts
        ]
    else:  # an editable install
        top = INSTALLED.parents[1]
        paths = _template_paths_in_checkout(top)
    files = sorted(path for path in paths if path.is_file())
    return {file.relative_to(top).as_posix(): file.read_bytes() for file in files}


def _template_paths_in_checkout(checkout: Path) -> list[Path]:
    """List the files of a checkout that its `pyproject.toml` would put in a wheel's template."""
    pyproject = tomllib.loads((checkout / "pyproject.toml").read_text("utf-8"))
    paths: list[Path] = []
    for name in pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]:
        path = checkout / name
        if path.is_dir():
            paths += map(Path, files_under(str(path)))
        else:
            paths.append(path)
    return paths


def pipeline_digests() -> dict[str, str]:
    """Digest the installed version of each file that must agree with the code, by its path."""
    return {
        name: digest_bytes(content)
        for name, content in template_files().items()
        if name.startswith(_PIPELINE_FILES)
    }


def format_origin() -> bytes:
    """Return the content of `workflow/origin.json` for a project that is made or updated now."""
    return format_json({"format_version": FORMAT_VERSION, "files": pipeline_digests()}).encode()


def read_origin(project: Path) -> dict[str, str]:
    """Return the digests that the pipeline's files had when `asrlab init` wrote them, by path."""
    origin = read_json(project / ORIGIN)
    check_version(origin.get("format_version"), FORMAT_VERSION, project / ORIGIN)
    digests = origin.get("files")
    if not isinstance(digests, dict):
        raise AsrlabError(f"{project / ORIGIN}: has no `files`; restore it from git")
    return digests


def outdated_files(project: Path) -> list[str]:
    """List the pipeline's files that asrlab has changed since the project got them.

    The user's own edits do not count. Content decides, since installs from two commits can have
    one version number.
    """
    original_digests = read_origin(project)
    outdated = []
    for name, installed_digest in pipeline_digests().items():
        if installed_digest == original_digests.get(name):
            continue
        file = project / name
        was_updated_by_hand = file.is_file() and digest_file(file) == installed_digest
        if not was_updated_by_hand:
            outdated.append(name)
    return outdated


def require_fit(project: Path) -> None:
    """Refuse a project whose pipeline files are from another version of asrlab.

    A checkout is exempt: it has its own copy of the package, and git keeps the two in step.
    """
    if not (project / ORIGIN).exists() or (project / "src/asrlab").is_dir():
        return
    outdated = outdated_files(project)
    if outdated:
        raise AsrlabError(
            f"this project was made by another version of asrlab, and its {first_few(outdated)} "
            "no longer fit the installed one. Run `asrlab init --update .`, or install the "
            "version that made it."
        )
