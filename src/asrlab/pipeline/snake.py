"""What the Snakefile calls: telling Snakemake which stages are stale, and a run's start and end.

Stamps decide which stages run, and file times do not. Rules that are not stages of `dvc.yaml` are
left to Snakemake. Reading the Snakefile writes only digest caches, and a dry run not even those.
The project is locked, and `--config` written to `params.yaml`, only when there is work to do.
"""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from asrlab.core.console import log, plain_errors, start_logging
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import read_json, read_text, write_text
from asrlab.core.parts import Part
from asrlab.core.yaml import edit_yaml, read_yaml
from asrlab.pipeline import scan
from asrlab.pipeline.corpus import is_pending
from asrlab.pipeline.dvc_commit import commit_fresh_stages
from asrlab.pipeline.graph import SCAN, Stage, is_inside
from asrlab.pipeline.keeping import cache_present_outputs, keep_results
from asrlab.pipeline.locks import lock_dvc, lock_project
from asrlab.pipeline.project import PARAMS, STATE, Project
from asrlab.pipeline.snake_console import SnakemakeConsole
from asrlab.pipeline.snake_run import SnakemakeRun
from asrlab.pipeline.stamps import differences, stale_stages, unrecorded_stages
from asrlab.pipeline.stray_files import abandoned_partial_files, set_aside_stray_files
from asrlab.stages import paths

_EXIT_STAGE_FAILED = 1  # as Snakemake itself exits
_PARTS = STATE / "parts"  # an empty file there tells Snakemake that a part of a stage is done


