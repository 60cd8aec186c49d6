"""Keeping the built part of the decoding graph from one utterance to the next."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from asrlab.lm.model import NgramTable
from asrlab.search.pronunciation.graph import ARC, NGRAM, SIZES, STATE, Graph, Records, start_state
from asrlab.search.pronunciation.tree import Pronunciations, Tree

_INITIAL_ROOM = 1 << 22  # rows of each array. Those that are not in use take no memory.
_MAX_CACHE_BYTES = 256 << 20  # a larger graph is given no further utterance


class GraphCache:
    """A `Graph` that grows as it is searched. Hold `lock` while using it."""

    def __init__(self, tree: Tree, table: NgramTable) -> None:
        self.lock = threading.Lock()
        self.graph = Graph(
            states=np.empty(_INITIAL_ROOM, STATE),
            arcs=np.empty(_INITIAL_ROOM, ARC),
            ngrams=np.empty(_INITIAL_ROOM, NGRAM),
            sizes=np.zeros(1, SIZES),
            roots=np.zeros(len(table.suffix), np.int32),
            owners=np.empty(len(tree.variants), np.int32),
            tree=tree,
            table=table,
        )
        self.make_room()
        unigram_node = tree.start_word + 1
        self.start_state, self.start_log_prob = start_state(self.graph, unigram_node)

    @property
    def used_bytes(self) -> int:
        """The size of the states, arcs and n-gram lists that have been built."""
        states, arcs, ngrams = self.graph.sizes.item(0)
        return int(states * STATE.itemsize + arcs * ARC.itemsize + ngrams * NGRAM.itemsize)

    def make_room(self) -> None:
        """Enlarge the arrays, so that any one state can be expanded."""
        graph = self.graph
        states, arcs, ngrams = graph.sizes.item(0)
        most_arcs = graph.tree.max_children + graph.tree.max_homophones
        self.graph = graph._replace(
            states=with_room(graph.states, states, most_arcs + 1),
            arcs=with_room(graph.arcs, arcs, most_arcs),
            ngrams=with_room(graph.ngrams, ngrams, 2 * len(graph.tree.variants)),
        )


class GraphPool:
    """The graphs of one lexicon and language model: one for each thread that searches at a time.

    A graph is only a cache, so no result depends on which one an utterance gets.
    """

    def __init__(self, pronunciations: Pronunciations, table: NgramTable) -> None:
        self.pronunciations = pronunciations
        self._table = table
        self._idle: deque[GraphCache] = deque()

    @contextmanager
    def borrow(self) -> Iterator[GraphCache]:
        """Lend a graph to start an utterance in. It stays valid after it is given back."""
        try:
            cache = self._idle.pop()
        except IndexError:
            cache = None
        if cache is None or cache.used_bytes > _MAX_CACHE_BYTES:
            cache = GraphCache(self.pronunciations.tree, self._table)
        yield cache
        self._idle.append(cache)

    def clear(self) -> None:
        """Forget all that has been built."""
        self._idle.clear()


def with_room(array: Records, used: int, wanted: int) -> Records:
    """Return `array`, or a longer copy of its `used` rows, with room for `wanted` more."""
    if used + wanted <= len(array):
        return array
    longer = np.empty(2 * (used + wanted), array.dtype)
    longer[:used].view(np.uint8)[:] = array[:used].view(np.uint8)  # faster than field by field
    return longer
