"""What the layers of a stream keep from one chunk to the next."""

import torch
from torch import Tensor, nn


class Cache:
    """The state of one stream, by layer. Tensors are (1, time, ...), and the caller owns it all.

    Nothing here is ever dropped for its age, so the caller bounds it by starting afresh.
    """

    def __init__(self) -> None:
        self.final = False  # set before the last call, which then holds nothing back
        self.held: dict[nn.Module, Tensor] = {}
        self._counts: dict[nn.Module, int] = {}

    def count(self, owner: nn.Module, frames: int) -> int:
        """How many frames `owner` had before these."""
        before = self._counts.get(owner, 0)
        self._counts[owner] = before + frames
        return before

    def append(self, owner: nn.Module, x: Tensor) -> Tensor:
        """All of `owner`'s frames so far."""
        self.held[owner] = torch.cat([self.held.get(owner, x[:, :0]), x], dim=1)
        return self.held[owner]

    def windows(
        self, owner: nn.Module, x: Tensor, size: int, stride: int, before: int = 0, after: int = 0
    ) -> Tensor:
        """The frames under each sliding window that `x` completes; in the last call, all.

        The stream is padded with `before` and `after` frames of zeros.
        """
        if owner not in self.held:
            self.held[owner] = x.new_zeros(1, before, *x.shape[2:])
        x = self.append(owner, x)
        if self.final:
            return torch.cat([x, x.new_zeros(1, after, *x.shape[2:])], dim=1)
        size = max(size, stride)
        count = max(0, (x.shape[1] - size) // stride + 1)
        self.held[owner] = x[:, count * stride :]
        return x[:, : (count - 1) * stride + size if count else 0]
