"""The spelling of phones: marks for their place in the word, and stand-ins for missing ones."""

import re
from collections.abc import Iterable
from itertools import takewhile
from typing import Literal

from asrlab.text.lexicon_file import Pronunciation

WordPositions = Literal["none", "final", "all"]

_POSITION_MARK = re.compile(r"_[BIES]$")


def mark_positions(phones: Pronunciation, positions: WordPositions) -> Pronunciation:
    """Return a word's phones with suffixes for their place in it.

    `final` adds `_E` to the last phone. `all` is Kaldi's scheme: `_B` begins a word, `_I` is inside
    it, `_E` ends it, and `_S` is the single phone of a word.
    """
    if positions == "none" or not phones:
        return phones
    if positions == "final":
        return (*phones[:-1], f"{phones[-1]}_E")
    if len(phones) == 1:
        return (f"{phones[0]}_S",)
    inside = [f"{phone}_I" for phone in phones[1:-1]]
    return (f"{phones[0]}_B", *inside, f"{phones[-1]}_E")


def nearest_phone(phone: str, choices: Iterable[str]) -> str | None:
    """Return the choice that is written most like `phone`, or None if none starts as it does.

    Phone alphabets write the base sound first, and then its length, stress, tone or second part.
    So the same phone at another place in the word is best, and then the longest shared start.
    """
    base = _POSITION_MARK.sub("", phone)
    mark = phone.removeprefix(base)

    def distance(choice: str) -> tuple[int, int, bool, str]:
        choice_base = _POSITION_MARK.sub("", choice)
        agreeing = (ours == theirs for ours, theirs in zip(base, choice_base, strict=False))
        shared = sum(takewhile(bool, agreeing))
        return -shared, len(choice_base), choice != choice_base + mark, choice

    related = [choice for choice in choices if choice[0] == phone[0]]
    return min(related, key=distance, default=None)
