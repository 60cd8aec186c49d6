"""Keeping Snakemake's own messages off the terminal, so that the stages' can be read.

`.snakemake/log/` still gets them all, and `--verbose` shows them. Dry runs, and commands that run
no job, such as `--lint`, print as usual. On a cluster the messages stay too, since they name the
jobs and their logs.
"""

import logging
import re
import signal
from collections.abc import Iterable
from typing import Any

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from asrlab.core.console import log
from asrlab.pipeline.graph import PART_MARK, Stage
from asrlab.pipeline.launcher import log_file
from asrlab.pipeline.snake_run import saved_errors

_TERMINAL_HANDLER = "DefaultStreamHandler"
_NOTHING_TO_DO = "Nothing to be done"
_EXITING = "Exiting because a job execution failed"

_PART = rf"((?:{re.escape(PART_MARK)}[\w-]+)?)"  # follows the command in a job for a part
# How `subprocess.CalledProcessError` ends, after the command. Snakemake logs its text.
_HOW_IT_ENDED = r"\s*' (?:returned non-zero exit status (\d+)|died with <Signals\.\w+: (\d+)>)"
_EXIT_SIGNAL_BASE = 128  # shells report a death by signal N as 128 + N


class SnakemakeConsole(logging.Filter):
    """A filter on what Snakemake prints, which also notes the stages that fail."""

    def __init__(self, workflow: Any, stages: Iterable[Stage]) -> None:
        super().__init__()
        self._workflow = workflow
        self._stages = list(stages)
        self._runs_jobs = False
        self._exit_statuses: dict[str, int] = {}  # of the failed stages, by name
        self._failed_rules: set[str] = set()

    def install(self) -> None:
        """Start to filter, unless the user has asked for a dry run or for `--verbose`."""
        settings = self._workflow.output_settings
        if settings.dryrun or settings.verbose or settings.debug_dag:
            return
        for handler in logger.handlers:
            if handler.name == _TERMINAL_HANDLER:
                handler.filters.insert(0, self)  # first, so that `--quiet` hides no failure from it

    def filter(self, record: logging.LogRecord) -> bool:
        """Return whether Snakemake may print `record`."""
        event = getattr(record, "event", None)
        if event == LogEvent.WORKFLOW_STARTED:
            self._runs_jobs = True
        if not self._runs_jobs or not self._workflow.local_exec:
            return True
        message = str(record.msg)
        if record.levelno < logging.WARNING:
            return event == LogEvent.SHELLCMD or message.startswith(_NOTHING_TO_DO)
        if event == LogEvent.JOB_ERROR:
            return getattr(record, "rule_name", None) not in self._failed_rules
        if message.startswith(_EXITING):
            return not self._failed_rules
        return not self._note_failed_stage(message)

    def _note_failed_stage(self, message: str) -> bool:
        """If `message` says that a stage's command failed, note its status and return True."""
        for stage in self._stages:
            ending = re.search(re.escape(stage.cmd) + _PART + _HOW_IT_ENDED, message)
            if ending is None:
                continue
            part, status, signal_number = ending.groups()
            if status is None:
                status = _EXIT_SIGNAL_BASE + int(signal_number)
            job_name = stage.name + part
            self._exit_statuses[job_name] = int(status)
            self._failed_rules.add(f"{stage.rule}_part" if part else stage.rule)
            log.info("%s: stopped; its log is %s", job_name, log_file(job_name))
            return True
        return False

    def error_messages(self) -> list[str]:
        """Return why stages failed: in a stage's own words, or else by its exit status."""
        messages = {
            name: _explain_status(name, status) for name, status in self._exit_statuses.items()
        }
        messages.update(saved_errors())
        return list(dict.fromkeys(messages.values()))  # jobs of one rule often fail alike


def _explain_status(stage_name: str, status: int) -> str:
    """Word the failure of a stage that left no message."""
    signal_number = status - _EXIT_SIGNAL_BASE
    if signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        return f"{stage_name} was asked to stop. Run again to go on."
    if signal_number == signal.SIGKILL:
        return f"{stage_name} was killed by SIGKILL, perhaps for lack of memory"
    return f"{stage_name} ended with status {status}"
