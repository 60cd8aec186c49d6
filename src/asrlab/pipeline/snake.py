"""What the Snakefile asks: each rule's files and command, and whether it is stale.

Reading the Snakefile writes nothing but digest caches, and a dry run not even those. The lock is
taken, and `--config` written to `params.yaml`, only in `start`, when there is work to do.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from snakemake.io import ancient, directory

from asrlab.core.console import log, plain_errors, start_logging
from asrlab.core.errors import AsrlabError
from asrlab.core.files import digest_value, read_json, write_json
from asrlab.core.yaml import read_yaml
from asrlab.launch import warm
from asrlab.pipeline import scan
from asrlab.pipeline.corpus import is_pending
from asrlab.pipeline.dvc_lock import record_fresh_stages
from asrlab.pipeline.graph import SCAN, Stage
from asrlab.pipeline.launcher import RUN_VARIABLE, log_file
from asrlab.pipeline.locks import lock_dvc, lock_project
from asrlab.pipeline.output_cache import shelve
from asrlab.pipeline.project import PARAMS, STATE, Project
from asrlab.pipeline.stamps import describe_inputs, differences, stale_stages
from asrlab.project.params_file import set_top_level
from asrlab.stages import paths

_RUN_FILE = STATE / "run.json"


class Pipeline:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        start_logging()
        self._workflow = workflow
        self._lock: IO[str] | None = None
        self._held = ExitStack()  # from `start` to `finish`
        self._changes: dict[str, Any] = {}
        with plain_errors():
            if workflow.is_main_process:
                written = read_yaml(PARAMS)
                self._changes = _parse_config(config, written)
                self._project = Project(written | self._changes)
                remember = not workflow.output_settings.dryrun
                self._project.check_entries()
                self._scanned = scan.compute(self._project, remember)
                self._project.forget_corpus_files()
            else:  # a cluster job reads the Snakefile again, and is told which rule to run
                os.environ[RUN_VARIABLE] = str(_RUN_FILE)
                self._project = Project(read_json(_RUN_FILE)["params"])
        self.threads = self._project.machine.thread_count()
        self.decoders = self._project.params.decoders
        self.sets = self._project.params.sets.scored
        # Stage commands say `python3`, which must be this one even if nothing is activated.
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def _stage(self, rule: str, wildcards: Mapping[str, str]) -> Stage:
        stages = self._project.graph.values()
        return next(s for s in stages if s.rule == rule and s.item == dict(wildcards.items()))

    def _pattern(self, rule: str) -> tuple[Stage, Callable[[str], str]]:
        """One stage of a rule, and a function that turns its paths into wildcard patterns."""
        stage = next(s for s in self._project.graph.values() if s.rule == rule)
        cell, pattern = "-".join(stage.item.values()), "-".join(f"{{{a}}}" for a in stage.item)
        return stage, lambda path: path.replace(cell, pattern)

    def outputs(self, rule: str) -> list[Any]:
        """A name without an ending is a folder."""
        stage, generalize = self._pattern(rule)
        outs = stage.outs if rule == SCAN else (*stage.outs, stage.stamp)
        names = [generalize(part) for out in outs for part in self._project.graph.parts(out)]
        return [name if Path(name).suffix else directory(name) for name in names]

    def nodes(self) -> dict[str, Any]:
        """What makes Slurm's executor allot several nodes, and leave `srun` to the stage."""
        count = self._project.params.training.nodes
        several = {"nodes": count, "tasks": count, "tasks_per_gpu": 0, "mpi": "srun"}
        return several if count > 1 else {}

    def log(self, rule: str) -> str:
        stage, generalize = self._pattern(rule)
        return generalize(log_file(stage.name))

    def command(self, rule: str) -> Callable[[Any], str]:
        return lambda wildcards: self._stage(rule, wildcards).cmd

    def inputs(self, rule: str) -> Callable[[Any], list[Any]]:
        """File times never decide: inputs are ancient, and a stale stage gets one that is new."""

        def files(wildcards: Any) -> list[Any]:
            stage = self._stage(rule, wildcards)
            graph = self._project.graph
            inputs = [part for path in graph.inputs(stage) for part in graph.parts(path)]
            if not self._workflow.is_main_process or stage.name not in self._stale:
                return [ancient(path) for path in inputs]
            marker = Path(self._markers.name, f"{stage.name}-is-stale")
            if not marker.exists():
                marker.touch()
            return [*inputs, str(marker)]

        return files

    @cached_property
    def _markers(self) -> tempfile.TemporaryDirectory[str]:
        # In the project, because a cluster job waits until it sees all of its inputs.
        Path(".snakemake").mkdir(exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="asrlab-", dir=".snakemake")

    @cached_property
    def _forced(self) -> list[str]:
        """Stages under `--force`, `--forcerun` or `--forceall`, which must really run."""
        settings = self._workflow.dag_settings
        if settings is None:
            return []
        asked = {*settings.forcerun, *(settings.targets if settings.forcetargets else ())}
        return [
            stage.name
            for stage in self._project.graph.values()
            if settings.forceall or not {stage.rule, *stage.outs}.isdisjoint(map(str, asked))
        ]

    @cached_property
    def _stale(self) -> set[str]:
        stale = set(stale_stages(self._project, self._scanned, self._forced))
        files = ((Path(name), content) for name, content in self._scanned.items())
        differs = any(not f.is_file() or f.read_bytes() != new for f, new in files)
        if self._changes or differs or is_pending(self._project):
            stale.add(SCAN)
        return stale

    def start(self) -> None:
        project = self._project
        with plain_errors():
            self._lock = lock_project()
            self._held.enter_context(lock_dvc())
            cores = self._workflow.resource_settings.cores
            if self._workflow.local_exec and (cores or self.threads) < self.threads:
                log.warning(
                    "stages use %d threads whatever --cores says, so that both drivers give the "
                    "same bytes; set `threads` in params.local.yaml to use fewer",
                    self.threads,
                )
            if self._changes:
                set_top_level(self._changes)
            # Jobs read this copy, so editing params.yaml during a run cannot split it in two.
            write_json(_RUN_FILE, {"params": project.values, "forced": self._forced})
            os.environ[RUN_VARIABLE] = str(_RUN_FILE)
            rules = {project.graph[name].rule for name in self._stale}
            if self._workflow.local_exec and rules & warm.RULES:
                self._held.enter_context(warm.serving(STATE, self.threads, "train" in rules))
            for stage in (project.graph[name] for name in self._stale - {SCAN}):
                if not differences(project, stage):  # it may turn out to need no rerun
                    shelve(stage, digest_value(describe_inputs(project, stage)))

    def finish(self) -> None:
        """Record what is done in `dvc.lock`, against the params as they now stand on disk."""
        self._held.close()
        try:
            record_fresh_stages(Project())
        except AsrlabError as error:
            log.warning("DVC was not told about this run: %s", error)

    def announce(self) -> None:
        if not differences(self._project, self._project.graph["score"]):
            rates = read_json(paths.METRICS).items()
            figures = ", ".join(f"{name} WER {metrics['wer']:.2f}%" for name, metrics in rates)
            print(f"{figures}. The model is in {paths.BUNDLE}, the report in {paths.REPORT}.")


def _parse_config(config: Mapping[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
    """The `--config` values that differ from `params.yaml`."""
    changes = {}
    for key, value in config.items():
        if isinstance(value, list | dict):
            raise AsrlabError(
                f"--config {key}: Snakemake garbles lists and sections. Edit params.yaml, or use "
                "`asrlab recipe params.yaml KEY=VALUE`."
            )
        value = None if value in ("null", "None", "~") else value
        if key not in written or written[key] != value:
            changes[key] = value
    return changes
