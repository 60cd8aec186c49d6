"""Noticing that a file which training reads again and again has been changed under it."""

from collections.abc import Iterable
from pathlib import Path

from asrlab.core.errors import AsrlabError


class WatchedFiles:
    """Remembers the sizes and times of files that have no digest to check each reading against.

    These are the noises and room responses, of which training reads random stretches.
    """

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._signatures = {path: _signature(path) for path in paths}

    def require_unchanged(self) -> None:
        """Raise an `AsrlabError` if a file has been changed, even if it has been put back since."""
        for path, signature in self._signatures.items():
            if _signature(path) != signature:
                raise AsrlabError(
                    f"{path}: was changed while training used it, so the steps since the last "
                    "checkpoint are discarded. Run again."
                )


def _signature(path: Path) -> tuple[int, int, int] | None:
    """Return a file's size and times, or None if it is gone. No copy can restore the ctime."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
