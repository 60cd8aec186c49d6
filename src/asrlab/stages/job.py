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
    """One run of a stage: its params, and the locations that differ between machines."""

    name: str  # as DVC spells it: `train`, or `decode@dev-greedy`
    item: Mapping[str, str]  # its cell of a `matrix` in dvc.yaml, such as {"set": "dev", ...}
    params: Mapping[str, Any]  # by dotted key; only what the stage's entry and spec ask for
    key: str  # the digest of its command, params and inputs
    home: Path  # the main project; a temporary DVC experiment runs in a copy of it
    corpus_root: Path  # the folder that the audio paths in manifests are relative to
    checkpoint_dir: Path  # named after `key`, so that a killed job finds its checkpoints again
    machine: MachineConfig  # the settings in params.local.yaml
    corpus_list: str = ""  # the name of a file in `corpus_root`, if `corpus_dir` names a list

    @property
    def rule(self) -> str:
        """The stage's name without its cell of a matrix: `decode` for `decode@dev-greedy`."""
        return self.name.partition("@")[0]

    @property
    def corpus_path(self) -> Path:
        """The corpus's folder, or its list if the user names one."""
        return self.corpus_root / self.corpus_list

    def param(self, key: str) -> Any:
        """Return a param or a whole section, under the key that `dvc.yaml` lists it by.

        Any other key is refused, since a change of its value would not rerun the stage.
        """
        if key not in self.params:
            raise AsrlabError(f"dvc.yaml: stage {self.name} reads `{key}`; add it to its params")
        return self.params[key]

    def settings(self, key: str, schema: type[S]) -> S:
        """Return the section of the params under `key`, as an instance of `schema`."""
        return parse(schema, self.param(key), key)

    def input_path(self, name: str) -> Path:
        """Return the path of a folder or bundle that a param names, relative to the project."""
        return input_path(name, self.home)

    def input_file(self, name: str) -> Path:
        """Return the path of a file that a param names, in the project or else in the corpus."""
        return find_input_file(name, self.home, self.corpus_root)


def input_path(name: str, home: Path) -> Path:
    """Resolve a path in the params, which is absolute, starts with `~` or is relative to `home`."""
    return home / os.path.expanduser(name)


def find_input_file(name: str, home: Path, corpus_root: Path) -> Path:
    """Find a file that a param names: in the project `home` or, failing that, in the corpus."""
    for folder in (home, corpus_root):
        path = input_path(name, folder)
        if os.path.isfile(path):  # unlike `Path.is_file`, it never raises for an overlong name
            return path
    raise AsrlabError(f"there is no file {name} in the project or in the corpus")


def find_bundle(name: str, home: Path) -> Path:
    """Return the path of a bundle or checkpoint that a run reads, and will not overwrite."""
    path = input_path(name, home)
    if not path.exists():
        raise AsrlabError(f"there is no file or folder {name}")
    if path.resolve().is_relative_to((home / "results").resolve()):
        raise AsrlabError(f"this run would replace {name}; copy it out of results/ first")
    return path
