"""Hotwords as an Aho-Corasick automaton over characters, with a space at each word boundary."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from asrlab.core.compiled import inlined
from asrlab.lm.model import Floats, Ints, Trie, child, make_trie
from asrlab.text.normalize import split_words

START = 1  # the node of a lone space


class Hotwords(NamedTuple):
    trie: Trie
    suffix: Ints  # where to go on from when a match fails
    credit: Floats  # lent to a partial match so that it stays in the beam, and taken back
    reward: Floats  # kept: for the phrases that end at this node


def spelling_trie(texts: Iterable[str]) -> tuple[Trie, dict[str, int]]:
    """A trie of code points, and the node of each prefix."""
    prefixes = {text[:length] for text in texts for length in range(len(text) + 1)} | {""}
    ordered = sorted(prefixes, key=lambda prefix: (len(prefix), prefix))
    nodes = {prefix: node for node, prefix in enumerate(ordered)}
    parents = np.array([nodes[prefix[:-1]] for prefix in ordered[1:]], np.int32)
    labels = np.array([ord(prefix[-1]) for prefix in ordered[1:]], np.int32)
    return make_trie(parents, labels), nodes


def build_hotwords(phrases: Collection[str], bonus: float) -> Hotwords:
    """A whole phrase earns `bonus` for each character and word end. Part of one earns nothing."""
    spelt = {f" {' '.join(split_words(phrase))} " for phrase in phrases}
    trie, nodes = spelling_trie([" ", *spelt])
    suffix = np.zeros(len(nodes), np.int32)
    credit, reward = np.zeros((2, len(nodes)), np.float32)
    for prefix, node in list(nodes.items())[START + 1 :]:
        suffix[node] = next(
            n for i in range(1, len(prefix) + 1) if (n := nodes.get(prefix[i:])) is not None
        )
        reward[node] = reward[suffix[node]]
        if prefix in spelt:
            reward[node] += bonus * (len(prefix) - 1)
        else:
            credit[node] = credit[nodes[prefix[:-1]]] + bonus
    return Hotwords(trie, suffix, credit, reward)


@inlined
def match(hotwords: Hotwords, node: int, symbol: int) -> tuple[float, int]:
    """The change in score for one more character, and the next node."""
    before = hotwords.credit[node]
    found = child(hotwords.trie, node, symbol)
    while found < 0 and node:
        node = hotwords.suffix[node]
        found = child(hotwords.trie, node, symbol)
    found = max(found, 0)
    return hotwords.credit[found] + hotwords.reward[found] - before, found
