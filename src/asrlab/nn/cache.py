"""What the layers of a stream keep from one chunk to the next."""

from collections.abc import Hashable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from asrlab.nn.tracing import at_least

Held = TypeVar("Held", Tensor, int)


class Cache:
    """The state of one stream, by layer. Tensors are (1, time, ...), and the caller owns it all.

    Nothing here is ever dropped for its age, so the caller bounds it by starting afresh.
    """

    def __init__(self) -> None:
        self.final = False  # set before the last call, which then holds nothing back
        self.held: dict[Hashable, Any] = {}

    def get(self, key: Hashable, zeros: Held) -> Held:
        """What was put under `key`; at the start of a stream, `zeros`."""
        return cast(Held, self.held.get(key, zeros))

    def put(self, key: Hashable, value: Tensor | int) -> None:
        self.held[key] = value

    def enough(self, x: Tensor, least: int) -> Tensor | None:
        """`x`, or None if it has fewer frames than `least`. The call then ends with no frames."""
        return x if x.shape[1] >= least else None

    def count(self, owner: nn.Module, frames: int) -> int:
        """How many frames `owner` had before these."""
        before = self.get((owner, "count"), 0)
        self.put((owner, "count"), before + frames)
        return before

    def append(self, owner: nn.Module, x: Tensor, before: int = 0) -> Tensor:
        """All of `owner`'s frames so far, after `before` frames of zeros."""
        x = torch.cat([self.get(owner, x.new_zeros(1, before, *x.shape[2:])), x], dim=1)
        self.put(owner, x)
        return x

    def windows(
        self, owner: nn.Module, x: Tensor, size: int, stride: int, before: int = 0, after: int = 0
    ) -> Tensor:
        """The frames under each sliding window that `x` completes; in the last call, all.

        The stream is padded with `before` and `after` frames of zeros.
        """
        x = self.append(owner, x, before)
        overlap = at_least(size - stride, 0)
        done = at_least(x.shape[1] - overlap, 0) // stride * stride
        self.put(owner, x[:, done:])
        if after:
            x = torch.cat([x, x.new_zeros(1, after, *x.shape[2:])], dim=1)
        return x[:, : (done + overlap) * (done > 0) + self.final * x.shape[1]]
