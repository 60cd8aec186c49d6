"""The caches of several streams as one, so that the streams' next chunks make one batch.

Streams differ in age: in how many frames their utterances have so far. In a batch all count their
frames as the oldest does. A younger one's attention keys are padded on the left, and its *lag*
tells the layers which keys to mask, and how much lower its positions are.
"""

from collections.abc import Hashable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.nn.attention import MultiHeadAttention
from asrlab.nn.cache import ATTENTION_HISTORY, Cache
from asrlab.nn.devices import send
from asrlab.nn.recurrent import RecurrentLayer


def batch_key(cache: Cache, has_given_frames: bool) -> Hashable:
    """Return a value that is equal for streams whose caches can make one `CacheBatch`.

    A model may treat the start of a stream differently. So until a stream has given frames, it
    joins only those of the same age.
    """
    age = _age(cache)
    sizes: list[Hashable] = [None if has_given_frames else age]
    for key, entry in cache.entries.items():
        if _is_attention_history(key):
            sizes.append(key)
        elif isinstance(entry, Tensor):
            sizes.append((key, entry.shape))
        else:
            sizes.append((key, entry - age if _is_frame_count(key) else entry))
    return tuple(sizes)


class CacheBatch(Cache):
    """The `caches` of streams with equal `batch_key`, as the rows of a batch, for one chunk."""

    def __init__(self, caches: Sequence[Cache], device: torch.device) -> None:
        super().__init__()
        self._caches = caches
        self.rows = len(caches)
        ages = [_age(cache) for cache in caches]
        oldest = caches[ages.index(max(ages))]
        self._lags = [max(ages) - age for age in ages]
        if any(self._lags):
            self.lags = send(torch.tensor(self._lags), device)
        self._padding: dict[Hashable, list[int]] = {}  # frames before each row's, by entry
        for key, entry in oldest.entries.items():
            self.entries[key] = self._join(key) if isinstance(entry, Tensor) else entry

    def append(self, key: Hashable, x: Tensor, before: int = 0, forget: int = 0) -> Tensor:
        if key in self._padding:
            self._padding[key] = [max(0, frames - forget) for frames in self._padding[key]]
        return super().append(key, x, before, forget)

    def write_back(self) -> None:
        """Give each stream's own cache its row of the entries."""
        for key, entry in self.entries.items():
            values = self._split(key, entry)
            for cache, value in zip(self._caches, values, strict=True):
                cache.put(key, value)

    def _join(self, key: Hashable) -> Tensor:
        rows: list[Tensor] = [cache.entries[key] for cache in self._caches]
        if _is_attention_history(key):
            longest = max(row.shape[1] for row in rows)
            self._padding[key] = [longest - row.shape[1] for row in rows]
            rows = [F.pad(row, (0, 0, longest - row.shape[1], 0)) for row in rows]
        return torch.cat(rows, _batch_axis(key))

    def _split(self, key: Hashable, entry: Tensor | int) -> Sequence[Tensor | int]:
        if not isinstance(entry, Tensor):
            return [entry - lag if _is_frame_count(key) else entry for lag in self._lags]
        rows = entry.split(1, _batch_axis(key))
        if key in self._padding:
            pairs = zip(rows, self._padding[key], strict=True)
            rows = tuple(row[:, frames:] for row, frames in pairs)
        return [row.clone() for row in rows]  # a view would keep the whole batch in memory


def _is_attention_history(key: Hashable) -> bool:
    """Return whether an entry holds attention's keys or values, of which an old stream has more."""
    if isinstance(key, tuple):
        return bool(key[1] == ATTENTION_HISTORY)
    return isinstance(key, MultiHeadAttention)


def _is_frame_count(key: Hashable) -> bool:
    """Return whether an entry is one of `Cache.count`, which grows with the stream's age."""
    return isinstance(key, tuple) and key[1] == "count"


def _age(cache: Cache) -> int:
    """Return the encoder frames that a stream has had, or 0 if its model does not count them."""
    return max((entry for key, entry in cache.entries.items() if _is_frame_count(key)), default=0)


def _batch_axis(key: Hashable) -> int:
    """Return an entry's batch axis. A recurrent state is (directions, 2, batch, width)."""
    return 2 if isinstance(key, RecurrentLayer) else 0
