"""sclite's alternatives, as in `the { colour / color } is { uh / @ } red`, where `@` is no word.

The choices that fit the other text best are taken, and the utterance is then scored as any other.
"""

import re
from collections.abc import Callable, Sequence
from itertools import product
from math import prod

import numpy as np
from numpy.typing import NDArray

from asrlab.core.errors import AsrlabError
from asrlab.text.scripts import split_counted

# sclite's costs, so that the same choices win.
_SUBSTITUTION_COST = 4
_GAP_COST = 3  # of a deletion or an insertion
_NO_WORD = "@"
_MARK = re.compile(r"([{}/])")
_MAX_DEPTH = 20
_MAX_NESTED_CHOICES = 256  # in one pair of braces that holds others
_MAX_HYPOTHESIS_READINGS = 64  # if the reference has alternatives too
_MAX_CHARACTERS = 20_000  # of an utterance, if both sides have alternatives

# A text as a row of slots, each with its choices. Words outside braces are a slot with one choice.
Slots = list[list[str]]
_Words = list[int]  # numbered, for comparing as arrays
_Costs = NDArray[np.int32]  # of aligning some slots with the first 0, 1, 2... of the other words


def parse_alternatives(text: str) -> Slots:
    """Split a text into slots. Braces inside braces are multiplied out."""
    slots: Slots = [[""]]
    outer: list[tuple[Slots, list[str]]] = []  # at each open brace: the slots before, its choices
    for part in _MARK.split(text):
        if part == "{":
            if len(outer) == _MAX_DEPTH:
                raise AsrlabError(f"its braces are nested over {_MAX_DEPTH} deep")
            outer.append((slots, []))
            slots = [[""]]
        elif part == "}" and not outer:
            raise AsrlabError("has a } without a {. Alternatives are written { ok / okay / @ }")
        elif part in ("/", "}") and outer:
            before, choices = outer[-1]
            choices += _readings(slots, _MAX_NESTED_CHOICES, "nested alternatives")
            slots = [[""]]
            if part == "}":
                outer.pop()
                slots = before
                slots += [choices, [""]]
        else:
            slots[-1][0] += part
    if outer:
        raise AsrlabError("has a { without a }. Alternatives are written { ok / okay / @ }")
    return [[_without_null_words(choice) for choice in slot] for slot in slots]


def _without_null_words(text: str) -> str:
    return " ".join(word for word in text.split() if word != _NO_WORD)


def _readings(slots: Slots, limit: int, what: str) -> list[str]:
    """Return the text of each combination of choices, or refuse more than `limit` of them."""
    if prod(map(len, slots)) > limit:
        raise AsrlabError(f"has {what} that can be read in over {limit} ways")
    return [_join(choices) for choices in product(*slots)]


def _size(slots: Slots) -> int:
    """Return the characters of all choices, with a separator for each."""
    return sum(len(choice) + 1 for slot in slots for choice in slot)


def _join(choices: Sequence[str]) -> str:
    return " ".join(choice for choice in choices if choice)


def choose_readings(
    reference: Slots, hypothesis: Slots, normalize: Callable[[str], str]
) -> tuple[str, str]:
    """Return the reference and the hypothesis, as written, with the choices that cost least."""
    if reference == hypothesis:
        first = _join([slot[0] for slot in reference])
        return first, first
    if all(len(slot) == 1 for slot in reference):
        text = _join([slot[0] for slot in reference])
        return text, _best_reading(hypothesis, text, normalize)[1]
    readings = _readings(hypothesis, _MAX_HYPOTHESIS_READINGS, "a hypothesis")
    if len(readings) > 1 and max(_size(reference), _size(hypothesis)) > _MAX_CHARACTERS:
        raise AsrlabError(
            f"has alternatives on both sides, and is over {_MAX_CHARACTERS:,} characters long"
        )
    candidates = []
    for text in readings:
        cost, reading = _best_reading(reference, text, normalize)
        candidates.append((cost, reading, text))
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def _best_reading(slots: Slots, other: str, normalize: Callable[[str], str]) -> tuple[int, str]:
    """Return the lowest cost of aligning `slots` with the text `other`, and the text with it."""
    if all(len(slot) == 1 for slot in slots):
        return 0, _join([slot[0] for slot in slots])
    numbers: dict[str, int] = {}

    def number_words(text: str) -> _Words:
        return [numbers.setdefault(word, len(numbers)) for word in split_counted(normalize(text))]

    words = np.array(number_words(other), dtype=np.int32)
    numbered = [[number_words(choice) for choice in slot] for slot in slots]
    insertions = _GAP_COST * np.arange(len(words) + 1, dtype=np.int32)
    chosen: list[int] = []
    costs = _choose(numbered, words, insertions, insertions, chosen)
    return int(costs[-1]), _join([slot[index] for slot, index in zip(slots, chosen, strict=True)])


def _choose(
    slots: list[list[_Words]],
    words: NDArray[np.int32],
    before: _Costs,
    after: _Costs,
    chosen: list[int],
) -> _Costs:
    """Append each slot's best choice to `chosen`, and return the costs up to the slots' end.

    `before` has the costs of all earlier slots, and `after` those of all later ones, counted from
    the end of `words`. Halving the slots keeps memory linear, as in Hirschberg's algorithm.
    """
    if len(slots) == 1:
        ends = [_extend(before, choice, words) for choice in slots[0]]
        best = int(np.argmin([(costs + after[::-1]).min() for costs in ends]))
        chosen.append(best)
        return ends[best]
    middle = len(slots) // 2
    after_middle = after
    for slot in reversed(slots[middle:]):
        ends = [_extend(after_middle, choice[::-1], words[::-1]) for choice in slot]
        after_middle = np.minimum.reduce(ends)
    before_middle = _choose(slots[:middle], words, before, after_middle, chosen)
    return _choose(slots[middle:], words, before_middle, after, chosen)


def _extend(costs: _Costs, choice: _Words, words: NDArray[np.int32]) -> _Costs:
    """Advance a row of the edit-distance table over the words of one choice."""
    insertions = _GAP_COST * np.arange(len(costs), dtype=np.int32)
    for word in choice:
        diagonal = costs[:-1] + np.int32(_SUBSTITUTION_COST) * (words != word)
        costs = costs + _GAP_COST
        np.minimum(costs[1:], diagonal, out=costs[1:])
        costs = np.minimum.accumulate(costs - insertions) + insertions
    return costs
