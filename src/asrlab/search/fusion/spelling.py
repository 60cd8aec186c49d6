"""Tries over the characters of texts, and the hotword automaton that is built on one.

Both are built a level at a time, with numpy, since 10,000 hotwords can have a million nodes.
"""

import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.lm.model import Ints, Trie, make_trie
from asrlab.search.fusion.hotwords import Hotwords
from asrlab.text.normalize import split_words

_CODE_POINTS = sys.maxunicode + 1


class SpellingTrie(NamedTuple):
    """A trie of code points. Its nodes are the texts' prefixes, by length and then alphabet."""

    trie: Trie
    parent: NDArray[np.int64]  # (nodes,); the root's is 0
    depth: Ints  # (nodes,): characters from the root
    end_nodes: NDArray[np.int64]  # (texts,): the node of each whole text
    levels: list[slice]  # the nodes of depth 1, 2...


def spelling_trie(texts: Sequence[str]) -> SpellingTrie:
    """Build the trie of `texts`."""
    lengths = np.array([len(text) for text in texts], np.int64)
    starts = np.cumsum(lengths) - lengths
    symbols = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<i4")
    nodes = np.zeros(len(texts), np.int64)  # how far down the trie each text has come
    unfinished = np.arange(len(texts))
    edges = [np.zeros(1, np.int64)]  # of each level, as parent * _CODE_POINTS + label
    levels = []
    node_count = 1
    for position in range(lengths.max(initial=0)):
        unfinished = unfinished[lengths[unfinished] > position]
        taken = nodes[unfinished] * _CODE_POINTS + symbols[starts[unfinished] + position]
        level_edges, edge_index = np.unique(taken, return_inverse=True)
        nodes[unfinished] = node_count + edge_index
        edges.append(level_edges)
        levels.append(slice(node_count, node_count + len(level_edges)))
        node_count += len(level_edges)
    parent, label = np.divmod(np.concatenate(edges), _CODE_POINTS)
    depth = np.repeat(np.arange(len(edges), dtype=np.int32), [len(level) for level in edges])
    return SpellingTrie(make_trie(parent[1:], label[1:]), parent, depth, nodes, levels)


def build_hotwords(phrases: Collection[str], bonus: float) -> Hotwords:
    """Build the automaton in which a whole phrase earns `bonus` per character and word end."""
    spellings = [f" {' '.join(split_words(phrase))} " for phrase in phrases]
    spelling = spelling_trie([" ", *spellings])
    suffix = _failure_links(spelling)
    ends_phrase = np.zeros(len(suffix), bool)
    ends_phrase[spelling.end_nodes[1:]] = True
    credit = np.zeros(len(suffix), np.float32)
    reward = np.zeros(len(suffix), np.float32)
    for characters, level in enumerate(spelling.levels[1:], 1):  # the first space earns nothing
        reward[level] = reward[suffix[level]] + ends_phrase[level] * bonus * characters
        credit[level] = np.where(ends_phrase[level], 0, credit[spelling.parent[level]] + bonus)
    return Hotwords(spelling.trie, suffix, credit, reward)


def _failure_links(spelling: SpellingTrie) -> Ints:
    """Return for each node the node of its longest proper suffix, as in Aho and Corasick's method.

    That is the first child with the node's own label along its parent's chain of failure links.
    """
    label = spelling.trie.label
    edges = spelling.parent * _CODE_POINTS + label  # sorted, so an edge's index is its node
    suffix = np.zeros(len(edges), np.int32)
    for level in spelling.levels[1:]:
        nodes = np.arange(level.start, level.stop)
        candidates = suffix[spelling.parent[level]]
        while len(nodes):
            wanted = candidates.astype(np.int64) * _CODE_POINTS + label[nodes]
            children = edges.searchsorted(wanted)  # in range: a node's own edge comes later
            is_found = edges[children] == wanted
            suffix[nodes[is_found]] = children[is_found]
            goes_on = ~is_found & (candidates != 0)
            nodes = nodes[goes_on]
            candidates = suffix[candidates[goes_on]]
    return suffix
