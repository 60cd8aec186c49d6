"""A project folder: its params, its stages, and the untracked state beside them."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from asrlab.core import registry
from asrlab.core.config import parse
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import digest_value
from asrlab.core.machine import MachineConfig
from asrlab.core.yaml import read_yaml
from asrlab.data.manifest import corpus_root
from asrlab.pipeline.code import SourceTree
from asrlab.pipeline.digests import FileCache
from asrlab.pipeline.graph import Stage, look_up, read_graph
from asrlab.pipeline.template import require_fit
from asrlab.stages.job import input_path
from asrlab.stages.loading import load_stage
from asrlab.stages.params import parse_entries, parse_entry, parse_params, with_language_applied
from asrlab.stages.spec import StageSpec

PARAMS = Path("params.yaml")
LOCAL_PARAMS = "params.local.yaml"  # this machine's settings, which are not committed
STATE = Path(".asrlab")  # caches, locks, checkpoints and downloaded corpora

_FOLDER_DIGEST_CHARACTERS = 12


def require_project() -> None:
    """Refuse a working directory that is not a project, or one made by another asrlab."""
    if not Path("dvc.yaml").is_file():
        raise AsrlabError("there is no dvc.yaml here; run this in the project's top folder")
    require_fit(Path())


def read_machine_config(home: Path) -> MachineConfig:
    """Read `params.local.yaml` in the folder `home`. Without that file, return the defaults."""
    path = home / LOCAL_PARAMS
    values = read_yaml(path) if path.exists() else {}
    with blame(LOCAL_PARAMS):
        machine = parse(MachineConfig, values)
        for name in machine.corpus_dirs:
            registry.require("corpora", name, "corpus_dirs")
    return machine


class Project:
    """The project in the working directory, with `values` or else those of its `params.yaml`."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        require_project()
        self.values = read_yaml(PARAMS) if values is None else values  # the params as written
        with blame(PARAMS):
            self.params = with_language_applied(parse_params(self.values))
        self.graph = read_graph(Path("dvc.yaml"), self.values)
        for stage in self.graph.values():
            self.declared(stage)  # raises if params.yaml lacks a key, which DVC would refuse
        # In `dvc exp run --temp` or `--queue` this folder is a copy, and DVC_ROOT the original.
        self.home = Path(os.environ.get("DVC_ROOT") or Path.cwd())
        self.machine = read_machine_config(self.home)
        self.files = FileCache(STATE / "files.json")  # digests of code and of stages' outputs

    def declared(self, stage: Stage) -> dict[str, Any]:
        """Return the params that `dvc.yaml` lists for a stage, as written, by dotted key."""
        return {key: look_up(self.values, key) for key in stage.params}

    def spec(self, stage: Stage) -> StageSpec:
        """Import a stage's module and return its `SPEC`. A stage without one has the default."""
        if not stage.has_module:
            return StageSpec()
        spec: StageSpec = load_stage(stage.rule).SPEC
        return spec

    def entry(self, section: str, name: str) -> Any:
        """Return the validated settings of one corpus, family or search, such as `models.u2`."""
        with blame(PARAMS):
            return parse_entry(self.params, section, name)

    def check_entries(self) -> None:
        """Validate every corpus, family and search, and that the chosen ones fit together."""
        with blame(PARAMS):
            parse_entries(self.params)

    @cached_property
    def corpus_files(self) -> FileCache:
        """The cache of digests of the user's files, which temporary experiments share."""
        return FileCache(self.home / STATE / "corpus-files.json")

    def forget_corpus_files(self) -> None:
        """Free the memory of `corpus_files`, which has an entry for each clip of the corpus."""
        vars(self).pop("corpus_files", None)

    @property
    def corpus_dir(self) -> str | None:
        """The corpus folder that the user names, if any. `params.local.yaml` comes first."""
        return self.machine.corpus_dirs.get(self.params.corpus, self.params.corpus_dir) or None

    @cached_property
    def corpus_root(self) -> Path:
        """The folder that the audio paths in manifests are relative to."""
        return corpus_root(self.corpus_path)

    @cached_property
    def corpus_path(self) -> Path:
        """Where the corpus is: the user's folder or list, or else a folder in `.asrlab/corpora`.

        A generated corpus's folder is named after its settings and code, so that a change of
        either generates it anew.
        """
        if self.corpus_dir:
            return input_path(self.corpus_dir, self.home)
        name = self.params.corpus
        folder = self.home / STATE / "corpora"
        is_generated = hasattr(registry.load("corpora", name), "prepare")
        if not is_generated:
            return folder / name
        code = SourceTree(self.files).digests([f"asrlab.corpora.{name}"], selection={})
        digest = digest_value([self.params.corpora.get(name), list(code.values())])
        return folder / f"{name}-{digest[:_FOLDER_DIGEST_CHARACTERS]}"
