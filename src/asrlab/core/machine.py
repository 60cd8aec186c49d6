"""Settings that belong to a machine, not to an experiment. No stage is rerun for them."""

import os

from pydantic import NonNegativeInt

from asrlab.core.config import Settings, option
from asrlab.core.limits import MAX_PROCESSES
from asrlab.core.threads import usable_cores

# Set in the processes that torchrun starts, to a folder for their error messages.
WORKER_VARIABLE = "ASRLAB_WORKER"

# For each GPU. More would decode faster than any GPU trains, and each holds batches in memory.
_MAX_DEFAULT_WORKERS = 16


class MachineConfig(Settings):
    """The schema of `params.local.yaml`."""

    threads: int | None = option(
        None, "CPU threads per stage; null: all cores", ge=1, le=MAX_PROCESSES
    )
    loader_workers: int | None = option(
        None,
        "processes that load audio; null: none on a CPU, else by cores per GPU",
        ge=0,
        le=MAX_PROCESSES,
    )
    jobs_per_stage: int = option(
        1, "Snakemake jobs that share the checking or labelling of a corpus", ge=1, le=10_000
    )
    cache_audio: bool = option(False, "keep decoded training audio in .asrlab/audio")
    corpus_dirs: dict[str, str] = option({}, "folders by corpus name, which override corpus_dir")
    log_steps: int = option(50, "training steps between two logs of the loss", ge=1)

    checkpoint_dir: str = option(
        ".asrlab/checkpoints", "folder for checkpoints, relative to the project"
    )
    checkpoint_minutes: float | None = option(10.0, "most minutes between checkpoints", ge=0)
    checkpoint_epochs: int | None = option(1, "most epochs between checkpoints", ge=1)
    checkpoint_steps: int | None = option(None, "most steps between checkpoints", ge=1)
    keep_last: int = option(2, "how many of a run's latest checkpoints to keep", ge=1)
    keep_best: int = option(0, "how many best weights to keep; at least selection.average", ge=0)
    keep_finished: int = option(3, "how many finished runs keep their checkpoints", ge=0)

    gpus: list[NonNegativeInt] = option([], "GPU indices; each stage takes one that is free")
    rendezvous: str | None = option(
        None, "HOST:PORT at which other nodes reach this machine", pattern=r"^\S+:\d{1,5}$"
    )
    timeout_minutes: float = option(
        30.0, "minutes that a rank waits for a silent rank", gt=0, le=10**6
    )

    def thread_count(self) -> int:
        """Return `threads`, or else the number of cores that this process may use."""
        return self.threads or usable_cores()

    def loader_worker_count(self, has_gpu: bool) -> int:
        """Return how many processes read audio for one training process. With 0, a thread does.

        Beside a GPU, the default is that process's share of the cores, less one for itself.
        """
        if self.loader_workers is not None:
            return self.loader_workers
        if not has_gpu:
            return 0  # the model needs the cores more
        ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))  # torchrun sets it
        processes = max(ranks_here, len(self.gpus))  # each of `gpus` may run an experiment
        cores = usable_cores() // processes
        if self.threads:
            cores = min(cores, self.threads // ranks_here)
        return min(max(0, cores - 1), _MAX_DEFAULT_WORKERS)
