"""Running the benchmark's parts in a worker process, so that no failure loses the other parts.

An error in a CUDA kernel spoils its whole process, and a hung kernel cannot be interrupted. So a
part that fails or overruns costs its worker, and the next part gets a new one.
"""

import importlib
import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any


@dataclass(frozen=True)
class Figure:
    """One measured value. The field names are keys of the JSON file."""

    name: str
    value: float
    unit: str
    h100_target: float | None = None  # the least that an H100 should reach
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Part:
    """Some figures: those that `function`, as "module:name", yields when given `arguments`."""

    function: str
    arguments: tuple[Any, ...] = ()
    seconds: float = 60  # the longest that it may take on a GPU
    changes_process: bool = False  # it leaves settings behind, so the next part needs a new one


class PartError(Exception):
    """A part raised an error, ran out of time, or took its process down."""


class Worker:
    """A process that runs parts one after another. It starts when it is first needed.

    `set_up` names a function that each new process calls first, with `arguments`.
    """

    def __init__(self, set_up: str, *arguments: Any) -> None:
        self._set_up = Part(set_up, arguments)
        self._process: multiprocessing.process.BaseProcess | None = None

    def run(self, part: Part, seconds: float) -> Iterator[Figure]:
        """Yield a part's figures as they come. Raises `PartError`, at the latest in `seconds`."""
        deadline = time.monotonic() + seconds
        try:
            if self._process is None:
                self._start()
            self._connection.send(part)
            while self._connection.poll(max(0, deadline - time.monotonic())):
                message = self._connection.recv()
                if message is None:
                    if part.changes_process:
                        self.stop()
                    return
                if isinstance(message, str):
                    failure = message
                    break
                yield message
            else:
                failure = f"it did not end within {seconds:.0f} s"
        except (EOFError, ConnectionError):
            failure = "its process died"
        self.stop()
        raise PartError(failure)

    def stop(self) -> None:
        """End the process, whatever it is doing."""
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, worker_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(worker_end, self._set_up))
        self._process.start()
        worker_end.close()


def _serve(connection: Connection, set_up: Part) -> None:
    """Answer each part with its figures and then None, or with the traceback of its error."""
    multiprocessing.set_start_method(None, force=True)  # loaders start as they do in training
    try:
        _find(set_up.function)(*set_up.arguments)
        while True:
            part = connection.recv()
            for figure in _find(part.function)(*part.arguments):
                connection.send(figure)
            connection.send(None)
    except Exception:
        connection.send(traceback.format_exc())


def _find(function: str) -> Callable[..., Any]:
    module, name = function.split(":")
    found: Callable[..., Any] = getattr(importlib.import_module(module), name)
    return found
