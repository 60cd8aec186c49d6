"""What a stage's `run(job)` is handed. The working directory is the project."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrlab.core.config import S, parse
from asrlab.core.errors import AsrlabError
from asrlab.core.machine import MachineConfig


@dataclass(frozen=True)
class Job:
    name: str
    item: Mapping[str, str]  # this job's cell of a `matrix` in dvc.yaml
    params: Mapping[str, Any]  # only those that the stage declares, by dotted key
    key: str  # the digest of its command, params and inputs
    home: Path  # the main project, which a temporary experiment is a copy of
    corpus_root: Path
    checkpoint_dir: Path  # for checkpoints; named after `key`, and outlives the job
    machine: MachineConfig
    corpus_list: str = ""  # in `corpus_root`, if `corpus_dir` names a file

    @property
    def rule(self) -> str:
        return self.name.partition("@")[0]

    @property
    def corpus_path(self) -> Path:
        return self.corpus_root / self.corpus_list

    def param(self, key: str) -> Any:
        if key not in self.params:
            raise AsrlabError(f"dvc.yaml: stage {self.name} reads `{key}`; add it to its params")
        return self.params[key]

    def settings(self, key: str, schema: type[S]) -> S:
        return parse(schema, self.param(key), key)

    def input_path(self, name: str) -> Path:
        return input_path(name, self.home)

    def input_file(self, name: str) -> Path:
        return find_input_file(name, self.home, self.corpus_root)


def input_path(name: str, home: Path) -> Path:
    """A param that ends in `_from` or `_dir` is relative to the project, or starts with `~`."""
    return home / os.path.expanduser(name)


def find_input_file(name: str, home: Path, corpus_root: Path) -> Path:
    """A param that ends in `_file` is relative to the project or, failing that, to the corpus."""
    for folder in (home, corpus_root):
        if os.path.isfile(path := input_path(name, folder)):
            return path
    raise AsrlabError(f"there is no file {name} in the project or in the corpus")
