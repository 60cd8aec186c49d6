"""A project folder: its params, its stages, and the untracked state beside them."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from asrlab.core import registry
from asrlab.core.config import parse
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import digest_value, write_text
from asrlab.core.machine import MachineConfig
from asrlab.core.yaml import read_yaml
from asrlab.data.manifest import corpus_root
from asrlab.pipeline.code import INSTALLED, code_digests, package_folder
from asrlab.pipeline.digests import FileCache
from asrlab.pipeline.graph import Stage, look_up, read_graph
from asrlab.pipeline.template import require_fit
from asrlab.stages.job import input_path
from asrlab.stages.params import entries_depend_on, parse_entries, parse_params

PARAMS = Path("params.yaml")
LOCAL_PARAMS = "params.local.yaml"
STATE = Path(".asrlab")


def require_project() -> None:
    if not Path("dvc.yaml").is_file():
        raise AsrlabError("there is no dvc.yaml here; run this in the project's top folder")
    require_fit(Path())


def read_machine_config(home: Path) -> MachineConfig:
    values = read_yaml(home / LOCAL_PARAMS) if (home / LOCAL_PARAMS).exists() else {}
    with blame(LOCAL_PARAMS):
        machine = parse(MachineConfig, values)
        for name in machine.corpus_dirs:
            registry.require("corpora", name, "corpus_dirs")
    return machine


class Project:
    """The project in the working directory, with `values` or else those of its `params.yaml`."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        require_project()
        self.values = read_yaml(PARAMS) if values is None else values
        with blame(PARAMS):
            self.params = parse_params(self.values)
        self.graph = read_graph(Path("dvc.yaml"), self.values)
        for stage in self.graph.values():
            self.declared(stage)
        # In `dvc exp run --temp` or `--queue` this folder is a copy, and DVC_ROOT the original.
        self.home = Path(os.environ.get("DVC_ROOT") or Path.cwd())
        self.machine = read_machine_config(self.home)
        self.files = FileCache(STATE / "files.json")

    def declared(self, stage: Stage) -> dict[str, Any]:
        """The params that `dvc.yaml` lists for a stage, as they are written."""
        return {key: look_up(self.values, key) for key in stage.params}

    def check_entries(self, remember: bool = True) -> None:
        """Checking the model sections imports torch, so an unchanged, passed check is skipped."""
        key = digest_value([entries_depend_on(self.params), self.files.digest(INSTALLED)])
        passed = self.home / STATE / "checked" / key
        if not passed.exists():
            with blame(PARAMS):
                parse_entries(self.params)
            if remember:
                write_text(passed, "")

    @cached_property
    def corpus_files(self) -> FileCache:
        """Digests of users' files, shared with temporary experiments."""
        return FileCache(self.home / STATE / "corpus-files.json")

    def forget_corpus_files(self) -> None:
        """For a large corpus they take much memory, which a process that goes on should free."""
        vars(self).pop("corpus_files", None)

    @property
    def corpus_dir(self) -> str | None:
        """The corpus folder that the user names, if any."""
        return self.machine.corpus_dirs.get(self.params.corpus, self.params.corpus_dir) or None

    @cached_property
    def corpus_root(self) -> Path:
        """What the paths in manifests are relative to."""
        return corpus_root(self.corpus_path)

    @cached_property
    def corpus_path(self) -> Path:
        """The user's folder or list, the download's, or one named after how the corpus is made."""
        if self.corpus_dir:
            return input_path(self.corpus_dir, self.home)
        name = self.params.corpus
        if not hasattr(registry.load("corpora", name), "prepare"):
            return self.home / STATE / "corpora" / name
        code = code_digests(package_folder(Path.cwd()), [f"corpora.{name}"], self.files)
        key = digest_value([self.params.corpora.get(name), code])
        return self.home / STATE / "corpora" / f"{name}-{key[:12]}"
