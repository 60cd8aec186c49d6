"""Stamps, by which both drivers agree on what is stale.

A finished stage leaves a stamp: a JSON file with its command (`cmd`), and digests of its `params`,
input files (`deps`) and outputs (`outs`). `files` lists what it wrote into each output that is a
folder. The stamp is a DVC output too, so it comes back whenever DVC restores the stage.

A stage is up to date if its stamp fits the project as it now stands. It is also up to date if its
entry in `dvc.lock` does, which is how the user's `dvc commit` counts for Snakemake.
"""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from asrlab.core.config import flatten
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import digest_bytes, digest_value, read_json, write_json
from asrlab.pipeline.dvc_lock import Scanned, files_in_output, is_recorded
from asrlab.pipeline.graph import SCAN, Stage
from asrlab.pipeline.project import Project

FORMAT_VERSION = 1

_INPUT_PARTS = ("cmd", "params", "deps")
_PART_LABELS = {"params": "params", "deps": "inputs", "outs": "outputs"}  # as messages name them


def describe_inputs(
    project: Project, stage: Stage, scanned: Scanned | None = None
) -> dict[str, Any]:
    """Return the `cmd`, `params` and `deps` of a stamp for the stage as it would run now.

    A missing file has the digest None. `scanned` stands in for the files of the `scan` stage.
    """
    deps: dict[str, str | None] = {}
    for path in project.graph.inputs(stage):
        if scanned and path in scanned:
            deps[path] = digest_bytes(scanned[path])
        else:
            deps[path] = project.files.digest(Path(path))
    return {"cmd": stage.cmd, "params": digest_params(project.declared(stage)), "deps": deps}


def digest_params(declared: Mapping[str, Any]) -> dict[str, str]:
    """Return the `params` of a stamp: a digest of each value in `declared`, by its dotted key."""
    values = sorted(flatten(declared))
    return {key: digest_value(_whole_floats_as_ints(value)) for key, value in values}


def inputs_key(stamp: Mapping[str, Any]) -> str:
    """Return one digest of the inputs in a stamp, or in a result of `describe_inputs`."""
    return digest_value({part: stamp[part] for part in _INPUT_PARTS})


def _whole_floats_as_ints(value: Any) -> Any:
    """Turn 25.0 into 25, at any depth, because to DVC the two are one value."""
    if isinstance(value, list):
        return [_whole_floats_as_ints(item) for item in value]
    if isinstance(value, dict):
        return {key: _whole_floats_as_ints(item) for key, item in value.items()}
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def digest_outputs(project: Project, stage: Stage) -> dict[str, str | None]:
    """Return the digest of each output by its path, or None for one that is missing."""
    return {path: project.files.digest(Path(path)) for path in stage.outs}


def write_stamp(project: Project, stage: Stage, inputs: Mapping[str, Any]) -> None:
    """Record that the stage's present outputs follow from `inputs`, from `describe_inputs`."""
    outputs = digest_outputs(project, stage)
    missing = [path for path, digest in outputs.items() if digest is None]
    if missing:
        raise AsrlabError(f"dvc.yaml: stage {stage.name} did not write {first_few(missing)}")
    files = {path: sorted(files_in_output(path)) for path in stage.outs if Path(path).is_dir()}
    stamp = {"format_version": FORMAT_VERSION, **inputs, "outs": outputs, "files": files}
    write_json(Path(stage.stamp), stamp)


def read_stamp(stage: Stage) -> dict[str, Any] | None:
    """Return the stage's stamp, or None if it has none that this version can read."""
    try:
        stamp = read_json(Path(stage.stamp))
    except AsrlabError:
        return None
    if stamp.get("format_version") != FORMAT_VERSION:
        return None
    return stamp


def differences(project: Project, stage: Stage, scanned: Scanned | None = None) -> list[str]:
    """Return the reasons why a stage is stale, which are none if it is up to date."""
    reasons = stamp_differences(project, stage, scanned)
    if reasons and is_recorded(project, stage, scanned):
        return []
    return reasons


def stamp_differences(project: Project, stage: Stage, scanned: Scanned | None = None) -> list[str]:
    """Return what has changed since the stage wrote its stamp, such as "params changed: lr"."""
    stamp = read_stamp(stage)
    if stamp is None:
        return ["another release ran it" if Path(stage.stamp).exists() else "it has not run"]
    present = describe_inputs(project, stage, scanned)
    present["outs"] = digest_outputs(project, stage)
    reasons = []
    if stamp["cmd"] != present["cmd"]:
        reasons.append("its command changed")
    for part, label in _PART_LABELS.items():
        changed = _changed_keys(stamp[part], present[part])
        if changed:
            causes = [_cause_of_change(name, scanned) for name in changed]
            reasons.append(f"{label} changed: {first_few(causes)}")
    return reasons


def _changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))


def _cause_of_change(name: str, scanned: Scanned | None) -> str:
    """For a file of the `scan` stage, name the code or data behind its change. Else return `name`.

    The cause is known only until `scan` has replaced the old file.
    """
    if not scanned or name not in scanned or not Path(name).is_file():
        return name
    old_digests = dict(flatten(json.loads(Path(name).read_bytes())))
    new_digests = dict(flatten(json.loads(scanned[name])))
    causes = []
    for key in _changed_keys(old_digests, new_digests):
        if key.startswith("code."):
            causes.append("asrlab/" + key.removeprefix("code."))
        else:
            causes.append(key.removeprefix("params."))
    return first_few(causes) or name


def stale_stages(
    project: Project, scanned: Scanned, forced: Collection[str] = ()
) -> dict[str, str]:
    """Return the reason for each stage that must rerun, or may because an earlier one does."""
    stale: dict[str, str] = {}
    for stage in project.graph.values():
        if stage.name == SCAN:
            continue
        if stage.name in forced:
            stale[stage.name] = "it is forced"
            continue
        reasons = differences(project, stage, scanned)
        stale_earlier = [s.name for s in project.graph.upstream(stage) if s.name in stale]
        if reasons:
            stale[stage.name] = "; ".join(reasons)
        elif stale_earlier:
            stale[stage.name] = f"only if the outputs of {first_few(stale_earlier)} change"
    return stale


def unrecorded_stages(project: Project, scanned: Scanned | None = None) -> list[str]:
    """Return the stages that are up to date by their stamps, but not in `dvc.lock`.

    While there are any, `dvc push` shares older outputs than those in the project.
    """
    return [
        stage.name
        for stage in project.graph.values()
        if not stamp_differences(project, stage, scanned)
        and not is_recorded(project, stage, scanned)
    ]
