"""Comparing `dvc.lock` with the project's files, without importing DVC, which takes a second.

For each stage, `dvc.lock` has the command, the params' values, and the MD5 of every dependency and
output. It decides which outputs `dvc push` sends and `dvc pull` brings.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_text
from asrlab.core.yaml import parse_yaml
from asrlab.pipeline.graph import Stage
from asrlab.pipeline.project import PARAMS, Project

LOCK_FILE = Path("dvc.lock")

# The content that the `scan` stage would write, by path. It stands in for those files on disk.
Scanned = Mapping[str, bytes]


def is_recorded(project: Project, stage: Stage, scanned: Scanned | None = None) -> bool:
    """Return whether `dvc.lock` has the stage as it now stands, so that DVC finds it up to date."""
    entry = _entry_with_present_inputs(project, stage, scanned)
    return entry is not None and entry["outs"] == _output_md5s(project, stage)


def params_of_present_outputs(project: Project, stage: Stage) -> dict[str, Any] | None:
    """Return the params with which, by `dvc.lock`, the inputs on disk gave the outputs on disk.

    They need not be those of `params.yaml`. Returns None if the lock names other files.
    """
    entry = _entries(project).get(stage.name)
    if entry is None or entry["cmd"] != stage.cmd:
        return None
    if entry["deps"] != {path: _md5(project, path) for path in stage.deps}:
        return None
    if entry["outs"] != _output_md5s(project, stage):
        return None
    return dict(entry["params"])


def _output_md5s(project: Project, stage: Stage) -> dict[str, str | None]:
    """Return DVC's hash of each of the stage's outputs, and of its stamp if it has one."""
    outputs = list(stage.outs)
    if Path(stage.stamp).exists():
        outputs.append(stage.stamp)
    return {path: _md5(project, path) for path in outputs}


def records_run(project: Project, stage: Stage, stamp: Path) -> bool:
    """Return whether `dvc.lock` has the stage's present inputs, with `stamp` as their result.

    Unlike `is_recorded`, this works after DVC has deleted the outputs to run the stage.
    """
    entry = _entry_with_present_inputs(project, stage)
    if entry is None:
        return False
    return bool(entry["outs"].get(stage.stamp) == _file_md5(stamp))


def records_output(project: Project, stage: Stage, output: str) -> bool:
    """Return whether `dvc.lock` has one output of the stage with its present content."""
    entry = _entries(project).get(stage.name)
    return entry is not None and entry["outs"].get(output) == _md5(project, output)


def _entry_with_present_inputs(
    project: Project, stage: Stage, scanned: Scanned | None = None
) -> dict[str, Any] | None:
    """Return the stage's entry in the lock, unless its command, params or dependencies differ."""
    entry = _entries(project).get(stage.name)
    if entry is None or entry["cmd"] != stage.cmd or entry["params"] != project.declared(stage):
        return None
    if entry["deps"] != {path: _md5(project, path, scanned) for path in stage.deps}:
        return None
    return entry


def _entries(project: Project) -> dict[str, dict[str, Any]]:
    """Return the lock's entries by stage name. A missing or damaged lock has none."""
    try:
        entries: dict[str, dict[str, Any]] = project.files.remember(
            "lock", LOCK_FILE, lambda path: _parse_entries(read_text(path))
        )
    except (AsrlabError, OSError):
        return {}
    return entries


@lru_cache(maxsize=1)
def _parse_entries(text: str) -> dict[str, dict[str, Any]]:
    """Return each stage's `cmd`, `params` by key, and MD5s of `deps` and `outs` by path."""
    entries = {}
    try:
        for name, entry in parse_yaml(text, LOCK_FILE)["stages"].items():
            entries[name] = {
                "cmd": entry["cmd"],
                "params": entry.get("params", {}).get(str(PARAMS), {}),
                "deps": {file["path"]: file["md5"] for file in entry.get("deps", [])},
                "outs": {file["path"]: file["md5"] for file in entry.get("outs", [])},
            }
    except (AsrlabError, AttributeError, KeyError, TypeError):  # cut short, or a merge conflict
        return {}
    return entries


def _md5(project: Project, path: str, scanned: Scanned | None = None) -> str | None:
    """Return DVC's hash of a file or a folder, or None if there is nothing at `path`.

    A folder's hash is the MD5 of a JSON list of its files and their MD5s, followed by ".dir".
    """
    if scanned and path in scanned:
        return _bytes_md5(scanned[path])
    if os.path.isfile(path):
        return str(project.files.remember("md5", path, _file_md5))
    if not os.path.isdir(path):
        return None
    listing = [
        {"md5": _md5(project, f"{path}/{name}"), "relpath": name}
        for name in sorted(files_in_output(path))
    ]
    return _bytes_md5(json.dumps(listing).encode()) + ".dir"


def files_in_output(folder: str) -> Iterator[str]:
    """Yield the files below a folder, relative to it, but for timestamps and half-written files.

    Those are what the template's `.dvcignore` names. Patterns that a user adds are not read.
    """
    for parent, _, names in os.walk(folder):
        for name in names:
            if name != ".snakemake_timestamp" and not Path(name).match(".*.partial"):
                yield Path(parent, name).relative_to(folder).as_posix()


def _bytes_md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def _file_md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
