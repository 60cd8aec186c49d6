"""Leaving a batch's padding out of the layers that treat each frame alone."""

from torch import Tensor

from asrlab.nn.tracing import is_recorded

_WORTHWHILE = 0.08  # share of padding, below which the copies cost more than they save


class Rows:
    """How the frames of a batch are held: as (batch, time, width), or only the real ones in a row.

    They are packed on a CPU only. A GPU would have to wait for the host to count them.
    """

    def __init__(self, valid: Tensor, may_pack: bool = True) -> None:
        self.valid = valid  # (batch, time)
        self.index: Tensor | None = None
        if may_pack and valid.is_cpu and not is_recorded():
            index = valid.flatten().nonzero().squeeze(1)
            if 0 < len(index) < (1 - _WORTHWHILE) * valid.numel():
                self.index = index

    def pack(self, x: Tensor) -> Tensor:
        return x if self.index is None else x.flatten(0, 1).index_select(0, self.index)

    def unpack(self, x: Tensor) -> Tensor:
        """(batch, time, width). Padding is zero only if the frames were packed."""
        if self.index is None:
            return x
        padded = x.new_zeros(self.valid.numel(), x.shape[1]).index_copy_(0, self.index, x)
        return padded.view(*self.valid.shape, -1)

    def unpack_with_zeros(self, x: Tensor) -> Tensor:
        return x * self.valid.unsqueeze(2) if self.index is None else self.unpack(x)