class Pipeline:
    """The project as the Snakefile sees it. `workflow` and `config` are Snakemake's globals."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        start_logging()
        self._workflow = workflow
        self._project_lock = ExitStack()  # held from `start` until the process ends
        self._dvc_lock = ExitStack()  # held from `start` until DVC is called to record the run
        with plain_errors():
            if workflow.is_main_process:
                self._read_project(config)
            else:  # a cluster job reads the Snakefile again, and is told which rule to run
                self._project = Project(SnakemakeRun.join().params)
        self.params = self._project.params
        self.threads = self._project.machine.thread_count()
        self.scan_files = self._project.graph.scan_files()
        _call_before_choosing_jobs(workflow, self._choose_jobs)
        # Stage commands say `python3`, which must be this one even if nothing is activated.
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def _read_project(self, config: Mapping[str, Any]) -> None:
        """Check the params, with `--config` applied, and digest the code and the corpus."""
        written = read_yaml(PARAMS)
        self._config_changes = _changed_values(config, written)
        self._project = Project(written | self._config_changes)
        self._project.check_entries()
        self._may_write = not self._workflow.output_settings.dryrun
        self._scanned = scan.compute(self._project, remember=self._may_write)
        self._project.forget_corpus_files()
        self._console = SnakemakeConsole(self._workflow, self._project.graph.values())
        self._console.install()

    def node_resources(self) -> dict[str, Any]:
        """Return the resources that have Slurm allot `training.nodes`, and leave `srun` to us."""
        nodes = self.params.training.nodes
        if nodes == 1:
            return {}
        return {"nodes": nodes, "tasks": nodes, "tasks_per_gpu": 0, "mpi": "srun"}

    def parts(self, stage_name: str) -> Callable[[Any], list[str]]:
        """Return an input function that asks for the jobs of the rule `STAGE_part`.

        There are `jobs_per_stage` of them if the stage must run, and none if that setting is 1.
        """

        def finished_parts(wildcards: Any) -> list[str]:
            count = self._project.machine.jobs_per_stage
            is_wanted = count > 1 and self._workflow.is_main_process and not self._workflow.touch
            if not is_wanted or stage_name not in self._stale:
                return []
            return [f"{_PARTS}/{stage_name}/{Part(index, count)}" for index in range(count)]

        return finished_parts

    def stamps(self, wildcards: Any) -> list[str]:
        """Return the stamp of every stage that has a rule. This is an input function."""
        stages = self._project.graph.values()
        return [s.stamp for s in stages if s.has_module and self._workflow.is_rule(s.rule)]

    def _choose_jobs(self, dag: Any) -> None:
        """Have Snakemake run the jobs of the stale stages, and those of no other stage.

        It skips a job whose inputs are all `ancient`, whatever their times. It runs a job with an
        ordinary input that another job will write, and every stage has one from `scan`.
        """
        stale = self._stale if self._workflow.is_main_process else []
        for stage, job in self._stage_jobs(dag.jobs):
            if stage.name in stale:
                dag.forcefiles.update(job.output)
                dag.forcefiles.update(self.scan_files)
            else:
                for file in job.input:
                    file.flags["ancient"] = True

    def _stage_jobs(self, jobs: Iterable[Any]) -> list[tuple[Stage, Any]]:
        """Pair the Snakemake `jobs` that run the launcher with their stages, in running order."""
        job_by_output = {str(file): job for job in jobs for file in job.output}
        pairs = []
        for stage in self._project.graph.values():
            outputs = self._rule_outputs(stage) & job_by_output.keys()
            if outputs and (stage.has_module or stage.name == SCAN):
                pairs.append((stage, job_by_output[min(outputs)]))
        return pairs

    def _rule_inputs(self, stage: Stage) -> set[str]:
        """Return the files that the stage's rule must list as inputs, according to `dvc.yaml`."""
        graph = self._project.graph
        return {file for path in graph.inputs(stage) for file in graph.parts(path)}

    def _rule_outputs(self, stage: Stage) -> set[str]:
        """Return the files that the stage's rule must list as outputs, according to `dvc.yaml`."""
        files = {file for path in stage.outs for file in self._project.graph.parts(path)}
        if stage.has_module:
            files.add(stage.stamp)
        return files

    @cached_property
    def _forced_by_user(self) -> list[str]:
        """The stages under `--force`, `--forcerun` or `--forceall`. Read before we force any."""
        dag = self._workflow.dag
        rules = {rule.name for rule in dag.forcerules}
        forced = []
        for stage in self._project.graph.values():
            outputs = self._rule_outputs(stage).union(stage.outs)
            if stage.rule in rules or outputs & dag.forcefiles:
                forced.append(stage.name)
        return forced

    @cached_property
    def _stale(self) -> list[str]:
        """The stages to start. Those whose inputs turn out unchanged are only restored."""
        names = list(stale_stages(self._project, self._scanned, self._forced_by_user))
        # Snakemake calls no hook in a run without jobs, so `scan` also runs when there are repairs.
        if self._scan_is_stale() or self._needs_repair():
            names.append(SCAN)
        if self._may_write:
            self._project.files.save()
        return names

    def _scan_is_stale(self) -> bool:
        if self._config_changes or is_pending(self._project):
            return True
        return any(
            not Path(path).is_file() or Path(path).read_bytes() != content
            for path, content in self._scanned.items()
        )

    def _needs_repair(self) -> bool:
        """Return whether a killed run has left `dvc.lock` behind, or files half written."""
        if unrecorded_stages(self._project, self._scanned):
            return True
        return bool(abandoned_partial_files(self._project))

    def start(self) -> None:
        """Lock the project, and save what the jobs would destroy. The `onstart` hook."""
        project = self._project
        with plain_errors():
            scheduled = self._scheduled_stages()
            self._project_lock.enter_context(lock_project())
            self._dvc_lock.enter_context(lock_dvc())
            self._warn_of_fewer_cores()
            if self._config_changes:
                _write_params(self._config_changes)
            SnakemakeRun(project.values, self._forced_by_user, self._workflow.local_exec).publish()
            set_aside_stray_files(project, project.graph.values())
            if self._workflow.touch:
                keep_results(project, scheduled, self._scanned)
            else:
                cache_present_outputs(project, scheduled)

    def _scheduled_stages(self) -> list[Stage]:
        """Return the stages that this run will start, `scan` aside, and check their rules.

        A rule that lacks an input could start before that file is made.
        """
        scheduled = []
        for stage, job in self._stage_jobs(self._workflow.dag.needrun_jobs()):
            if stage.name == SCAN:
                continue
            missing = _not_covered(self._rule_inputs(stage), job.input)
            missing += _not_covered(self._rule_outputs(stage), job.output)
            if missing:
                raise AsrlabError(
                    f"rule {stage.rule} must list {first_few(missing)}, as dvc.yaml does"
                )
            scheduled.append(stage)
        return scheduled

    def _warn_of_fewer_cores(self) -> None:
        cores = self._workflow.resource_settings.cores
        runs_here = self._workflow.local_exec and not self._workflow.touch
        if runs_here and cores and cores < self.threads:
            log.warning(
                "stages use %d threads whatever --cores says, so that both drivers give the "
                "same bytes; set `threads` in params.local.yaml to use fewer",
                self.threads,
            )

    def finish(self) -> None:
        """Record the run in `dvc.lock`, and print its error rates. The `onsuccess` hook."""
        self._dvc_lock.close()
        with plain_errors():
            commit_fresh_stages()
        stages = self._project.graph.values()
        scoring = [stage for stage in stages if str(paths.METRICS) in stage.outs]
        if scoring and not differences(self._project, scoring[0]):
            metrics = read_json(paths.METRICS)
            rates = ", ".join(f"{name} WER {metrics[name]['wer']:.2f}%" for name in metrics)
            print(f"{rates}. The model is in {paths.BUNDLE}, the report in {paths.REPORT}.")

    def fail(self) -> None:
        """Record the stages that did finish, and end on the others' errors. The `onerror` hook."""
        self._dvc_lock.close()
        try:
            commit_fresh_stages()
        except AsrlabError as error:
            log.warning("%s", error)
        messages = self._console.error_messages()
        if not messages:  # the failure was not a stage's, and Snakemake explains it
            return
        for message in messages:
            log.error("error: %s", message)
        raise SystemExit(_EXIT_STAGE_FAILED)  # or Snakemake would print its own summary below


