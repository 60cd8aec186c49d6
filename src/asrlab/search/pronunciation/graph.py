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
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled
from asrlab.lm.model import Ints, NgramTable
from asrlab.search.fusion.scoring import MIN_UNKNOWN_LOG_PROB
from asrlab.search.pronunciation._internal import internal
from asrlab.search.pronunciation.tree import Tree

Records = NDArray[Any]  # a structured array, whose fields compiled code reads as attributes

NONE = -1  # in place of an index
_LEAST_PROBABILITY = math.exp(MIN_UNKNOWN_LOG_PROB)  # keeps every look-ahead finite

STATE = np.dtype(
    [
        ("context", np.int32),  # a node of the n-gram table
        ("node", np.int32),  # of the tree
        ("backoff_state", np.int32),  # the same node in a shorter context; NONE for 1-grams
        ("backoff", np.float32),  # the sum of the back-off weights on the way to that context
        ("first_ngram", np.int32),  # the context's n-grams whose words are at or below the node
        ("end_ngram", np.int32),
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
        ("target", np.int32),  # a state; for a word arc, the n-gram that scores its word
        ("log_prob", np.float32),  # of the words that the arc leads to, in its source's context
    ]
)
# An n-gram of the table, with one pronunciation of its last word.
NGRAM = np.dtype([("node", np.int32), ("pronunciation", np.int32), ("probability", np.float32)])
SIZES = np.dtype([("states", np.int64), ("arcs", np.int64), ("ngrams", np.int64)])


class Graph(NamedTuple):
    """The part of the graph that has been built, and what the rest is built from."""

    states: Records
    arcs: Records
    ngrams: Records
    sizes: Records  # (1,): the rows in use of those three
    roots: Ints  # for each context, 1 + its state at the tree's root; 0 if it has none yet
    owners: Ints  # (pronunciations,): scratch space for sorting n-grams
    tree: Tree
    table: NgramTable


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
            # A root state's n-grams, and a copy to sort them from.
            or sizes.ngrams + 2 * len(graph.tree.variants) > len(graph.ngrams)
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
def start_state(graph: Graph, ngram: int) -> tuple[int, float]:
    """Return `enter_context` of the n-gram <s>, for a caller in Python."""
    return enter_context(graph, ngram)


@internal
def _new_state(graph: Graph, context: int, node: int) -> int:
    index = graph.sizes[0].states
    graph.sizes[0].states += 1
    state = graph.states[index]
    state.context = context
    state.node = node
    state.backoff_state = NONE
    state.first_ngram = 0
    state.end_ngram = 0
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
def enter_context(graph: Graph, ngram: int) -> tuple[int, float]:
    """Return the root state after an n-gram, and the back-off weights that are due on the way.

    Its context is the longest suffix of the n-gram that begins a longer one: the minimal LM state.
    `graph` must have room for one more state.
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
    state.first_ngram = sizes.ngrams
    for node in range(table.trie.first[state.context], table.trie.first[state.context + 1]):
        word = table.trie.label[node]
        probability = max(math.exp(table.log_prob[node]), _LEAST_PROBABILITY)
        for variant in range(tree.first_variant[word], tree.first_variant[word + 1]):
            ngram = graph.ngrams[sizes.ngrams]
            ngram.pronunciation = tree.variants[variant]
            ngram.probability = probability
            ngram.node = node
            sizes.ngrams += 1
    state.end_ngram = sizes.ngrams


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
    """Share a state's n-grams among new states for the children that their words are below.

    This is a counting sort. The state keeps the n-grams of the words that end at its node. The
    `look_ahead` of each new state is left as the sum of its n-grams' probabilities.
    """
    first_below = graph.tree.first_pronunciation[first_child : first_child + child_count]
    count = state.end_ngram - state.first_ngram
    copies = graph.ngrams[graph.sizes[0].ngrams :]
    state.end_ngram = state.first_ngram
    moving = 0
    for index in range(state.first_ngram, state.first_ngram + count):
        ngram = graph.ngrams[index]
        if not child_count or ngram.pronunciation < first_below[0]:
            _copy_ngram(ngram, graph.ngrams[state.end_ngram])
            state.end_ngram += 1
            continue
        child = _last_at_most(first_below, ngram.pronunciation)
        arc = graph.arcs[state.first_arc + child]
        if arc.target == NONE:
            arc.target = _new_state(graph, state.context, first_child + child)
        target = graph.states[arc.target]
        target.look_ahead += ngram.probability
        target.end_ngram += 1  # a count, for now
        _copy_ngram(ngram, copies[moving])
        graph.owners[moving] = arc.target
        moving += 1
    start = state.end_ngram
    for index in range(state.first_arc, state.first_arc + child_count):
        if graph.arcs[index].target != NONE:
            target = graph.states[graph.arcs[index].target]
            target.first_ngram = start
            start += target.end_ngram
            target.end_ngram = target.first_ngram
    for index in range(moving):
        target = graph.states[graph.owners[index]]
        _copy_ngram(copies[index], graph.ngrams[target.end_ngram])
        target.end_ngram += 1


@internal
def _copy_ngram(source: Any, target: Any) -> None:
    target.node = source.node
    target.pronunciation = source.pronunciation
    target.probability = source.probability


@internal
def _last_at_most(values: Ints, limit: int) -> int:
    """Return the index of the last of the rising `values` that is at most `limit`."""
    index = 0
    remaining = len(values)
    while remaining > 1:
        half = remaining // 2
        index += half * (values[index + half] <= limit)
        remaining -= half
    return index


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
    first_pronunciation = graph.tree.first_pronunciation[state.node]
    homophones = graph.tree.homophones[state.node]
    if state.backoff_state != NONE:
        for i in range(homophones):
            arc = graph.arcs[state.first_word_arc + i]
            shorter = graph.arcs[graph.states[state.backoff_state].first_word_arc + i]
            arc.label = shorter.label
            arc.target = shorter.target
            arc.log_prob = state.backoff + shorter.log_prob
    for index in range(state.first_ngram, state.end_ngram):
        ngram = graph.ngrams[index]
        arc = graph.arcs[state.first_word_arc + ngram.pronunciation - first_pronunciation]
        arc.label = ngram.pronunciation
        arc.target = ngram.node
        arc.log_prob = graph.table.log_prob[ngram.node]
        if graph.tree.lm_word[arc.label] == graph.tree.unknown_word:
            arc.log_prob = max(arc.log_prob, MIN_UNKNOWN_LOG_PROB)
    state.end_arc = state.first_word_arc + homophones
    graph.sizes[0].arcs = state.end_arc
