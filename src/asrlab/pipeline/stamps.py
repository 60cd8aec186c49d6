"""Stamps, by which both drivers agree on what is stale.

A finished stage leaves a stamp with digests of its command, params, inputs and outputs. The stamp
is a cached DVC output too, so it comes back whenever DVC restores the stage.
"""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from asrlab.core.config import flatten
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import digest_bytes, digest_value, read_json, write_json
from asrlab.pipeline.graph import SCAN, Stage
from asrlab.pipeline.project import Project

FORMAT_VERSION = 1

Scanned = Mapping[str, bytes]  # what `scan` would write, standing in for its files


def describe_inputs(
    project: Project, stage: Stage, scanned: Scanned | None = None
) -> dict[str, Any]:
    def digest(path: str) -> str | None:
        if scanned and path in scanned:
            return digest_bytes(scanned[path])
        return project.files.digest(Path(path))

    params = sorted(flatten(project.declared(stage)))
    return {
        "cmd": stage.cmd,
        "params": {key: digest_value(_as_dvc_compares(value)) for key, value in params},
        "deps": {path: digest(path) for path in project.graph.inputs(stage)},
    }


def _as_dvc_compares(value: Any) -> Any:
    """To DVC, 25 and 25.0 are one value."""
    if isinstance(value, list):
        return [_as_dvc_compares(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_dvc_compares(item) for key, item in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def write_stamp(project: Project, stage: Stage, inputs: Mapping[str, Any]) -> None:
    outs = {out: project.files.digest(Path(out)) for out in stage.outs}
    if missing := [out for out, digest in outs.items() if digest is None]:
        raise AsrlabError(f"dvc.yaml: stage {stage.name} did not write {first_few(missing)}")
    write_json(Path(stage.stamp), {"format_version": FORMAT_VERSION, **inputs, "outs": outs})


def differences(project: Project, stage: Stage, scanned: Scanned | None = None) -> list[str]:
    """Why a stage's outputs do not follow from its inputs as they are now. Empty if they do."""
    try:
        stamp = read_json(Path(stage.stamp))
    except AsrlabError:
        return ["it has not run"]
    if stamp.get("format_version") != FORMAT_VERSION:
        return ["another release ran it"]
    now = describe_inputs(project, stage, scanned)
    now["outs"] = {out: project.files.digest(Path(out)) for out in stage.outs}
    reasons = [] if stamp["cmd"] == now["cmd"] else ["its command changed"]
    for part, label in (("params", "params"), ("deps", "inputs"), ("outs", "outputs")):
        names = sorted(now[part].keys() | stamp[part].keys())
        if changed := [n for n in names if now[part].get(n) != stamp[part].get(n)]:
            reasons.append(f"{label} changed: {first_few([_explain(n, scanned) for n in changed])}")
    return reasons


def _explain(name: str, scanned: Scanned | None) -> str:
    """Say what is behind a changed scan file, while the one on disk is still the old one."""
    if not scanned or name not in scanned or not Path(name).is_file():
        return name
    old, new = (dict(flatten(json.loads(c))) for c in (Path(name).read_bytes(), scanned[name]))
    changed = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    return first_few([key.replace("code.", "asrlab/", 1) for key in changed]) or name


def stale_stages(
    project: Project, scanned: Scanned, forced: Collection[str] = ()
) -> dict[str, str]:
    """Each stage that must or may rerun, with the reason."""
    stale = {}
    for stage in project.graph.values():
        if stage.name == SCAN:
            continue
        waits = [other.name for other in project.graph.upstream(stage) if other.name in stale]
        if stage.name in forced:
            stale[stage.name] = "it is forced"
        elif reasons := differences(project, stage, scanned):
            stale[stage.name] = "; ".join(reasons)
        elif waits:
            stale[stage.name] = f"only if the outputs of {first_few(waits)} change"
    return stale
