"""The one error type that users see, and helpers for wording it."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class AsrlabError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""


@contextmanager
def blame(source: object) -> Iterator[None]:
    """Put the file that a mistake came from in front of each line of its message."""
    try:
        yield
    except AsrlabError as error:
        lines = str(error).splitlines()
        raise AsrlabError("\n".join(f"{source}: {line}" for line in lines)) from None


def nearest(word: str, choices: Iterable[str]) -> str:
    """The choice that is spelt most like `word`."""
    return max(
        choices, key=lambda c: difflib.SequenceMatcher(None, word.lower(), c.lower()).ratio()
    )


def suggest(word: object, choices: Sequence[str]) -> str:
    """The end of a message about a value that is not one of `choices`."""
    return f"did you mean '{nearest(str(word), choices)}'? Valid values: {', '.join(choices)}"


def first_few(items: Sequence[str], limit: int = 5) -> str:
    """A list that stays short enough for a message."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def needs_extra(name: str) -> str:
    """The end of a message about an optional dependency that is not installed."""
    return f"needs an extra: pip install 'SOURCE[{name}]', where SOURCE is asrlab's folder or wheel"


def check_version(found: object, newest: int, source: object) -> None:
    """Refuse a stored file whose `format_version` this release does not know."""
    if type(found) is not int or not 1 <= found <= newest:
        raise AsrlabError(
            f"{source}: format_version is {found!r}, but this release reads up to {newest}. "
            "If a newer asrlab wrote it, upgrade."
        )
