"""The package's logger. Messages go to standard error, because standard output is for results.

`log.info`, `log.warning` and `log.error` reach the terminal and the stage's log file. `log.debug`
reaches only the log file.
"""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asrlab.core.errors import AsrlabError

log = logging.getLogger("asrlab")

_EXIT_BROKEN_PIPE = 1
EXIT_USER_ERROR = 2
_EXIT_INTERRUPTED = 130  # what shells report for Ctrl-C
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # Unicode's category Cc, but for \t and \n


def escape_controls(text: str) -> str:
    r"""Write control characters as escapes such as `\x1b`, so that no id can steer a terminal.

    Tabs and line feeds stay.
    """
    return _CONTROL.sub(lambda control: ascii(control[0])[1:-1], text)


class _FileFormatter(logging.Formatter):
    """Formats the lines of a log file, which `cat` may bring to a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_controls(super().format(record))


class _StandardErrorHandler(logging.Handler):
    """Prints messages. It looks `sys.stderr` up each time, because a progress bar replaces it."""

    messages_printed = 0  # by all handlers of this class

    def emit(self, record: logging.LogRecord) -> None:
        message = escape_controls(record.getMessage())
        if record.levelno == logging.WARNING:
            message = f"warning: {message}"
        sys.stderr.write(message + "\n")  # one write, so that threads cannot split a line
        sys.stderr.flush()
        _StandardErrorHandler.messages_printed += 1


def messages_printed() -> int:
    """Return how many messages this process has printed on standard error."""
    return _StandardErrorHandler.messages_printed


def start_logging(file: Path | None = None) -> None:
    """Send messages to standard error. With `file`, also append them there with their times."""
    for handler in log.handlers:
        handler.close()
    log.handlers = [_StandardErrorHandler(logging.INFO)]
    log.setLevel(logging.INFO)
    log.propagate = False
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file_handler = logging.FileHandler(file, encoding="utf-8", errors="backslashreplace")
        file_handler.setFormatter(_FileFormatter("%(asctime)s %(message)s"))
        log.addHandler(file_handler)
        log.setLevel(logging.DEBUG)


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the program on a user's mistake with one message, status 2 and no traceback."""
    try:
        yield
    except BrokenPipeError:
        raise SystemExit(_EXIT_BROKEN_PIPE) from None
    except (AsrlabError, OSError) as error:
        log.error("error: %s", error)
        raise SystemExit(EXIT_USER_ERROR) from None
    except KeyboardInterrupt:
        raise SystemExit(_EXIT_INTERRUPTED) from None
