"""Running a job in this process, or as workers under torchrun, on one machine or on several.

Under Slurm, `srun` starts `python -m asrlab.launch.torchrun FILE` on each node.
"""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType

import asrlab
from asrlab.core.console import log, plain_errors, start_logging
from asrlab.core.errors import AsrlabError
from asrlab.core.files import remove
from asrlab.core.locks import try_lock, wait_for_lock
from asrlab.core.machine import WORKER_VARIABLE
from asrlab.launch import worker
from asrlab.launch.distributed_job import DistributedJob
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

# The project's multi-node job, for the other nodes to read. It is live while the lock is held.
_NODES_FILE = Path(".asrlab/nodes.json")
_NODES_LOCK = Path(".asrlab/nodes.lock")

_JOIN_POLL_SECONDS = 1
# A worker that ends later than this after the first was stuck in a collective, and killed for it.
_SAME_FAILURE_SECONDS = 20
_EXIT_SIGNAL_BASE = 128  # shells report a death by signal N as 128 + N


def run_job(job: Job, module: ModuleType, log_file: str | None = None) -> None:
    """Call the stage's `module.run(job)`, in as many processes as its spec and params ask for."""
    if module.SPEC.uses_torch and module.SPEC.uses_device:
        from asrlab.nn.devices import choose_device

        choose_device(job.params.get("device", "cpu"))  # stops if a GPU is there but unusable
    if module.SPEC.processes == "one":
        module.run(job)
        return
    processes = _processes_per_node(job, module.SPEC)
    nodes = job.params.get("training", {}).get("nodes", 1)
    if processes == 1 and nodes == 1:
        module.run(job)
        return
    rendezvous = ""
    if nodes > 1:
        rendezvous = job.machine.rendezvous or _free_address()
    distributed_job = DistributedJob(
        job=job,
        processes=processes,
        nodes=nodes,
        rendezvous=rendezvous,
        working_directory=os.getcwd(),
        python_path=str(Path(asrlab.__file__).parents[1]),
        log_file=log_file,
    )
    if nodes == 1:
        _run_node(distributed_job)
    else:
        _run_on_several_nodes(distributed_job)


def join(home: Path) -> None:
    """Wait for the project in `home` to start a multi-node job, and be one more node of it."""
    log.info("waiting for a run with training.nodes above 1 to reach its train stage")
    while True:
        lock = try_lock(home / _NODES_LOCK)
        if lock is None:  # the first node holds it
            break
        lock.close()
        time.sleep(_JOIN_POLL_SECONDS)
    distributed_job = DistributedJob.load(home / _NODES_FILE)
    log.info("joining at %s", distributed_job.rendezvous)
    _run_node(distributed_job)


def _processes_per_node(job: Job, spec: StageSpec) -> int:
    """Resolve the param `processes`, a count or "auto", against the GPUs that this job sees."""
    wanted = job.params.get("processes", 1)
    if wanted == 1:
        return 1
    import torch

    from asrlab.nn.devices import choose_device

    if choose_device(job.param("device")).type != "cuda":
        return 1 if wanted == "auto" else int(wanted)
    gpus = torch.cuda.device_count()
    if wanted == "auto":
        return gpus
    if wanted > gpus and spec.processes == "exact":
        raise AsrlabError(f"processes: is {wanted}, but this job sees {gpus} GPUs; each needs one")
    return min(gpus, int(wanted))


def _free_address() -> str:
    """Return HOST:PORT with this machine's name and a port that is free."""
    with socket.create_server(("", 0)) as server:
        return f"{socket.gethostname()}:{server.getsockname()[1]}"


