"""Messages and progress. All of it goes to standard error; standard output is for results."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asrlab.core.errors import AsrlabError

log = logging.getLogger("asrlab")


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up each time, because a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def start_logging(file: Path | None = None) -> None:
    """Send messages to standard error and, with their times, to the end of `file`."""
    log.handlers = [_StandardError()]
    log.setLevel(logging.INFO)
    log.propagate = False
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(file, encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.addHandler(handler)


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the program on a user's mistake with one message, status 2 and no traceback."""
    try:
        yield
    except (AsrlabError, OSError) as error:
        if isinstance(error, BrokenPipeError):
            raise SystemExit(1) from None
        log.error("error: %s", error)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
