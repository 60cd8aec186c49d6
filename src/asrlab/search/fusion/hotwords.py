"""Hotwords as an Aho-Corasick automaton over characters, with a space at each word boundary."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from asrlab.core.compiled import inlined
from asrlab.lm.model import Floats, Ints, Trie, child, make_trie
from asrlab.text.normalize import split_words

START_NODE = 1  # the node of a lone space, where every text begins


class Hotwords(NamedTuple):
    """The automaton. Each array has an entry per node, which is a prefix of some hotword."""

    trie: Trie
    suffix: Ints  # the failure link: the node of the prefix's longest proper suffix
    credit: Floats  # lent to a partial match so that it stays in the beam, and taken back later
    reward: Floats  # kept for good: the bonuses of the hotwords that end at this node


def spelling_trie(texts: Iterable[str]) -> tuple[Trie, dict[str, int]]:
    """Return a trie of the texts' code points, and the node of each prefix, shortest first."""
    prefixes = {text[:length] for text in texts for length in range(len(text) + 1)} | {""}
    ordered = sorted(prefixes, key=lambda prefix: (len(prefix), prefix))
    nodes = {prefix: node for node, prefix in enumerate(ordered)}
    parents = np.array([nodes[prefix[:-1]] for prefix in ordered[1:]], np.int32)
    labels = np.array([ord(prefix[-1]) for prefix in ordered[1:]], np.int32)
    return make_trie(parents, labels), nodes


def build_hotwords(phrases: Collection[str], bonus: float) -> Hotwords:
    """Build the automaton in which a whole phrase earns `bonus` per character and word end."""
    spellings = {f" {' '.join(split_words(phrase))} " for phrase in phrases}
    trie, nodes = spelling_trie([" ", *spellings])
    suffix = np.zeros(len(nodes), np.int32)
    credit = np.zeros(len(nodes), np.float32)
    reward = np.zeros(len(nodes), np.float32)
    for prefix, node in list(nodes.items())[START_NODE + 1 :]:
        longest_suffix = prefix[1:]
        while longest_suffix not in nodes:
            longest_suffix = longest_suffix[1:]
        suffix[node] = nodes[longest_suffix]
        reward[node] = reward[suffix[node]]
        if prefix in spellings:
            reward[node] += bonus * (len(prefix) - 1)
        else:
            credit[node] = credit[nodes[prefix[:-1]]] + bonus
    return Hotwords(trie, suffix, credit, reward)


@inlined
def match_hotwords(hotwords: Hotwords, node: int, symbol: int) -> tuple[float, int]:
    """Return the change in score for one more character, a code point, and the next node."""
    old_credit = hotwords.credit[node]
    next_node = child(hotwords.trie, node, symbol)
    while next_node < 0 and node:
        node = hotwords.suffix[node]
        next_node = child(hotwords.trie, node, symbol)
    next_node = max(next_node, 0)
    return hotwords.credit[next_node] + hotwords.reward[next_node] - old_credit, next_node
