"""Running a job as several processes under torchrun, on one machine or on several.

`python -m asrlab.launch.torchrun worker|node FILE` is one process, or one machine's torchrun.
"""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from asrlab.core.console import log, plain_errors, start_logging
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json, remove, write_json
from asrlab.core.locks import try_lock, wait_for_lock
from asrlab.core.machine import WORKER_VARIABLE, MachineConfig
from asrlab.launch.process import end_with_parent, exit_status, import_stage
from asrlab.pipeline.code import INSTALLED
from asrlab.pipeline.project import STATE
from asrlab.stages.job import Job

_OPEN_TASK = STATE / "nodes.json"  # what `asrlab join` takes part in
_LOST_PEER = 3  # the status of a worker that failed only because another did


@dataclass(frozen=True)
class Task:
    job: Job
    processes: int  # on each node
    nodes: int
    rendezvous: str
    folder: str  # the working directory
    source: str  # where the package is imported from
    log: str | None

    def save(self, path: Path) -> None:
        job = vars(self.job) | {"machine": self.job.machine.model_dump()}
        write_json(path, json.loads(json.dumps(asdict(self) | {"job": job}, default=str)))

    @classmethod
    def load(cls, path: Path) -> Self:
        values = read_json(path)
        job = values.pop("job")
        job |= {name: Path(job[name]) for name in ("home", "corpus_root", "checkpoint_dir")}
        return cls(Job(**job | {"machine": MachineConfig(**job["machine"])}), **values)


def run_job(job: Job, module: ModuleType, log_file: str | None = None) -> None:
    """Run its `module` here, or as the workers that `processes` and `training.nodes` ask for."""
    nodes = job.params.get("training", {}).get("nodes", 1)
    if module.SPEC.processes == "one" or (processes := _count_processes(job)) * nodes == 1:
        module.run(job)
        return
    task = Task(job, processes, nodes, "", os.getcwd(), str(INSTALLED.parent), log_file)
    if nodes == 1:
        _run_node(task)
        return
    task = replace(task, rendezvous=job.machine.rendezvous or _own_address())
    path = job.home / _OPEN_TASK
    task.save(path)
    # The lock shows `join` that the file is live.
    lock = wait_for_lock(path.with_suffix(".lock"), "gathering nodes")
    try:
        if "SLURM_JOB_ID" in os.environ:
            _run_under_slurm(task, path)
        else:
            log.info("waiting at %s for `asrlab join` on %d more nodes", task.rendezvous, nodes - 1)
            _run_node(task)
    finally:
        remove(path)
        lock.close()


def join(home: Path) -> None:
    """Be one more node of the project's multi-node job, once that has started."""
    log.info("waiting for a run with training.nodes above 1 to reach its train stage")
    while lock := try_lock((home / _OPEN_TASK).with_suffix(".lock")):
        lock.close()
        time.sleep(1)
    task = Task.load(home / _OPEN_TASK)
    log.info("joining at %s", task.rendezvous)
    _run_node(task)


def _count_processes(job: Job) -> int:
    if (wanted := job.params.get("processes", 1)) == 1:
        return 1
    import torch

    from asrlab.nn.devices import choose_device

    if choose_device(job.param("device")).type != "cuda":
        return 1 if wanted == "auto" else int(wanted)
    gpus = torch.cuda.device_count()
    if wanted != "auto" and wanted > gpus and job.rule != "decode":
        raise AsrlabError(f"processes: is {wanted}, but this job sees {gpus} GPUs; each needs one")
    return gpus if wanted == "auto" else min(gpus, int(wanted))


def _own_address() -> str:
    with socket.create_server(("", 0)) as server:
        return f"{socket.gethostname()}:{server.getsockname()[1]}"


def _command(role: str, path: Path) -> list[str]:
    return [sys.executable, "-m", __spec__.name, role, str(path)]


