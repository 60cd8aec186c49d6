"""Boolean masks: which frames are padding, and which frames each frame may attend to.

In every mask, true means "real" or "allowed".
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from asrlab.nn.tracing import at_least


@dataclass(frozen=True)
class AttentionSpan:
    """A limit on how far self-attention looks.

    Frames are grouped into chunks. A frame attends to its own chunk, to `left_chunks` earlier
    chunks and to `right_chunks` later ones. With a `chunk` of 1, that is a sliding window.
    """

    chunk: int = 1  # frames
    left_chunks: int | None = None  # None: all earlier chunks
    right_chunks: int = 0

    def mask(
        self, end: int, device: torch.device, first_query: int = 0, first_key: int = 0
    ) -> Tensor:
        """Return the (queries, keys) mask of this span.

        The queries are the frames from index `first_query` to before `end`, and the keys those from
        `first_key` to before `end`.
        """
        queries = torch.arange(first_query, end, device=device)
        return self.allows(queries, torch.arange(first_key, end, device=device))

    def allows(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Return the (queries, keys) mask of this span, given the frame index of each."""
        chunks_ahead = (keys // self.chunk).unsqueeze(0) - (queries // self.chunk).unsqueeze(1)
        allowed = chunks_ahead <= self.right_chunks
        if self.left_chunks is None:
            return allowed
        return allowed & (chunks_ahead >= -self.left_chunks)

    def first_visible(self, frame: int) -> int:
        """Return the index of the earliest frame that the frame with this index attends to."""
        if self.left_chunks is None:
            return 0
        return at_least((frame // self.chunk - self.left_chunks) * self.chunk, 0)


def chunk_span(chunk: int | None, left_chunks: int | None) -> AttentionSpan | None:
    """Return the span of chunked attention, or None (no limit) if there is no `chunk`."""
    if chunk is None:
        return None
    return AttentionSpan(chunk, left_chunks)


def valid_mask(lengths: Tensor, size: int) -> Tensor:
    """Return a (batch, size) mask that is true within each sequence's length."""
    return torch.arange(size, device=lengths.device) < lengths.unsqueeze(1)


def zero_padding(x: Tensor, lengths: Tensor) -> Tensor:
    """Return (batch, time, channels) with zeros past each sequence's length."""
    return x * valid_mask(lengths, x.shape[1]).unsqueeze(2)


def attention_mask(valid: Tensor, span: AttentionSpan | None = None) -> Tensor:
    """Return the mask that keeps attention off padding and within `span`.

    `valid` is the (batch, keys) mask of real frames. The result is (batch, 1, 1, keys) without a
    span, and (batch, 1, keys, keys) with one.
    """
    real_keys = valid[:, None, None, :]
    if span is None:
        return real_keys
    in_span = span.mask(valid.shape[1], valid.device)
    # A padding query may have no real key in its span. It sees itself, which keeps softmax finite.
    steps = torch.arange(valid.shape[1], device=valid.device)
    diagonal = steps == steps.unsqueeze(1)
    return (real_keys & in_span) | diagonal


def reverse_each(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each sequence of (batch, time, ...) within its length. Padding stays at the end."""
    steps = torch.arange(x.shape[1], device=x.device)
    mirrored_steps = lengths.unsqueeze(1) - 1 - steps
    index = torch.where(valid_mask(lengths, x.shape[1]), mirrored_steps, steps)
    return x.gather(1, with_trailing_axes(index, x.ndim).expand_as(x))


def with_trailing_axes(x: Tensor, ndim: int) -> Tensor:
    """View (batch, time) as (batch, time, 1, ...) with `ndim` axes, to broadcast over channels."""
    return x.view(x.shape + (1,) * (ndim - x.ndim))
