"""Hotwords as an Aho-Corasick automaton over characters, with a space at each word boundary.

`spelling.py` builds it.
"""

from typing import NamedTuple

from asrlab.core.compiled import inlined
from asrlab.lm.model import Floats, Ints, Trie, child

START_NODE = 1  # the node of a lone space, where every text begins


class Hotwords(NamedTuple):
    """The automaton. Each array has an entry per node, which is a prefix of some hotword."""

    trie: Trie
    suffix: Ints  # the failure link: the node of the prefix's longest proper suffix
    credit: Floats  # lent to a partial match so that it stays in the beam, and taken back later
    reward: Floats  # kept for good: the bonuses of the hotwords that end at this node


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
