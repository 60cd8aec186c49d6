"""Lists of hotwords as people write them, and the limits on their size."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.core.files import read_lines

MAX_HOTWORDS = 10_000
MAX_HOTWORD_CHARACTERS = 100

_SEPARATORS = ",;\t\n\uff0c\uff1b\u3001"  # the last three are Chinese and Japanese
_PHRASE = re.compile(
    rf' *"(?P<quoted>(?:[^"]|"")*+)" *(?![^{_SEPARATORS}])'  # as in a CSV file
    rf"|(?P<plain>(?:[^{_SEPARATORS}]|(?<=\d),(?=\d{{3}}\b))++)"  # 1,000 is one number
)
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")


def split_phrases(text: str) -> list[str]:
    """Split a text at commas, semicolons and tabs, except those between double quotes."""
    phrases = []
    for match in _PHRASE.finditer(text):
        phrase = match["plain"] or match["quoted"].replace('""', '"')
        if phrase.strip():
            phrases.append(phrase.strip())
    return phrases


def read_hotword_file(path: Path) -> list[str]:
    """Return the phrases of a file. Each line has one, or several as `split_phrases` takes them.

    Other toolkits put a weight after each phrase. It is left out, with a warning.
    """
    hotwords: list[str] = []
    weighted = []
    for _, line in read_lines(path):
        phrases = split_phrases(line)
        if [bool(_NUMBER.fullmatch(phrase)) for phrase in phrases] == [False, True]:
            weighted.append(repr(line))
            phrases.pop()
        hotwords += phrases
        if len(hotwords) > MAX_HOTWORDS:
            break
    if not hotwords:
        log.warning("%s: has no hotwords", path)
    if weighted:
        log.warning(
            "%s: the number that ends %s is taken for a weight, and left out. --hotword-bonus "
            "holds for all phrases. If it is part of the phrase, put the line in double quotes.",
            path,
            first_few(weighted, limit=2),
        )
    with blame(path):
        return checked_hotwords(hotwords)


def checked_hotwords(hotwords: Iterable[str]) -> list[str]:
    """Return the hotwords as a list, or refuse too many, a long one, or one that is not text."""
    texts = list(islice(hotwords, MAX_HOTWORDS + 1))
    limits = f"hotwords: at most {MAX_HOTWORDS:,}, of {MAX_HOTWORD_CHARACTERS} characters each"
    if len(texts) > MAX_HOTWORDS:
        raise AsrlabError(limits)
    for text in texts:
        if not isinstance(text, str):
            raise AsrlabError(f"hotwords must be strings, not {text!r}")
        if len(text) > MAX_HOTWORD_CHARACTERS:
            raise AsrlabError(f"{limits}; '{text[:MAX_HOTWORD_CHARACTERS]}...' is longer")
    return texts