def _run_under_slurm(task: Task, path: Path) -> None:
    placement = [f"--nodes={task.nodes}", f"--ntasks={task.nodes}", "--ntasks-per-node=1"]
    command = ["srun", *placement, "--whole", "--kill-on-bad-exit", *_command("node", path)]
    signal.signal(signal.SIGTERM, lambda *_: None)  # Slurm sends it to the workers too
    if status := subprocess.call(command, env=os.environ | {"PYTHONPATH": task.source}):
        raise AsrlabError(f"a node ended with status {status}; run again to resume")


def _run_node(task: Task) -> None:
    from torch.distributed import DistError
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.elastic.rendezvous import RendezvousError

    os.chdir(task.folder)
    threads = max(1, task.job.machine.thread_count() // task.processes)
    meeting = ["--standalone", "--local-addr=127.0.0.1"]
    if task.nodes > 1:
        seconds = round(60 * task.job.machine.timeout_minutes)
        meeting = [
            *(f"--nnodes={task.nodes}", "--rdzv-backend=c10d", f"--rdzv-id={task.job.key}"),
            *(f"--rdzv-endpoint={task.rendezvous}", f"--rdzv-conf=join_timeout={seconds}"),
        ]
    if task.rendezvous.startswith(("127.", "localhost:")):
        meeting.append("--local-addr=127.0.0.1")
    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)  # we say what went wrong
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="asrlab-") as folder:
        task.save(path := Path(folder, "task.json"))
        settings = {WORKER_VARIABLE: folder, "OMP_NUM_THREADS": str(threads)}
        os.environ.update(settings, PYTHONPATH=task.source)
        options = [f"--nproc-per-node={task.processes}", f"--log-dir={folder}", "--no-python"]
        try:
            torchrun.run(torchrun.parse_args([*meeting, *options, *_command("worker", path)]))
        except SignalException as stop:
            raise SystemExit(128 + stop.sigval) from None
        except ChildFailedError as failure:
            raise AsrlabError(_explain(failure.failures, Path(folder))) from None
        except (RendezvousError, DistError) as error:
            raise AsrlabError(
                f"the {task.nodes} nodes did not meet at {task.rendezvous}, or lost touch "
                f"({error}). Run again to resume."
            ) from None


def _explain(failures: dict[int, Any], folder: Path) -> str:
    if messages := sorted(folder.glob("error-*.json")):
        return str(read_json(messages[0])["message"])
    statuses = {rank: failure.exitcode for rank, failure in failures.items()}
    rank = min(statuses, key=lambda r: (statuses[r] in (_LOST_PEER, -signal.SIGTERM), r))
    if statuses[rank] == _LOST_PEER:
        what = "lost touch with another, which died or was silent for timeout_minutes"
    elif statuses[rank] == -signal.SIGKILL:
        what = "was killed by SIGKILL, perhaps for lack of memory"
    else:
        what = f"ended with status {statuses[rank]}"
    return f"worker {rank} {what}, so the job has stopped. Run again to resume."


def _work(task: Task) -> None:
    rank, folder = int(os.environ["RANK"]), Path(os.environ[WORKER_VARIABLE])
    end_with_parent(grace_seconds=0)
    start_logging(Path(task.log) if task.log else None)
    if rank:
        log.setLevel(logging.ERROR)
    try:
        import_stage(task.job.rule, int(os.environ["OMP_NUM_THREADS"])).run(task.job)
        import torch.distributed as dist

        dist.barrier()  # so that no member's end looks like a death to one that is still at work
    except (AsrlabError, OSError) as error:
        write_json(folder / f"error-{rank}.json", {"message": str(error)})
        raise SystemExit(2) from None
    except Exception as error:
        if "gloo" in str(error).lower() or type(error).__name__.startswith("Dist"):
            raise SystemExit(_LOST_PEER) from None
        raise


if __name__ == "__main__":
    start_logging()
    with plain_errors():
        given = Task.load(Path(sys.argv[2]))
        if sys.argv[1] == "worker":
            # Shutting a process group down can wait for a member that is gone.
            os._exit(exit_status(lambda: _work(given)))
        _run_node(given)
