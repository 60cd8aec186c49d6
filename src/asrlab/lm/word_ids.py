"""Turning text into word ids, with a compiled hash table that grows as new words come.

Making a Python string of each of many million words would take longer than all the estimation.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled, inlined
from asrlab.lm.arpa import END, START, UNKNOWN
from asrlab.lm.formatting import Bytes
from asrlab.lm.sorted_model import Ints

UNKNOWN_ID = 0
START_ID = 1
END_ID = 2

_FREE = -1  # a slot without a word
_SPACE, _NEWLINE = b" \n"
_FNV_OFFSET = np.uint32(2166136261)  # the constants of the hash function FNV-1a
_FNV_PRIME = np.uint32(16777619)


class _Table(NamedTuple):
    """Words by their spelling, in open addressing. It is never more than half full."""

    slots: Ints  # (a power of 2,): word ids
    spellings: Bytes  # the words in UTF-8, in the order of their ids, each with a space after it
    first_byte: NDArray[np.int64]  # where each word starts in `spellings`, and the last one ends


class WordIds:
    """A vocabulary that gives each new word the next id, after `<unk>`, `<s>` and `</s>`."""

    def __init__(self) -> None:
        self._table = _empty_table(0)
        self._size = 0
        self.encode(f"{UNKNOWN} {START} {END}")

    @property
    def words(self) -> list[str]:
        """The words so far, by id."""
        return self._spellings().decode().split(" ")[:-1]

    def encode(self, lines: str) -> Ints:
        """Return lines of words, with spaces between those, as (tokens,) ids.

        Each line that has a word is put in `<s>` and `</s>`. Where the text itself has those two,
        they are dropped.
        """
        text = f"{lines}\n".encode()
        needed_bytes = self._table.first_byte[self._size] + len(text)  # if every word is new
        if needed_bytes > len(self._table.spellings):
            known = self._spellings()
            self._table = _empty_table(2 * needed_bytes)
            _encode(np.frombuffer(known, np.uint8), self._table, 0)
        tokens, self._size = _encode(np.frombuffer(text, np.uint8), self._table, self._size)
        return tokens.copy()  # without the unused room behind it

    def _spellings(self) -> bytes:
        """Return the words so far, each with a space after it."""
        return self._table.spellings[: self._table.first_byte[self._size]].tobytes()


def _empty_table(size: int) -> _Table:
    """Return a table with room for `size` bytes of words, however short these are."""
    max_words = int(size) // 2
    slots = np.full(1 << (2 * max_words).bit_length(), _FREE, np.int32)
    return _Table(slots, np.zeros(size, np.uint8), np.zeros(max_words + 1, np.int64))


@inlined
def _find_slot(table: _Table, text: Bytes, start: int, end: int) -> int:
    """Return the slot that has the word `text[start:end]`, or else the free one for it."""
    code = _FNV_OFFSET
    for position in range(start, end):
        code = np.uint32((code ^ text[position]) * _FNV_PRIME)
    mask = len(table.slots) - 1
    slot = np.int64(code) & mask
    while table.slots[slot] != _FREE:
        shift = table.first_byte[table.slots[slot]] - start
        position = start
        while position < end and table.spellings[position + shift] == text[position]:
            position += 1
        if position == end and table.spellings[end + shift] == _SPACE:
            break
        slot = (slot + 1) & mask
    return int(slot)


@compiled
def _encode(text: Bytes, table: _Table, size: int) -> tuple[Ints, int]:
    """Return the tokens of `text`, and the new number of words in `table`, which had `size`."""
    tokens = np.empty(2 * len(text), np.int32)  # a line of two bytes gives three tokens
    count = 0
    start = 0  # of the present word
    in_sentence = False
    for end, byte in enumerate(text):
        if byte != _SPACE and byte != _NEWLINE:
            continue
        if end > start:
            slot = _find_slot(table, text, start, end)
            if table.slots[slot] == _FREE:
                table.slots[slot] = size
                shift = table.first_byte[size] - start
                for position in range(start, end):
                    table.spellings[position + shift] = text[position]
                table.spellings[end + shift] = _SPACE
                size += 1
                table.first_byte[size] = end + shift + 1
            if not in_sentence:
                tokens[count] = START_ID
                count += 1
                in_sentence = True
            word = table.slots[slot]
            if word != START_ID and word != END_ID:
                tokens[count] = word
                count += 1
        if byte == _NEWLINE and in_sentence:
            tokens[count] = END_ID
            count += 1
            in_sentence = False
        start = end + 1
    return tokens[:count], size
