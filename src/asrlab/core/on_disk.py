"""Collections that grow on disk and not in memory, for work on every clip of a large corpus.

Each is a temporary SQLite database. It is written to `TMPDIR` only once it outgrows its cache, and
its file has no name, so even a killed process leaves nothing behind.
"""

import marshal
import sqlite3
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from asrlab.core.errors import AsrlabError

T = TypeVar("T")

_CACHE_KIB = 16_000  # of each database, and as much again while it sorts


def _encode(text: str) -> bytes:
    """Return bytes that sort as `text` does, also if it comes from a file name in no encoding."""
    return text.encode(errors="surrogatepass")


class _Database:
    """A temporary database with one table, `rows`. Only one thread may use it at a time."""

    def __init__(self, table: str) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        self.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self.execute("PRAGMA journal_mode = OFF")
        self.execute(f"CREATE TABLE rows {table}")

    def execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._connection.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise AsrlabError(
                f"a temporary file cannot be written ({error}); set TMPDIR to a folder with room"
            ) from None


class SortedOnDisk(Generic[T]):
    """Records that come back sorted by their keys, and in the order of adding where those tie.

    A record is added as a tuple of strings, numbers and None, and comes back as `make(*values)`.
    """

    def __init__(self, make: Callable[..., T]) -> None:
        self._make = make
        self._database = _Database("(key BLOB, record BLOB)")
        self._count = 0
        self._order = "rowid"  # until a record has a key

    def add(self, key: str, values: tuple[Any, ...]) -> None:
        self._database.execute(
            "INSERT INTO rows VALUES (?, ?)", _encode(key), marshal.dumps(values)
        )
        self._count += 1
        if key:
            self._order = "key, rowid"

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        for (record,) in self._database.execute(f"SELECT record FROM rows ORDER BY {self._order}"):
            yield self._make(*marshal.loads(record))


class DiskDict:
    """The part of a dict that looks up and sets strings or numbers under string keys."""

    def __init__(self) -> None:
        self._database = _Database("(key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")

    def __setitem__(self, key: str, value: str | float) -> None:
        self._database.execute(
            "REPLACE INTO rows VALUES (?, ?)", _encode(key), marshal.dumps(value)
        )

    def get(self, key: str) -> Any:
        """Return the value under `key`, or None."""
        row = self._database.execute(
            "SELECT value FROM rows WHERE key = ?", _encode(key)
        ).fetchone()
        return marshal.loads(row[0]) if row else None
