"""Importing torch once for a whole Snakemake run: stages are forked from a process that has it.

The stage's command then only passes on its streams, its environment and signals, and waits for
the status. Nothing of asrlab is imported ahead, so a stage runs the code that the scan saw. This
file is run as a script, and imports only the standard library at its top.
"""

import contextlib
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

VARIABLE = "ASRLAB_WARM"
RULES = {"normalizer", "train", "tune", "decode"}  # the others need no torch

_PRELOADED = ("torch", "numba", "pydantic.main", "ruamel.yaml", "rich.progress", "soundfile")
_PRELOADED_FOR_TRAINING = ("torch._dynamo", "torch.utils.tensorboard")


def thread_variables(threads: int) -> dict[str, str]:
    return {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}


@contextlib.contextmanager
def serving(state: Path, threads: int, trains: bool) -> Iterator[None]:
    """Call it with the project's lock held. The server ends when we do.

    The socket is in a folder of `state` that only this user can enter.
    """
    address = state / "warm/socket"
    with socket.socket(socket.AF_UNIX) as s:
        try:
            address.parent.mkdir(exist_ok=True)
            address.parent.chmod(0o700)
            address.unlink(missing_ok=True)  # a killed run's
            s.bind(str(address))
        except OSError:  # a file system without sockets, so stages start by themselves
            yield
            return
        s.listen()
        modules = _PRELOADED + _PRELOADED_FOR_TRAINING * trains
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(s.fileno()), *modules],
            stdin=subprocess.PIPE,
            pass_fds=[s.fileno()],
            env=os.environ | thread_variables(threads),
        )
        s.close()
        os.environ[VARIABLE] = str(address)
        try:
            yield
        finally:
            del os.environ[VARIABLE]
            server.kill()
            server.wait()
            address.unlink(missing_ok=True)


def run_warm(stage: str) -> int | None:
    """Have the stage run, and return its status. None if there is no server for it."""
    if VARIABLE not in os.environ or stage.partition("@")[0] not in RULES:
        return None
    request = {"stage": stage, "environment": dict(os.environ), "path": sys.path}
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rw") as lines:
        try:
            connection.connect(os.environ[VARIABLE])
            socket.send_fds(connection, [b"\n"], [1, 2])
            connection.sendall(json.dumps(request).encode() + b"\n")
            process = int(lines.readline())
        except (OSError, ValueError):
            return None
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the stage too
        signal.signal(signal.SIGTERM, lambda number, _: os.kill(process, number))
        if status := lines.readline():
            return int(status)
        print(f"error: {stage} was killed, perhaps for lack of memory", file=sys.stderr)
        return 1


def _serve(listener: socket.socket, modules: list[str]) -> tuple[socket.socket, str]:
    """Returns only in a child, with its connection and its stage."""
    import select

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.disable()
    for name in modules:
        importlib.import_module(name)
    gc.freeze()
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection = listener.accept()[0]
        if os.fork():
            connection.close()
            continue
        listener.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number, stream in enumerate(socket.recv_fds(connection, 1, 2)[1], 1):
            os.dup2(stream, number)
            os.close(stream)
        request = json.loads(connection.makefile().readline())
        os.environ.clear()
        os.environ.update(request["environment"])
        sys.path[:] = request["path"]
        return connection, request["stage"]
    os._exit(0)  # Snakemake has gone


def _run_stage(connection: socket.socket, stage: str) -> None:
    from asrlab.pipeline import launcher

    def end_with_command() -> None:
        connection.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)

    connection.sendall(b"%d\n" % os.getpid())
    threading.Thread(target=end_with_command, daemon=True).start()
    status = launcher.status_of([stage])
    with contextlib.suppress(OSError):
        connection.sendall(b"%d\n" % status)
    os._exit(status)


if __name__ == "__main__":
    _run_stage(*_serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:]))
