"""The stages that `dvc.yaml` declares, with its `${...}` and `matrix` filled in from the params.

DVC's own resolver takes a second to import, and every stage needs the graph. A test compares the
two.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.core.yaml import read_yaml

SCAN = "scan"  # the pipeline's own first step, which has no module in stages/ and no stamp
STAMPS = ".stamps"  # the folder in which each finished stage records its inputs and outputs
PART_MARK = "+"  # in the name of a job that does a part of a stage: `manifests+3-of-8`

_LAUNCHER = "workflow/launch.py"
_PLACEHOLDER = re.compile(r"\$\{([\w.]+)\}")


@dataclass(frozen=True)
class Stage:
    """One entry of `dvc.yaml`, or one cell of an entry's `matrix`."""

    rule: str  # the entry's name, which is also that of its Snakemake rule and of its module
    item: Mapping[str, str]  # its cell of the matrix, such as {"set": "dev", "decoder": "greedy"}
    cmd: str
    params: tuple[str, ...]  # dotted keys of params.yaml
    deps: tuple[str, ...]  # paths relative to the project
    outs: tuple[str, ...]  # with its metrics and plots, and without its stamp

    @property
    def name(self) -> str:
        """The stage's name as DVC spells it: `train`, or `decode@dev-greedy`."""
        if not self.item:
            return self.rule
        return f"{self.rule}@{'-'.join(self.item.values())}"

    @property
    def stamp(self) -> str:
        """The file in which the finished stage records digests of its inputs and outputs."""
        return f"{STAMPS}/{self.name}.json"

    @property
    def has_module(self) -> bool:
        """Whether the launcher runs a module's `run(job)` for it. Any command is a DVC stage."""
        return self.rule != SCAN and _LAUNCHER in self.cmd

    @property
    def scan_file(self) -> str:
        """The file in which `scan` digests the stage's code. A matrix's cells share one."""
        return f"data/scan/{self.rule}.json"


def is_inside(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(f"{folder}/")


def is_declared(key: str, declared_keys: Iterable[str]) -> bool:
    """Return whether a param's dotted `key`, or a section that holds it, is in `declared_keys`."""
    return any(key == declared or key.startswith(f"{declared}.") for declared in declared_keys)


def _reads_output_of(stage: Stage, other: Stage) -> bool:
    pairs = product(stage.deps, other.outs)
    return any(is_inside(dep, out) or is_inside(out, dep) for dep, out in pairs)


class Graph(dict[str, Stage]):
    """Stages by name, each after those that it depends on."""

    def upstream(self, stage: Stage) -> list[Stage]:
        """Return the stages whose outputs `stage` reads."""
        return [other for other in self.values() if _reads_output_of(stage, other)]

    def params_leading_to(self, stage: Stage) -> set[str]:
        """Return the keys that `stage` declares, and those of all stages that lead to it."""
        found = {stage.name: stage}
        pending = [stage]
        while pending:
            for earlier in self.upstream(pending.pop()):
                if earlier.name not in found:
                    found[earlier.name] = earlier
                    pending.append(earlier)
        return {key for member in found.values() for key in member.params}

    def inputs(self, stage: Stage) -> list[str]:
        """Return a stage's dependencies, with a folder of several outputs replaced by those."""
        all_outs = [out for other in self.values() for out in other.outs]
        inputs = []
        for dep in stage.deps:
            outs_inside = [out for out in all_outs if is_inside(out, dep)]
            inputs += outs_inside or [dep]
        return inputs

    def parts(self, path: str) -> list[str]:
        """Return the files below `path` that stages depend on, or `path` itself if there is none.

        Snakemake links rules by equal names, so it must know such a folder by those files.
        """
        all_deps = {dep for stage in self.values() for dep in stage.deps}
        deps_inside = sorted(dep for dep in all_deps if is_inside(dep, path) and dep != path)
        return deps_inside or [path]

    def scan_files(self) -> list[str]:
        """Return the files in `scan`'s output folder that stages depend on."""
        return self.parts(*self[SCAN].outs)


def look_up(values: Mapping[str, Any], key: str) -> Any:
    """Return the value under a dotted key of the params, such as `vocab.unit`."""
    found: Any = values
    for part in key.split("."):
        if not isinstance(found, Mapping) or part not in found:
            raise AsrlabError(
                f"params.yaml: {key} is missing. `asrlab init --update .` adds missing keys with "
                "their defaults, and keeps your values and comments."
            )
        found = found[part]
    return found


def read_graph(path: Path, params: Mapping[str, Any]) -> Graph:
    """Read the `dvc.yaml` at `path`, and fill in its placeholders from `params`."""
    graph = Graph()
    for rule, entry in read_yaml(path)["stages"].items():
        axes = {axis: _fill(values, params) for axis, values in entry.get("matrix", {}).items()}
        for cell in product(*axes.values()):
            item = dict(zip(axes, map(str, cell), strict=True))
            stage = _read_stage(rule, entry, item, params)
            graph[stage.name] = stage
    return _in_running_order(graph)


def _read_stage(
    rule: str, entry: Mapping[str, Any], item: dict[str, str], params: Mapping[str, Any]
) -> Stage:
    """Make the stage for one cell, `item`, of an entry of `dvc.yaml`."""
    scope = {**params, "item": item, "key": "-".join(item.values())}
    outs = _read_names(entry, ("outs", "metrics", "plots"), scope)
    stage = Stage(
        rule=rule,
        item=item,
        cmd=_fill(entry["cmd"], scope),
        params=_read_names(entry, ("params",), scope),
        deps=_read_names(entry, ("deps",), scope),
        outs=tuple(out for out in outs if not is_inside(out, STAMPS)),
    )
    if stage.has_module and stage.scan_file not in stage.deps:
        raise AsrlabError(
            f"dvc.yaml: add {stage.scan_file} to the deps of stage {rule}. That file stands for "
            "the stage's code, so without it an edit would rerun nothing."
        )
    if stage.has_module and stage.stamp not in outs:
        stamp = f"{STAMPS}/{rule}@${{key}}.json" if item else stage.stamp
        raise AsrlabError(
            f"dvc.yaml: add {stamp} to the outs of stage {rule}. By that file, Snakemake and DVC "
            "agree on whether the stage has run."
        )
    return stage


def _read_names(
    entry: Mapping[str, Any], fields: Iterable[str], scope: Mapping[str, Any]
) -> tuple[str, ...]:
    """Return the paths or keys that an entry lists under `fields`, with placeholders filled in."""
    names = []
    for field in fields:
        for listed in entry.get(field, []):
            # A path with options, such as `cache: false`, is a mapping with that one key.
            name = listed if isinstance(listed, str) else next(iter(listed))
            names.append(_fill(name, scope))
    return tuple(names)


def _fill(template: Any, scope: Mapping[str, Any]) -> Any:
    """Replace each `${key}` in a string. One that is the whole string may give a list."""
    if not isinstance(template, str):
        return template
    whole = _PLACEHOLDER.fullmatch(template)
    if whole:
        return look_up(scope, whole[1])
    return _PLACEHOLDER.sub(lambda match: str(look_up(scope, match[1])), template)


def _in_running_order(graph: Graph) -> Graph:
    """Put each stage after those that it depends on, and otherwise keep the file's order."""
    ordered = Graph()
    waiting = list(graph.values())
    while waiting:
        for stage in waiting:
            if not any(_reads_output_of(stage, other) for other in waiting):
                break
        else:
            raise AsrlabError(f"dvc.yaml: stage {waiting[0].name} waits for a cycle of stages")
        ordered[stage.name] = stage
        waiting.remove(stage)
    return ordered
