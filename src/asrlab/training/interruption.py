"""Holding SIGTERM and Ctrl-C back until the step is done and can be saved."""

import signal
import threading
from types import FrameType, TracebackType
from typing import Any, Self


class Interruption:
    def __init__(self) -> None:
        self.signal = 0  # the one that came, if any
        self._usual: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._usual = {n: signal.signal(n, self._note) for n in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.signal == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.signal = number
