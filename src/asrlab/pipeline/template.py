"""The files that `asrlab init` copies, and whether a project's copies fit the installed package.

They are the repository's own: `pyproject.toml` lists them, and the build puts them in the wheel.
"""

import tomllib
from pathlib import Path

from asrlab.core.errors import AsrlabError, check_version, first_few
from asrlab.core.files import digest_bytes, digest_file, files_under, format_json, read_json
from asrlab.pipeline.code import INSTALLED

FORMAT_VERSION = 1
ORIGIN = "workflow/origin.json"  # digests of the pipeline's files as asrlab gave them

# These must agree with the code. The other files are the user's from the start.
_PIPELINE = ("Snakefile", "dvc.yaml", "workflow/", "profiles/default/")


def template_files() -> dict[str, bytes]:
    """By their names in a project."""
    if (top := INSTALLED / "template").is_dir():
        paths = [
            path for path in top.rglob("*") if "__pycache__" not in path.relative_to(top).parts
        ]
    else:  # an editable install
        top, paths = INSTALLED.parents[1], []
        build = tomllib.loads((top / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]
        for path in (top / name for name in build["targets"]["wheel"]["force-include"]):
            paths += map(Path, files_under(str(path))) if path.is_dir() else [path]
    return {p.relative_to(top).as_posix(): p.read_bytes() for p in sorted(paths) if p.is_file()}


def pipeline_digests() -> dict[str, str]:
    files = template_files().items()
    return {name: digest_bytes(content) for name, content in files if name.startswith(_PIPELINE)}


def format_origin() -> bytes:
    return format_json({"format_version": FORMAT_VERSION, "files": pipeline_digests()}).encode()


def read_origin(project: Path) -> dict[str, str]:
    origin = read_json(project / ORIGIN)
    check_version(origin.get("format_version"), FORMAT_VERSION, project / ORIGIN)
    if not isinstance(files := origin.get("files"), dict):
        raise AsrlabError(f"{project / ORIGIN}: has no `files`; restore it from git")
    return files


def outdated_files(project: Path) -> list[str]:
    """Those that asrlab has changed since the project got them. The user's edits do not count.

    Content decides, since installs from two commits can have one version number.
    """
    given = read_origin(project)
    return [
        name
        for name, digest in pipeline_digests().items()
        if digest != given.get(name)
        and not ((project / name).is_file() and digest_file(project / name) == digest)
    ]


def require_fit(project: Path) -> None:
    """A project that has its own copy of the package keeps the two in step by itself."""
    if not (project / ORIGIN).exists() or (project / "src/asrlab").is_dir():
        return
    if outdated := outdated_files(project):
        raise AsrlabError(
            f"this project was made by another version of asrlab, and its {first_few(outdated)} "
            "no longer fit the installed one. Run `asrlab init --update .`, or install the "
            "version that made it."
        )
