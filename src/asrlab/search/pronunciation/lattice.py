"""The word histories of an utterance's hypotheses, and the n-best texts among them."""

import heapq
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from asrlab.search.pronunciation.graph import NONE, Records

# A history is the index of its last link, or NONE before the first word. A link either adds a word
# to the history `previous`, or records that the history `alternative` lost a recombination to it.
LINK = np.dtype(
    [
        ("previous", np.int32),
        ("pronunciation", np.int32),  # NONE for a recombination
        ("alternative", np.int32),
        ("loss", np.float32),  # how far the alternative was behind, in nats
    ]
)


def best_path(links: Records, history: int) -> list[int]:
    """Return the pronunciations of a history's best path, from the first word to the last."""
    path = []
    while history != NONE:
        history, pronunciation, _, _ = links.item(history)
        if pronunciation != NONE:
            path.append(pronunciation)
    return path[::-1]


def best_texts(
    links: Records, ends: Iterable[tuple[float, int]], words: Sequence[str]
) -> Iterator[tuple[float, list[int]]]:
    """Yield the score and the pronunciations of each distinct text's best path, best first.

    `ends` are final scores with their histories, and `words` has each pronunciation's word. This is
    an A* search from the end. It follows the winners, which lose nothing, and queues the losers.
    """
    # An entry is a negated score, its place in a tie, a history, and the pronunciations after that.
    queue: list[tuple[float, int, int, tuple[int, ...]]] = [
        (-score, place, history, ()) for place, (score, history) in enumerate(ends)
    ]
    heapq.heapify(queue)
    queued = len(queue)
    visited: dict[tuple[str, ...], set[int]] = {}  # the histories seen before each end of a text
    while queue:
        cost, _, history, path = heapq.heappop(queue)
        text = tuple(words[pronunciation] for pronunciation in path)
        seen = visited.setdefault(text, set())
        while history not in seen:
            seen.add(history)
            if history == NONE:
                yield -cost, list(path)
                break
            history, pronunciation, alternative, loss = links.item(history)
            if pronunciation != NONE:
                path = (pronunciation, *path)
                text = (words[pronunciation], *text)
                seen = visited.setdefault(text, set())
            elif alternative not in seen:
                heapq.heappush(queue, (cost + loss, queued, alternative, path))
                queued += 1
