"""The decoding graph: the pronunciation tree composed with the n-gram model, built on demand.

A state is an n-gram context with a node of the tree. Its LM look-ahead is the probability, in that
context, of all the words below the node. It is computed sparsely: a state lists only the words that
have an n-gram after its context, and takes the rest from the same node in the back-off context.

Where a context has no n-gram for any word below a node, the arc into that node pays the back-off
weight and leads to the shorter context's state. That changes no score, and lets hypotheses with
different histories recombine in the middle of a word.

Scores are natural logarithms. No setting of the search is in the graph, so tuning can share one.
"""

import math
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled
from asrlab.lm.model import Ints, NgramTable, advance
from asrlab.search.fusion.scoring import MIN_UNKNOWN_LOG_PROB
from asrlab.search.pronunciation._internal import internal
from asrlab.search.pronunciation.tree import Pronunciations, Tree

Records = NDArray[Any]  # a structured array, whose fields compiled code reads as attributes

NONE = -1  # in place of an index
_INITIAL_ROOM = 1 << 16  # rows of each array, which doubles when it is full
_MAX_CACHE_BYTES = 128 << 20  # a larger graph is given no further utterance
_LEAST_PROBABILITY = math.exp(MIN_UNKNOWN_LOG_PROB)  # keeps every look-ahead finite

STATE = np.dtype(
    [
        ("context", np.int32),  # a node of the n-gram table
        ("node", np.int32),  # of the tree
        ("backoff_state", np.int32),  # the same node in a shorter context; NONE for 1-grams
        ("backoff", np.float32),  # the sum of the back-off weights on the way to that context
        ("first_ngram", np.int32),  # of the linked list of n-grams whose words are below the node
        ("first_arc", np.int32),  # NONE until the state is expanded. Phone arcs come first.
        ("first_word_arc", np.int32),
        ("end_arc", np.int32),
        ("look_ahead", np.float32),  # 0 at the tree's root
        ("inner_look_ahead", np.float32),  # without the words that end at the node
    ]
)
ARC = np.dtype(
    [
        ("label", np.int32),  # a phone; for a word arc, which takes no frame, a pronunciation
        ("target", np.int32),  # a state; for a word arc, one at the tree's root
        ("log_prob", np.float32),  # of the words that the arc leads to, in its source's context
    ]
)
_NGRAM = np.dtype([("pronunciation", np.int32), ("probability", np.float32), ("next", np.int32)])
_SIZES = np.dtype([("states", np.int64), ("arcs", np.int64), ("ngrams", np.int64)])


class Graph(NamedTuple):
    """The part of the graph that has been built, and what the rest is built from."""

    states: Records
    arcs: Records
    ngrams: Records
    sizes: Records  # (1,): the rows in use of those three
    roots: Ints  # for each context, 1 + its state at the tree's root; 0 if it has none yet
    tree: Tree
    table: NgramTable


