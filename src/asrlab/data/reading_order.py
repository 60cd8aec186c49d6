"""The order in which training reads a corpus's shards: several side by side, and each forwards."""

import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from asrlab.core.seeds import derive_seed

# Shards often hold a few speakers each, so a buffer that is filled from one would mix little.
LANES = 8


class ReadingOrder:
    """Endless passes over a corpus, each of which gives every clip once.

    A pass shuffles the shards and lays them end to end. That line of clips is cut into `LANES`
    equal lanes, which take turns. A *position* counts the clips read since the first pass began.
    """

    def __init__(self, shards: Sequence[range], seed: int) -> None:
        """`shards` hold the numbers of the clips, as a `ManifestIndex` has them."""
        self._shards = shards
        self._seed = seed
        self._count = sum(map(len, shards))

    def passes(self, start: int, stop: int) -> Iterator[tuple[int, list[range]]]:
        """Yield each pass that the positions from `start` to `stop` touch, and its clips there."""
        while start < stop:
            number, first = divmod(start, self._count)
            last = min(self._count, first + stop - start)
            yield number, self._runs(number, first, last)
            start += last - first

    def _runs(self, pass_number: int, first: int, last: int) -> list[range]:
        """Return the clips at the positions from `first` to before `last` within a pass."""
        pieces = self._line(pass_number)
        starts = [0, *accumulate(map(len, pieces))]
        runs = []
        lane_start = 0
        for lane in range(LANES):
            place = lane_start + _turns(lane, first)
            end = lane_start + _turns(lane, last)
            while place < end:
                index = bisect_right(starts, place) - 1
                run = pieces[index][place - starts[index] : end - starts[index]]
                runs.append(run)
                place += len(run)
            lane_start += _turns(lane, self._count)
        return runs

    def _line(self, pass_number: int) -> list[range]:
        """Return the shuffled shards of a pass.

        The line starts at a random clip of the first, and ends with the clips before that. So the
        passes differ even if there is only one shard.
        """
        rng = random.Random(derive_seed(self._seed, "shards", pass_number))
        first, *others = rng.sample(self._shards, len(self._shards))
        cut = rng.randrange(len(first))
        return [first[cut:], *others, first[:cut]]


def _turns(lane: int, positions: int) -> int:
    """Return how many of a pass's first `positions` positions fall to a lane."""
    return len(range(lane, positions, LANES))
