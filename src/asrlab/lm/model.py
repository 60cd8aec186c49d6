"""A back-off n-gram model as a trie in flat arrays, which compiled searches can query.

A node is an n-gram, and also the LM state after it. Node 0 is the root, the empty history. The
1-gram of word id w is node w + 1, and the higher orders follow in turn.
"""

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
Keys = NDArray[np.int64]  # for each n-gram: its context's node * vocabulary size + its last word

LN_10 = np.float32(math.log(10))  # turns base-10 logarithms into natural ones

_ROOT = 0
_FIRST_UNIGRAM = 1
_ABSENT = -1  # in place of a node, a label or a key
_DEFAULT_UNKNOWN_LOG10_PROB = -10.0  # of <unk>, in a model that does not list it


class Trie(NamedTuple):
    """A trie with node 0 as its root. The children of n are `first[n]:first[n + 1]`, by label."""

    first: Ints  # (nodes + 1,)
    label: Ints  # (nodes,): the symbol on the edge into each node


class NgramTable(NamedTuple):
    """The n-grams as a trie over word ids, with their scores as natural logarithms."""

    trie: Trie
    log_prob: Floats  # (nodes,): of the n-gram's last word, given the others
    backoff: Floats  # (nodes,): added when the next word has no n-gram after this one
    suffix: Ints  # (nodes,): the state to back off to, the longest listed proper suffix


@dataclass(frozen=True)
class LanguageModel:
    """An n-gram model that is ready for a search."""

    words: list[str]  # by id, with <s>, </s> and <unk> among them
    table: NgramTable


@inlined
def child(trie: Trie, node: int, label: int) -> int:
    """Return the child of `node` that has `label`, by binary search, or -1 if there is none."""
    low = trie.first[node]
    high = trie.first[node + 1]
    while low < high:
        middle = (low + high) // 2
        if trie.label[middle] == label:
            return int(middle)
        if trie.label[middle] < label:
            low = middle + 1
        else:
            high = middle
    return _ABSENT


@inlined
def advance(table: NgramTable, state: int, word: int) -> tuple[float, int]:
    """Return ln P(word | state) and the next state, backing off until an n-gram is listed."""
    backoff = 0.0
    while state != _ROOT:
        node = child(table.trie, state, word)
        if node != _ABSENT:
            return backoff + table.log_prob[node], node
        backoff += table.backoff[state]
        state = table.suffix[state]
    unigram = _FIRST_UNIGRAM + word
    return backoff + table.log_prob[unigram], unigram


@compiled
def _link_suffixes(table: NgramTable) -> None:
    """Fill `table.suffix` in place. A 1-gram's suffix is the root, which it has already.

    A node's suffix is where its last word leads from its parent's suffix. Shorter n-grams come
    first, so every link that this lookup follows is ready.
    """
    trie = table.trie
    for parent in range(_FIRST_UNIGRAM, len(table.suffix)):
        for node in range(trie.first[parent], trie.first[parent + 1]):
            _, suffix = advance(table, table.suffix[parent], trie.label[node])
            table.suffix[node] = suffix


def make_trie(parents: NDArray[Any], labels: NDArray[Any]) -> Trie:
    """Build a trie from the parent and label of nodes 1, 2..., sorted by parent and then label."""
    child_counts = np.bincount(parents, minlength=len(parents) + 1)
    first = np.cumsum(np.concatenate([[1], child_counts]), dtype=np.int32)
    return Trie(first, np.concatenate([[_ABSENT], labels], dtype=np.int32))


def build_language_model(arpa: Arpa) -> LanguageModel:
    """Index an ARPA model for searching. A repeated n-gram, or a missing context, is refused."""
    words, orders = _with_special_tokens(arpa)
    sorted_keys: list[Keys] = []  # of each order; nodes are numbered in this sequence
    log_probs = [np.zeros(1, np.float32)]  # starting with the root's
    backoffs = [np.zeros(1, np.float32)]
    for ngrams in orders:
        keys = _context_nodes(ngrams, sorted_keys, words) * len(words) + ngrams.words[:, -1]
        by_key = keys.argsort()
        keys = keys[by_key]
        repeats = np.flatnonzero(np.diff(keys) == 0)
        if len(repeats):
            text = " ".join(words[i] for i in ngrams.words[by_key[repeats[0]]])
            raise AsrlabError(f"'{text}' is listed twice")
        sorted_keys.append(keys)
        log_probs.append(ngrams.log_probs[by_key])
        backoffs.append(ngrams.backoffs[by_key])
    backoffs[-1][:] = 0  # an n-gram of the top order is no context, so leaving it costs nothing
    log_prob = np.concatenate(log_probs, dtype=np.float32) * LN_10
    backoff = np.concatenate(backoffs, dtype=np.float32) * LN_10
    parents, labels = np.divmod(np.concatenate(sorted_keys), len(words))
    suffix = np.full(len(log_prob), _ROOT, np.int32)
    table = NgramTable(make_trie(parents, labels), log_prob, backoff, suffix)
    _link_suffixes(table)
    return LanguageModel(words, table)


def no_model() -> LanguageModel:
    """Return a model that gives every text the log-probability 0, for searches without an LM."""
    words = [UNKNOWN, START, END]
    zeros = np.zeros(len(words))
    return build_language_model(Arpa(words, [_unigrams(zeros, zeros)]))


def _context_nodes(ngrams: Ngrams, lower_keys: list[Keys], words: list[str]) -> NDArray[np.int64]:
    """Return the node of each n-gram less its last word, as (n-grams,).

    All n-grams walk down from the root together, through the sorted keys of each lower order.
    """
    nodes = np.full(len(ngrams.words), _ROOT, np.int64)
    first_node = _FIRST_UNIGRAM  # of the order that is being searched
    for position, keys in enumerate(lower_keys):
        wanted = nodes * len(words) + ngrams.words[:, position]
        indices = keys.searchsorted(wanted)
        padded_keys = np.append(keys, _ABSENT)  # a missing key may sort after the last
        missing = np.flatnonzero(padded_keys[indices] != wanted)
        if len(missing):
            ngram = [words[i] for i in ngrams.words[missing[0]]]
            prefix = ngram[: position + 1]
            raise AsrlabError(f"'{' '.join(ngram)}' is listed, but not '{' '.join(prefix)}'")
        nodes = first_node + indices
        first_node += len(keys)
    return nodes


def _with_special_tokens(arpa: Arpa) -> tuple[list[str], list[Ngrams]]:
    """Return a model's words and n-grams, with `<s>`, `</s>` and `<unk>` all there in lower case.

    Some toolkits write them in upper case, and some leave out `<unk>`.
    """
    words = list(arpa.words)
    unigrams, *higher_orders = arpa.orders
    for token in (START, END, UNKNOWN):
        if token not in words and token.upper() in words:
            words[words.index(token.upper())] = token
    if START not in words or END not in words:
        raise AsrlabError(f"its 1-grams lack {START} or {END}")
    if UNKNOWN not in words:
        words.append(UNKNOWN)
        log_probs = np.append(unigrams.log_probs, _DEFAULT_UNKNOWN_LOG10_PROB)
        unigrams = _unigrams(log_probs, np.append(unigrams.backoffs, 0.0))
    return words, [unigrams, *higher_orders]


def _unigrams(log_probs: NDArray[Any], backoffs: NDArray[Any]) -> Ngrams:
    """Return the 1-grams with these base-10 scores, each (words,) in the order of the word ids."""
    word_ids = np.arange(len(log_probs), dtype=np.int32)
    return Ngrams(word_ids[:, None], log_probs, backoffs)
