"""The stages that `dvc.yaml` declares, with its `${...}` and `matrix` filled in from the params.

DVC's own resolver takes a second to import, and every stage needs this. A test compares the two.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.core.yaml import read_yaml

SCAN = "scan"
STAMPS = ".stamps"
RECORDER = "score"  # declares the hardware params to record them, not to run on that hardware

_PLACEHOLDER = re.compile(r"\$\{([\w.]+)\}")


@dataclass(frozen=True)
class Stage:
    rule: str
    item: Mapping[str, str]  # its cell of a matrix
    cmd: str
    params: tuple[str, ...]
    deps: tuple[str, ...]
    outs: tuple[str, ...]  # without its stamp

    @property
    def name(self) -> str:
        """As DVC spells it: `train`, `decode@dev-greedy`."""
        return f"{self.rule}@{'-'.join(self.item.values())}" if self.item else self.rule

    @property
    def stamp(self) -> str:
        return f"{STAMPS}/{self.name}.json"


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


class Graph(dict[str, Stage]):
    """Stages by name, each after those it depends on."""

    def upstream(self, stage: Stage) -> list[Stage]:
        return [
            other
            for other in self.values()
            if any(is_inside(a, b) or is_inside(b, a) for a in stage.deps for b in other.outs)
        ]

    def inputs(self, stage: Stage) -> list[str]:
        """Its dependencies, with a folder that holds several outputs replaced by those."""
        outs = [out for other in self.values() for out in other.outs]
        return [
            path
            for dep in stage.deps
            for path in [out for out in outs if is_inside(out, dep)] or [dep]
        ]

    def parts(self, path: str) -> list[str]:
        """Snakemake knows a folder by the files in it that stages depend on, if there are any."""
        deps = {dep for stage in self.values() for dep in stage.deps}
        return sorted(dep for dep in deps if is_inside(dep, path) and dep != path) or [path]

    def scan_files(self) -> list[str]:
        """The files in `scan`'s output folder that stages depend on."""
        return self.parts(*self[SCAN].outs)


def look_up(values: Mapping[str, Any], key: str) -> Any:
    """The value under a dotted key."""
    found: Any = values
    for part in key.split("."):
        if not isinstance(found, Mapping) or part not in found:
            raise AsrlabError(
                f"params.yaml: {key} is missing. `asrlab recipe params.yaml` adds missing keys "
                "with their defaults."
            )
        found = found[part]
    return found


def read_graph(path: Path, params: Mapping[str, Any]) -> Graph:
    graph = Graph()
    for rule, spec in read_yaml(path)["stages"].items():
        axes = {axis: _fill(values, params) for axis, values in spec.get("matrix", {}).items()}
        for cell in product(*axes.values()):
            item = dict(zip(axes, cell, strict=True))
            scope = {**params, "item": item, "key": "-".join(cell)}
            stage = Stage(
                rule,
                item,
                _fill(spec["cmd"], scope),
                _names(spec.get("params", []), scope),
                _names(spec.get("deps", []), scope),
                _names(spec.get("outs", []) + spec.get("metrics", []), scope),
            )
            graph[stage.name] = stage
    return graph


def _names(entries: list[Any], scope: Mapping[str, Any]) -> tuple[str, ...]:
    """An entry is a name, or a name with options such as `cache: false`."""
    names = (entry if isinstance(entry, str) else next(iter(entry)) for entry in entries)
    return tuple(_fill(name, scope) for name in names if not is_inside(name, STAMPS))


def _fill(template: Any, scope: Mapping[str, Any]) -> Any:
    if not isinstance(template, str):
        return template
    if whole := _PLACEHOLDER.fullmatch(template):
        return look_up(scope, whole[1])
    return _PLACEHOLDER.sub(lambda match: str(look_up(scope, match[1])), template)
