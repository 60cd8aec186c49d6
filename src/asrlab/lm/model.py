"""A back-off n-gram model as a trie in flat arrays, which compiled searches can query."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled, inlined
from asrlab.core.errors import AsrlabError
from asrlab.lm.arpa import END, START, UNKNOWN, Arpa, Ngrams

Ints = NDArray[np.int32]
Floats = NDArray[np.float32]

_MISSING_UNKNOWN = -10.0  # log10 P(<unk>) in a model that does not list it


class Trie(NamedTuple):
    """Node 0 is the root. The children of n are the nodes first[n] to first[n + 1], by label."""

    first: Ints
    label: Ints


class NgramTable(NamedTuple):
    """A node is an n-gram, and also the state after it. Logarithms are natural."""

    trie: Trie
    log_prob: Floats
    backoff: Floats
    suffix: Ints  # the longest listed n-gram that this one ends with


@dataclass(frozen=True)
class LanguageModel:
    words: list[str]  # by id, with the marks <s>, </s> and <unk> among them
    table: NgramTable


@inlined
def child(trie: Trie, node: int, label: int) -> int:
    """-1 if there is none."""
    low, high = trie.first[node], trie.first[node + 1]
    while low < high:
        middle = (low + high) // 2
        if trie.label[middle] == label:
            return int(middle)
        if trie.label[middle] < label:
            low = middle + 1
        else:
            high = middle
    return -1


@inlined
def advance(table: NgramTable, state: int, word: int) -> tuple[float, int]:
    """log P(word | state), and the next state. State 0 has no history."""
    total = 0.0
    while state:
        node = child(table.trie, state, word)
        if node >= 0:
            return total + table.log_prob[node], node
        total += table.backoff[state]
        state = table.suffix[state]
    return total + table.log_prob[word + 1], word + 1


@compiled
def _link_suffixes(table: NgramTable) -> None:
    for parent in range(1, len(table.suffix)):
        for node in range(table.trie.first[parent], table.trie.first[parent + 1]):
            table.suffix[node] = advance(table, table.suffix[parent], table.trie.label[node])[1]


def make_trie(parents: NDArray[Any], labels: NDArray[Any]) -> Trie:
    """From every node but the root, sorted by parent and then by label."""
    children = np.bincount(parents, minlength=len(parents) + 1)
    first = np.cumsum(np.concatenate([[1], children]), dtype=np.int32)
    return Trie(first, np.concatenate([[-1], labels], dtype=np.int32))


def build_language_model(arpa: Arpa) -> LanguageModel:
    words, orders = _with_marks(arpa)
    size = len(words)
    keys: list[NDArray[np.int64]] = []  # of each order, sorted: parent node x size + word
    log_probs, backoffs = [np.zeros(1, np.float32)], [np.zeros(1, np.float32)]
    for order, ngrams in enumerate(orders, 1):
        own = _contexts(ngrams, keys, words) * size + ngrams.words[:, -1]
        rows = own.argsort()
        keys.append(own[rows])
        if len(twice := np.flatnonzero(np.diff(keys[-1]) == 0)):
            spelt = " ".join(words[i] for i in ngrams.words[rows[twice[0]]])
            raise AsrlabError(f"'{spelt}' is listed twice")
        log_probs.append(ngrams.log_probs[rows])
        backoffs.append(ngrams.backoffs[rows] * (order < len(orders)))
    log_prob, backoff = (
        np.concatenate(parts, dtype=np.float32) * np.float32(math.log(10))
        for parts in (log_probs, backoffs)
    )
    trie = make_trie(*np.divmod(np.concatenate(keys), size))
    table = NgramTable(trie, log_prob, backoff, np.zeros(len(log_prob), np.int32))
    _link_suffixes(table)
    return LanguageModel(words, table)


def no_model() -> LanguageModel:
    """Gives every text the score 0, for searches without a language model."""
    unigrams = Ngrams(np.arange(3, dtype=np.int32)[:, None], np.zeros(3), np.zeros(3))
    return build_language_model(Arpa([UNKNOWN, START, END], [unigrams]))


def _contexts(ngrams: Ngrams, keys: list[NDArray[np.int64]], words: list[str]) -> NDArray[np.int64]:
    """The node of each n-gram without its last word."""
    nodes, first = np.zeros(len(ngrams.words), np.int64), 1
    for column, known in enumerate(keys):
        wanted = nodes * len(words) + ngrams.words[:, column]
        rows = known.searchsorted(wanted)
        if len(missing := np.flatnonzero(np.append(known, -1)[rows] != wanted)):
            spelt = [words[i] for i in ngrams.words[missing[0]]]
            raise AsrlabError(
                f"'{' '.join(spelt)}' is listed, but not '{' '.join(spelt[: column + 1])}'"
            )
        nodes = first + rows
        first += len(known)
    return nodes


def _with_marks(arpa: Arpa) -> tuple[list[str], list[Ngrams]]:
    """Toolkits differ in the case of the three marks, and some leave out `<unk>`."""
    words, (unigrams, *higher) = list(arpa.words), arpa.orders
    for mark in (START, END, UNKNOWN):
        if mark not in words and mark.upper() in words:
            words[words.index(mark.upper())] = mark
    if START not in words or END not in words:
        raise AsrlabError(f"its 1-grams lack {START} or {END}")
    if UNKNOWN not in words:
        words.append(UNKNOWN)
        unigrams = Ngrams(
            np.arange(len(words), dtype=np.int32)[:, None],
            np.append(unigrams.log_probs, _MISSING_UNKNOWN),
            np.append(unigrams.backoffs, 0.0),
        )
    return words, [unigrams, *higher]
