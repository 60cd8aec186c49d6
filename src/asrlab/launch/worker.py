"""One rank of a job under torchrun, which starts it as `python -m asrlab.launch.worker FILE`.

FILE holds a `DistributedJob`. A worker that meets a user's mistake does not print it, but leaves
the message in a file, so that the user sees it once and not once for each rank.
"""

import logging
import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path

from asrlab.core.console import log, start_logging
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json, write_json
from asrlab.core.machine import WORKER_VARIABLE
from asrlab.launch.distributed_job import DistributedJob
from asrlab.launch.process import end_with_parent, exit_status, import_stage

_EXIT_USER_ERROR = 2
_EXIT_LOST_PEER = 3  # the worker failed only because another did


def _run_rank(distributed_job: DistributedJob) -> None:
    """Run the stage as the rank that torchrun names in the environment. Only rank 0 logs."""
    rank = int(os.environ["RANK"])
    end_with_parent(grace_seconds=0)
    start_logging(Path(distributed_job.log_file) if distributed_job.log_file else None)
    if rank > 0:
        log.setLevel(logging.ERROR)
    job = distributed_job.job
    try:
        module = import_stage(job.rule, int(os.environ["OMP_NUM_THREADS"]))
        module.run(job)
        import torch.distributed as dist

        if dist.is_initialized():
            dist.barrier()  # or one rank's end would look like a death to those still at work
    except (AsrlabError, OSError) as error:
        error_folder = Path(os.environ[WORKER_VARIABLE])
        write_json(error_folder / f"error-{rank}.json", {"message": str(error)})
        raise SystemExit(_EXIT_USER_ERROR) from None
    except Exception as error:
        from_process_group = "gloo" in str(error).lower() or type(error).__name__.startswith("Dist")
        if from_process_group:
            raise SystemExit(_EXIT_LOST_PEER) from None
        raise


def explain_failure(statuses: Mapping[int, int], error_folder: Path) -> str:
    """Return the message for a job whose workers failed with these exit statuses, by rank.

    A negative status is the signal that ended the worker. One failure brings down the other
    ranks, so the message is about the worker that is likeliest to have been the cause.
    """
    error_files = sorted(error_folder.glob("error-*.json"))
    if error_files:
        return str(read_json(error_files[0])["message"])
    consequences = (_EXIT_LOST_PEER, -signal.SIGTERM)  # torchrun ends the survivors with SIGTERM
    causes = [rank for rank, status in statuses.items() if status not in consequences]
    rank = min(causes or statuses)
    if statuses[rank] == _EXIT_LOST_PEER:
        what = "lost touch with another, which died or was silent for timeout_minutes"
    elif statuses[rank] == -signal.SIGKILL:
        what = "was killed by SIGKILL, perhaps for lack of memory"
    else:
        what = f"ended with status {statuses[rank]}"
    return f"worker {rank} {what}, so the job has stopped. Run again to resume."


if __name__ == "__main__":
    # A normal exit shuts the process group down, which can wait for a rank that is gone.
    os._exit(exit_status(lambda: _run_rank(DistributedJob.load(Path(sys.argv[1])))))
