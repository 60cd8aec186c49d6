"""Settings that belong to a machine, not to an experiment. No stage is rerun for them."""

import os

from pydantic import NonNegativeInt

from asrlab.core.config import Settings, option

# Set in the processes that torchrun starts, to a folder for their error messages.
WORKER_VARIABLE = "ASRLAB_WORKER"


class MachineConfig(Settings):
    threads: int | None = option(None, "CPU threads per stage; null: all cores", ge=1)
    loader_workers: int | None = option(None, "null: none on a CPU, up to 4 beside a GPU", ge=0)
    cache_audio: bool = option(False, "keep decoded training audio in .asrlab/audio")
    corpus_dirs: dict[str, str] = option({}, "by corpus name; takes the place of corpus_dir")
    log_steps: int = option(50, "between two readings of the training figures", ge=1)

    checkpoint_dir: str = option(".asrlab/checkpoints", "relative to the project")
    checkpoint_minutes: float | None = option(10.0, "between checkpoints", ge=0)
    checkpoint_epochs: int | None = option(1, "likewise; whichever comes first", ge=1)
    checkpoint_steps: int | None = option(None, ge=1)
    keep_last: int = option(2, "checkpoints of a run", ge=1)
    keep_best: int = option(0, "weights by selection.metric, if more than are averaged", ge=0)
    keep_finished: int = option(3, "finished runs whose checkpoints stay", ge=0)

    gpus: list[NonNegativeInt] = option([], "each stage takes one of these that is free")
    rendezvous: str | None = option(
        None, "HOST:PORT of this machine, for the other nodes", pattern=r"^\S+:\d{1,5}$"
    )
    timeout_minutes: float = option(30.0, "that a worker waits for a silent one", gt=0)

    def thread_count(self) -> int:
        if self.threads:
            return self.threads
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