def _call_before_choosing_jobs(workflow: Any, hook: Callable[[Any], None]) -> None:
    """Have Snakemake call `hook(dag)` once its DAG has all jobs, before it decides which to run.

    Snakemake offers no such hook, so two of its methods are wrapped.
    """
    build_dag = workflow._build_dag

    def build_dag_with_hook() -> None:
        update_needrun = workflow.dag.update_needrun

        async def update_needrun_after_hook(**options: Any) -> None:
            hook(workflow.dag)
            await update_needrun(**options)

        workflow.dag.update_needrun = update_needrun_after_hook
        build_dag()

    workflow._build_dag = build_dag_with_hook


def _not_covered(files: Iterable[str], listed: Collection[str]) -> list[str]:
    """Return the `files` that are neither `listed` nor inside a folder that is."""
    return [file for file in sorted(files) if not any(is_inside(file, path) for path in listed)]


def _changed_values(config: Mapping[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `--config` that differ from those `written` in `params.yaml`."""
    changes = {}
    for key, value in config.items():
        if isinstance(value, list | dict):
            raise AsrlabError(
                f"--config {key}: Snakemake garbles lists and sections. Edit params.yaml, or use "
                "`asrlab recipe params.yaml KEY=VALUE`."
            )
        if value in ("null", "None", "~"):
            value = None
        if key not in written or written[key] != value:
            changes[key] = value
    return changes


def _write_params(changes: Mapping[str, Any]) -> None:
    """Set top-level keys of `params.yaml`, and keep its comments."""
    write_text(PARAMS, edit_yaml(read_text(PARAMS), lambda params: params.update(changes)))