class GraphCache:
    """A `Graph` that grows as it is searched. Hold `lock` while using it."""

    def __init__(self, tree: Tree, table: NgramTable) -> None:
        self.lock = threading.Lock()
        self.graph = Graph(
            states=np.empty(_INITIAL_ROOM, STATE),
            arcs=np.empty(_INITIAL_ROOM, ARC),
            ngrams=np.empty(_INITIAL_ROOM, _NGRAM),
            sizes=np.zeros(1, _SIZES),
            roots=np.zeros(len(table.suffix), np.int32),
            tree=tree,
            table=table,
        )
        self.make_room()
        unigram_node = tree.start_word + 1
        self.start_state, self.start_log_prob = _start(self.graph, unigram_node)

    @property
    def used_bytes(self) -> int:
        """The size of the states, arcs and n-gram lists that have been built."""
        states, arcs, ngrams = self.graph.sizes.item(0)
        return int(states * STATE.itemsize + arcs * ARC.itemsize + ngrams * _NGRAM.itemsize)

    def make_room(self) -> None:
        """Enlarge the arrays, so that any one state can be expanded."""
        graph = self.graph
        states, arcs, ngrams = graph.sizes.item(0)
        most_arcs = graph.tree.max_children + graph.tree.max_homophones
        self.graph = graph._replace(
            states=with_room(graph.states, states, most_arcs + 1),
            arcs=with_room(graph.arcs, arcs, most_arcs),
            ngrams=with_room(graph.ngrams, ngrams, len(graph.tree.variants)),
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


@compiled
def expand(graph: Graph, index: int) -> bool:
    """Give a state its arcs, after its back-off states. Returns False if the arrays are full."""
    states = graph.states
    sizes = graph.sizes[0]
    most_arcs = graph.tree.max_children + graph.tree.max_homophones
    while states[index].first_arc == NONE:
        if (
            sizes.states + most_arcs + 1 > len(states)
            or sizes.arcs + most_arcs > len(graph.arcs)
            or sizes.ngrams + len(graph.tree.variants) > len(graph.ngrams)
        ):
            return False
        state = states[index]
        while state.backoff_state != NONE and states[state.backoff_state].first_arc == NONE:
            state = states[state.backoff_state]
        if state.node == 0 and state.context != 0 and state.backoff_state == NONE:
            state.backoff_state = _root_state(graph, graph.table.suffix[state.context])
            state.backoff = graph.table.backoff[state.context]
            continue  # that state may have to be expanded first
        if state.node == 0:
            _list_ngrams(graph, state)
        _add_phone_arcs(graph, state)
        _add_word_arcs(graph, state)
    return True


@compiled
def _start(graph: Graph, ngram: int) -> tuple[int, float]:
    """Call `_enter_context` from Python."""
    return _enter_context(graph, ngram)


@internal
def _new_state(graph: Graph, context: int, node: int) -> int:
    index = graph.sizes[0].states
    graph.sizes[0].states += 1
    state = graph.states[index]
    state.context = context
    state.node = node
    state.backoff_state = NONE
    state.first_ngram = NONE
    state.first_arc = NONE
    state.look_ahead = 0.0
    state.inner_look_ahead = 0.0
    return int(index)


@internal
def _root_state(graph: Graph, context: int) -> int:
    """Return the state between two words in `context`, which is made if there is none yet."""
    if not graph.roots[context]:
        graph.roots[context] = 1 + _new_state(graph, context, 0)
    return int(graph.roots[context] - 1)


@internal
def _enter_context(graph: Graph, ngram: int) -> tuple[int, float]:
    """Return the root state after an n-gram, and the back-off weights that are due on the way.

    Its context is the longest suffix of the n-gram that begins a longer one: the minimal LM state.
    """
    table = graph.table
    backoff = 0.0
    while ngram and table.trie.first[ngram] == table.trie.first[ngram + 1]:
        backoff += table.backoff[ngram]
        ngram = table.suffix[ngram]
    return _root_state(graph, ngram), backoff


@internal
def _list_ngrams(graph: Graph, state: Any) -> None:
    """List for a root state each pronunciation of each word with an n-gram after its context."""
    tree = graph.tree
    table = graph.table
    sizes = graph.sizes[0]
    for node in range(table.trie.first[state.context], table.trie.first[state.context + 1]):
        word = table.trie.label[node]
        probability = max(math.exp(table.log_prob[node]), _LEAST_PROBABILITY)
        for variant in range(tree.first_variant[word], tree.first_variant[word + 1]):
            ngram = graph.ngrams[sizes.ngrams]
            ngram.pronunciation = tree.variants[variant]
            ngram.probability = probability
            ngram.next = state.first_ngram
            state.first_ngram = sizes.ngrams
            sizes.ngrams += 1


@internal
def _add_phone_arcs(graph: Graph, state: Any) -> None:
    """Add an arc for each child of the state's node, with the look-ahead of the words below it."""
    trie = graph.tree.trie
    first_child = trie.first[state.node]
    child_count = trie.first[state.node + 1] - first_child
    state.first_arc = graph.sizes[0].arcs
    state.first_word_arc = state.first_arc + child_count
    for i in range(child_count):
        arc = graph.arcs[state.first_arc + i]
        arc.label = trie.label[first_child + i]
        arc.target = NONE
    _hand_down_ngrams(graph, state, first_child, child_count)
    inner_probability = 0.0
    for i in range(child_count):
        arc = graph.arcs[state.first_arc + i]
        if state.backoff_state == NONE:  # every word has a 1-gram, so every arc has a target
            target = graph.states[arc.target]
            arc.log_prob = target.look_ahead = math.log(target.look_ahead)
        else:
            _back_off(graph, state, arc, graph.states[state.backoff_state].first_arc + i)
        if state.node:
            inner_probability += math.exp(np.float64(arc.log_prob))
    if inner_probability:
        state.inner_look_ahead = math.log(inner_probability)


@internal
def _hand_down_ngrams(graph: Graph, state: Any, first_child: int, child_count: int) -> None:
    """Move each of a state's n-grams to a new state for the child that its word is below.

    The `look_ahead` of each new state is left as the sum of its n-grams' probabilities.
    """
    first_below = graph.tree.first_pronunciation
    index = state.first_ngram
    while index != NONE and child_count:
        ngram = graph.ngrams[index]
        next_index = ngram.next
        if ngram.pronunciation >= first_below[first_child]:  # or else it ends at the node itself
            child = first_child
            remaining = child_count
            while remaining > 1:  # binary search
                half = remaining // 2
                child += half * (first_below[child + half] <= ngram.pronunciation)
                remaining -= half
            arc = graph.arcs[state.first_arc + child - first_child]
            if arc.target == NONE:
                arc.target = _new_state(graph, state.context, child)
            target = graph.states[arc.target]
            target.look_ahead += ngram.probability
            ngram.next = target.first_ngram
            target.first_ngram = index
        index = next_index


@internal
def _back_off(graph: Graph, state: Any, arc: Any, shorter_index: int) -> None:
    """Complete a phone arc from the arc with the same phone in the state's back-off state."""
    shorter = graph.arcs[shorter_index]
    backed_off = state.backoff + shorter.log_prob
    if arc.target == NONE:
        arc.target = shorter.target
        arc.log_prob = backed_off
        return
    target = graph.states[arc.target]
    target.backoff_state = shorter.target
    target.backoff = backed_off - graph.states[shorter.target].look_ahead
    # The listed words count again in the shorter context. That only steers pruning.
    arc.log_prob = target.look_ahead = math.log(target.look_ahead + math.exp(backed_off))


@internal
def _add_word_arcs(graph: Graph, state: Any) -> None:
    """Add an arc for each word that ends at the state's node, with its exact n-gram score."""
    tree = graph.tree
    homophones = tree.homophones[state.node]
    for i in range(homophones):
        arc = graph.arcs[state.first_word_arc + i]
        arc.label = tree.first_pronunciation[state.node] + i
        word = tree.lm_word[arc.label]
        log_prob, ngram = advance(graph.table, state.context, word)
        if word == tree.unknown_word:
            log_prob = max(log_prob, MIN_UNKNOWN_LOG_PROB)
        arc.target, backoff = _enter_context(graph, ngram)
        arc.log_prob = log_prob + backoff
    state.end_arc = state.first_word_arc + homophones
    graph.sizes[0].arcs = state.end_arc