def _run_on_several_nodes(distributed_job: DistributedJob) -> None:
    """Start all nodes with Slurm, or else be the first and wait for `asrlab join` on the others."""
    home = distributed_job.job.home
    distributed_job.save(home / _NODES_FILE)
    with wait_for_lock(home / _NODES_LOCK, "gathering nodes"):
        try:
            if "SLURM_JOB_ID" in os.environ:
                _run_under_slurm(distributed_job, home / _NODES_FILE)
            else:
                log.info(
                    "waiting at %s for `asrlab join` on %d more nodes",
                    distributed_job.rendezvous,
                    distributed_job.nodes - 1,
                )
                _run_node(distributed_job)
        finally:
            remove(home / _NODES_FILE)


def _run_under_slurm(distributed_job: DistributedJob, job_file: Path) -> None:
    """Have `srun` start this module once on each node of the allocation."""
    nodes = distributed_job.nodes
    placement = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--whole"]
    node_command = [sys.executable, "-m", __name__, str(job_file)]
    # Slurm sends SIGTERM to the workers too. This process waits while they save a checkpoint.
    signal.signal(signal.SIGTERM, lambda *_: None)
    status = subprocess.call(
        ["srun", *placement, "--kill-on-bad-exit", *node_command],
        env=os.environ | {"PYTHONPATH": distributed_job.python_path},
    )
    if status:
        raise AsrlabError(f"a node ended with status {status}; run again to resume")


def _rendezvous_options(distributed_job: DistributedJob) -> list[str]:
    """Return the options of torchrun by which the job's nodes find each other."""
    if distributed_job.nodes == 1:
        return ["--standalone", "--local-addr=127.0.0.1"]
    timeout_seconds = round(60 * distributed_job.job.machine.timeout_minutes)
    options = [
        f"--nnodes={distributed_job.nodes}",
        "--rdzv-backend=c10d",
        f"--rdzv-id={distributed_job.job.key}",
        f"--rdzv-endpoint={distributed_job.rendezvous}",
        f"--rdzv-conf=join_timeout={timeout_seconds}",
    ]
    if distributed_job.rendezvous.startswith(("127.", "localhost:")):
        options.append("--local-addr=127.0.0.1")
    return options


def _run_node(distributed_job: DistributedJob) -> None:
    """Run this machine's workers under torchrun, and turn its failures into one message."""
    from torch.distributed import DistError
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.elastic.rendezvous import RendezvousError

    os.chdir(distributed_job.working_directory)
    for logger in ("torch.distributed", "torch.distributed.elastic"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    node_threads = distributed_job.job.machine.thread_count()
    with tempfile.TemporaryDirectory(prefix="asrlab-") as folder:
        job_file = Path(folder, "job.json")
        distributed_job.save(job_file)
        os.environ[WORKER_VARIABLE] = folder
        os.environ["OMP_NUM_THREADS"] = str(max(1, node_threads // distributed_job.processes))
        os.environ["PYTHONPATH"] = distributed_job.python_path
        options = [f"--nproc-per-node={distributed_job.processes}", f"--log-dir={folder}"]
        options += _rendezvous_options(distributed_job)
        worker_command = [sys.executable, "-m", worker.__name__, str(job_file)]
        try:
            torchrun.run(torchrun.parse_args([*options, "--no-python", *worker_command]))
        except SignalException as stop:
            raise SystemExit(_EXIT_SIGNAL_BASE + stop.sigval) from None
        except ChildFailedError as error:
            _, first = error.get_first_failure()
            statuses = {
                rank: failure.exitcode
                for rank, failure in error.failures.items()
                if failure.timestamp - first.timestamp < _SAME_FAILURE_SECONDS
            }
            raise AsrlabError(worker.explain_failure(statuses, Path(folder))) from None
        except (RendezvousError, DistError) as error:
            raise AsrlabError(
                f"the {distributed_job.nodes} nodes did not meet at {distributed_job.rendezvous}, "
                f"or lost touch ({error}). Run again to resume."
            ) from None


if __name__ == "__main__":
    start_logging()
    with plain_errors():
        _run_node(DistributedJob.load(Path(sys.argv[1])))
