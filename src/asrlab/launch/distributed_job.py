"""A job that runs as several processes, in the form that is handed to its nodes and workers."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from asrlab.core.files import read_json, write_text
from asrlab.core.machine import MachineConfig
from asrlab.stages.job import Job

_PATH_FIELDS = ("home", "corpus_root", "checkpoint_dir")  # of `Job`


@dataclass(frozen=True)
class DistributedJob:
    """A stage's `Job`, with what another process or machine needs to take part in it."""

    job: Job
    processes: int  # on each node
    nodes: int
    rendezvous: str  # the HOST:PORT at which the nodes meet; empty for one node
    working_directory: str
    python_path: str  # the folder that holds the `asrlab` package
    log_file: str | None

    def save(self, path: Path) -> None:
        """Write it as JSON, with paths as strings."""
        values = asdict(self)
        values["job"]["machine"] = self.job.machine.model_dump()
        write_text(path, json.dumps(values, default=str))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        values = read_json(path)
        job_values = values.pop("job")
        for name in _PATH_FIELDS:
            job_values[name] = Path(job_values[name])
        job_values["machine"] = MachineConfig(**job_values["machine"])
        return cls(Job(**job_values), **values)
