"""The one error type that users see, and helpers for wording it."""

import difflib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class AsrlabError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""


@contextmanager
def blame(source: object) -> Iterator[None]:
    """Put `source`, a file or a key, before each line of any `AsrlabError` from the block."""
    try:
        yield
    except AsrlabError as error:
        lines = str(error).splitlines()
        raise AsrlabError("\n".join(f"{source}: {line}" for line in lines)) from None


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` may be a misspelling of, or None if none is close.

    Case and full-width forms are ignored.
    """
    plain_word = unicodedata.normalize("NFKC", word).lower()
    by_plain_form = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(plain_word, by_plain_form, n=1)
    return by_plain_form[matches[0]] if matches else None


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """Return a question that names the choice close to `word`, and a space; or else nothing."""
    choice = nearest(str(word), choices)
    return "" if choice is None else f"did you mean '{choice}'? "


def suggest(word: object, choices: Sequence[str]) -> str:
    """Return the end of a message about a `word` that is not one of `choices`."""
    question = did_you_mean(word, choices)
    heading = f"{question}Valid values" if question else "valid values"
    return f"{heading}: {', '.join(choices)}"


def first_few(items: Sequence[str], limit: int = 5) -> str:
    """Join the first `limit` items for a message, and count the rest: "a, b and 7 more"."""
    shown = ", ".join(items[:limit])
    if len(items) <= limit:
        return shown
    return f"{shown} and {len(items) - limit} more"


def needs_extra(name: str) -> str:
    """Return the end of a message about the optional dependencies `name`, which are missing."""
    return f"needs an extra: pip install 'SOURCE[{name}]', where SOURCE is asrlab's folder or wheel"


def check_version(version: object, newest: int, source: object) -> None:
    """Refuse the stored file `source` unless its `format_version` is from 1 to `newest`."""
    if type(version) is not int or not 1 <= version <= newest:
        raise AsrlabError(
            f"{source}: format_version is {version!r}, but this release reads up to {newest}. "
            "If a newer asrlab wrote it, upgrade."
        )
