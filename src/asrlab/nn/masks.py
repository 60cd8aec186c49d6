"""Which frames are real, and which frames each one may attend to. True means allowed."""

from collections.abc import Callable

import torch
from torch import Tensor

Pattern = Callable[[int], Tensor | None]  # from a number of frames to what each may attend to


def valid_mask(lengths: Tensor, size: int) -> Tensor:
    """(batch, size): false on padding."""
    return torch.arange(size, device=lengths.device) < lengths.unsqueeze(1)


def chunk_mask(size: int, chunk: int, left_chunks: int | None, device: torch.device) -> Tensor:
    """(size, size): a frame sees its whole chunk and earlier ones, or the last `left_chunks`."""
    return _band(torch.arange(size, device=device) // chunk, left_chunks, 0)


def chunk_pattern(chunk: int | None, left_chunks: int | None, device: torch.device) -> Pattern:
    """`chunk_mask` for any size. With no `chunk`, each frame sees the whole clip."""
    return lambda size: None if chunk is None else chunk_mask(size, chunk, left_chunks, device)


def window_mask(size: int, left: int, ahead: int, device: torch.device) -> Tensor:
    """(size, size): frame t sees t - left to t + ahead."""
    return _band(torch.arange(size, device=device), left, ahead)


def _band(positions: Tensor, left: int | None, ahead: int) -> Tensor:
    distance = positions.unsqueeze(0) - positions.unsqueeze(1)
    return distance <= ahead if left is None else (distance <= ahead) & (distance >= -left)


def attention_mask(valid: Tensor, pattern: Tensor | None = None) -> Tensor:
    """(batch, 1, queries or 1, keys) from real keys and an optional (queries, keys) pattern."""
    keys = valid[:, None, None, :]
    if pattern is None:
        return keys
    # A padding query may have no real key in reach. It sees itself, which keeps softmax finite.
    steps = torch.arange(valid.shape[1], device=valid.device)
    return (keys & pattern) | (steps == steps.unsqueeze(1))


def reverse_each(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverse (batch, time, ...) in time, each row within its own length. Padding stays behind."""
    steps = torch.arange(x.shape[1], device=x.device)
    index = torch.where(valid_mask(lengths, x.shape[1]), lengths.unsqueeze(1) - 1 - steps, steps)
    return x.gather(1, index.view(index.shape + (1,) * (x.ndim - 2)).expand_as(x))
