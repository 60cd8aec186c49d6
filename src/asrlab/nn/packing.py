"""Skipping a batch's padding in the layers that treat each frame alone.

A batch is padded to its longest clip, and a linear layer spends as long on a padding frame as on a
real one. So a Conformer block keeps only the real frames, end to end ("packed"), and restores the
padded shape just for attention and convolution, which must know each frame's clip and time.
"""

from torch import Tensor

from asrlab.nn.tracing import is_tracing_or_compiling

_MIN_PADDING_SHARE = 0.08  # with less padding, the copies cost more than they save


class FramePacker:
    """Converts one batch between padded (batch, time, width) and packed (real frames, width).

    Where packing would not pay, `pack` and `unpack` return their argument, so layers are written
    once for both cases. That is so with little padding; on a GPU, where the host would have to
    wait for the count of real frames; and in a trace, whose shapes cannot depend on the data.
    """

    def __init__(self, valid: Tensor, may_pack: bool = True) -> None:
        self.valid = valid  # (batch, time), true on real frames
        self._index: Tensor | None = None  # of the real frames, among all batch x time frames
        if may_pack and valid.is_cpu and not is_tracing_or_compiling():
            index = valid.flatten().nonzero().squeeze(1)
            if 0 < len(index) < (1 - _MIN_PADDING_SHARE) * valid.numel():
                self._index = index

    @property
    def packs(self) -> bool:
        """Whether `pack` really removes this batch's padding."""
        return self._index is not None

    def pack(self, padded: Tensor) -> Tensor:
        """Return the real frames of (batch, time, width), or all of it if `packs` is false."""
        if self._index is None:
            return padded
        return padded.flatten(0, 1).index_select(0, self._index)

    def unpack(self, packed: Tensor) -> Tensor:
        """Undo `pack`, giving (batch, time, width). The padding may hold any values."""
        if self._index is None:
            return packed
        zeros = packed.new_zeros(self.valid.numel(), packed.shape[1])
        return zeros.index_copy_(0, self._index, packed).view(*self.valid.shape, -1)

    def unpack_with_zeros(self, packed: Tensor) -> Tensor:
        """Undo `pack`, giving (batch, time, width) with zeros as padding."""
        if self._index is None:
            return packed * self.valid.unsqueeze(2)
        return self.unpack(packed)
