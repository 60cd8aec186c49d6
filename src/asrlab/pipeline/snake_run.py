"""What Snakemake's main process and the stages that it starts tell each other, through files."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from asrlab.core.console import escape_controls
from asrlab.core.files import read_json, read_text, remove, write_bytes, write_json
from asrlab.pipeline.project import STATE

_RUN_FILE = STATE / "run.json"
_RUN_VARIABLE = "ASRLAB_RUN"  # in a stage's environment, it says that Snakemake started the stage
_ERRORS = STATE / "errors"  # for each stage that has failed, a file with its message


@dataclass(frozen=True)
class SnakemakeRun:
    """The settings of the Snakemake run in progress, whose main process has locked the project."""

    params: Mapping[str, Any]  # a copy, so that editing params.yaml cannot split a run in two
    forced: list[str]  # stages that must do their work, even if the output cache has their result
    is_local: bool  # stages print to Snakemake's terminal, and not to a cluster's log

    def publish(self) -> None:
        """Hand these settings to every stage that this process starts from now on."""
        remove(_ERRORS)
        write_json(_RUN_FILE, asdict(self))
        os.environ[_RUN_VARIABLE] = str(_RUN_FILE)

    @classmethod
    def of_this_stage(cls) -> Self | None:
        """Return the run that started this process, or None if Snakemake did not."""
        if _RUN_VARIABLE not in os.environ:
            return None
        return cls(**read_json(Path(os.environ[_RUN_VARIABLE])))

    @classmethod
    def join(cls) -> Self:
        """Read the settings in the Snakemake process of a cluster job, and hand them on."""
        os.environ[_RUN_VARIABLE] = str(_RUN_FILE)
        return cls(**read_json(_RUN_FILE))


def save_error(stage_name: str, message: str) -> None:
    """Leave a stage's error message for the main process, which prints it when the run ends."""
    # An id in the message may have a NUL, or bytes of a file name that are not UTF-8.
    write_bytes(_ERRORS / stage_name, escape_controls(message).encode(errors="backslashreplace"))


def forget_error(stage_name: str) -> None:
    """Drop the message of an earlier attempt, since Snakemake can retry a job."""
    remove(_ERRORS / stage_name)


def saved_errors() -> dict[str, str]:
    """Return the error messages of this run, by stage name."""
    return {file.name: read_text(file) for file in sorted(_ERRORS.glob("[!.]*"))}
