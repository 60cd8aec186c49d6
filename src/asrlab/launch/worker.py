"""One rank of a job under torchrun, which starts it as `python -m asrlab.launch.worker FILE`.

FILE holds a `DistributedJob`. A worker that meets a user's mistake, or an error of NCCL or gloo,
leaves the message in a file, so that the user sees it once and not once for each rank.
"""

import logging
import os
import signal
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from asrlab.core.console import log, start_logging
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json, write_json
from asrlab.core.machine import WORKER_VARIABLE
from asrlab.launch.distributed_job import DistributedJob
from asrlab.launch.process import end_with_parent, exit_status, import_stage

_EXIT_USER_ERROR = 2
_EXIT_PROCESS_GROUP = 3  # NCCL or gloo failed, perhaps only because another worker did
_EXIT_SIGNAL_BASE = 128  # training ends with 128 + N after it has saved itself on signal N


def _run_rank(distributed_job: DistributedJob) -> None:
    """Run the stage as the rank that torchrun names in the environment. Only rank 0 logs."""
    rank = int(os.environ["RANK"])
    end_with_parent(grace_seconds=0)
    start_logging(Path(distributed_job.log_file) if distributed_job.log_file else None)
    if rank > 0:
        log.setLevel(logging.ERROR)
    job = distributed_job.job
    error_folder = Path(os.environ[WORKER_VARIABLE])
    try:
        module = import_stage(job.rule, int(os.environ["OMP_NUM_THREADS"]))
        module.run(job)
        import torch.distributed as dist

        if dist.is_initialized():
            dist.barrier()  # or one rank's end would look like a death to those still at work
    except (AsrlabError, OSError) as error:
        write_json(error_folder / f"error-{rank}.json", {"message": str(error)})
        raise SystemExit(_EXIT_USER_ERROR) from None
    except Exception as error:
        text = f"{type(error).__name__}: {error}".strip()
        if not text.startswith("Dist") and "gloo" not in text.lower():
            raise
        report = {"rank": rank, "time": time.time(), "message": text}
        write_json(error_folder / f"process-group-{rank}.json", report)
        raise SystemExit(_EXIT_PROCESS_GROUP) from None


def explain_failure(statuses: Mapping[int, int], error_folder: Path) -> str:
    """Return the message for a job whose workers failed with these exit statuses, by rank.

    A negative status is the signal that ended the worker. One failure brings down the other
    ranks, so the message is about the worker that is likeliest to have been the cause.
    """
    error_files = sorted(error_folder.glob("error-*.json"))
    if error_files:
        return str(read_json(error_files[0])["message"])
    consequences = (_EXIT_PROCESS_GROUP, -signal.SIGTERM)  # torchrun ends survivors with SIGTERM
    causes = [rank for rank, status in statuses.items() if status not in consequences]
    reports = [read_json(file) for file in error_folder.glob("process-group-*.json")]
    if reports and not causes:
        first = min(reports, key=lambda report: report["time"])
        return (
            f"worker {first['rank']} lost touch with the others, so the job has stopped. If one "
            "died or was silent for timeout_minutes, run again to resume. With GPUs, "
            f"NCCL_DEBUG=INFO shows more. The error was:\n{first['message']}"
        )
    killed = [rank for rank in causes if statuses[rank] == -signal.SIGKILL]  # not by another rank
    rank = min(killed or causes or statuses)
    if statuses[rank] == -signal.SIGKILL:
        what = "was killed by SIGKILL, perhaps for lack of memory"
    elif statuses[rank] in (-signal.SIGTERM, _EXIT_SIGNAL_BASE + signal.SIGTERM):
        what = "was asked to stop"
    elif statuses[rank] == -signal.SIGABRT:
        what = "aborted with the message above, as NCCL does on an error or after timeout_minutes"
    else:
        what = f"ended with status {statuses[rank]}"
    return f"worker {rank} {what}, so the job has stopped. Run again to resume."


if __name__ == "__main__":
    # A normal exit shuts the process group down, which can wait for a rank that is gone.
    os._exit(exit_status(lambda: _run_rank(DistributedJob.load(Path(sys.argv[1])))))
