"""What the layers of a streaming model keep from one chunk of audio to the next."""

from collections.abc import Hashable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from asrlab.nn.tracing import at_least

Entry = TypeVar("Entry", Tensor, int)
# The name of an entry that holds the earlier frames which attention sees. Its length may differ
# between the streams of a batch.
ATTENTION_HISTORY = "history"


class Cache:
    """The state of one stream. The caller makes it and passes it to the model with each chunk.

    A key is the layer that the entry belongs to, or a pair (layer, name). An entry is a count or a
    float tensor (1, time, ...). An export makes each entry an input and an output of its graph,
    and names them after the key. So that a trace can follow them, the methods below use arithmetic
    on sizes where plain code would use `if`.
    """

    # These two differ only in a `CacheBatch`, which holds several streams.
    rows = 1
    lags: Tensor | None = None  # (rows,): the encoder frames by which each began after the oldest

    def __init__(self) -> None:
        self.final = False  # the caller sets this before the last chunk, to flush every layer
        self.entries: dict[Hashable, Any] = {}

    def get(self, key: Hashable, zeros: Entry) -> Entry:
        """Return what the previous chunk stored under `key`, or `zeros` in the first chunk."""
        return cast(Entry, self.entries.get(key, zeros))

    def put(self, key: Hashable, value: Tensor | int) -> None:
        """Store `value` for the next chunk."""
        self.entries[key] = value

    def enough(self, x: Tensor, least: int) -> Tensor | None:
        """Return `x`, or None if it has under `least` frames; the layer then returns no frames.

        This is a method so that an export, whose graph cannot return early, can override it.
        """
        if x.shape[1] < least:
            return None
        return x

    def count(self, layer: nn.Module, frames: int, name: str = "count") -> int:
        """Add `frames` to a counter of `layer`, and return the counter's value before that."""
        before = self.get((layer, name), 0)
        self.put((layer, name), before + frames)
        return before

    def append(self, key: Hashable, x: Tensor, before: int = 0, forget: int = 0) -> Tensor:
        """Return the frames stored under `key` followed by `x`, and store those in their place.

        A stream starts with `before` frames of zeros. The oldest `forget` frames are returned but
        no longer stored.
        """
        stored = self.get(key, x.new_zeros(self.rows, before, *x.shape[2:]))
        joined = torch.cat([stored, x], dim=1)
        self.put(key, joined[:, forget:])
        return joined

    def windows(
        self, layer: nn.Module, x: Tensor, size: int, stride: int, before: int = 0, after: int = 0
    ) -> Tensor:
        """Buffer the input of a layer that slides a window of `size` frames by `stride`.

        Returns the run of frames that covers each window which `x` completes, possibly none, and
        stores those that later windows need. The last chunk returns all that is left. The stream
        as a whole is padded with `before` and `after` frames of zeros.
        """
        x = self.append(layer, x, before)
        overlap = at_least(size - stride, 0)
        consumed = at_least(x.shape[1] - overlap, 0) // stride * stride
        self.put(layer, x[:, consumed:])
        if after:
            x = torch.cat([x, x.new_zeros(self.rows, after, *x.shape[2:])], dim=1)
        covered = (consumed + overlap) * (consumed > 0)  # 0 if no window is complete
        flushed = self.final * x.shape[1]  # 0 until the last chunk, then past the end
        return x[:, : covered + flushed]
