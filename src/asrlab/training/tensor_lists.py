"""Arithmetic on many tensors, in a number of operations that does not depend on how many.

On a GPU, a `torch._foreach_*` call is one operation only if all its tensors have one dtype and its
lists agree in shapes and strides. Otherwise it silently makes one for each tensor. It also has no
`where`, no `lerp` by a 0-d tensor, and no 0-d tensor for each entry. This module fills those gaps.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.nn.devices import send

_ROW_SIZE = 1024  # elements in a row of a table that tensors are copied into


def divide_each(tensors: list[Tensor], divisors: Tensor) -> list[Tensor]:
    """Return each tensor divided by its own entry of `divisors`, which is (len(tensors),).

    The tensors are copied into one table, where each starts a new row, so that a row has a single
    divisor. The results are views of that table, with the strides of `tensors`.
    """
    row_counts = tuple(math.ceil(tensor.numel() / _ROW_SIZE) for tensor in tensors)
    table = tensors[0].new_empty(sum(row_counts), _ROW_SIZE)
    results = []
    first_row = 0
    for tensor, row_count in zip(tensors, row_counts, strict=True):
        results.append(table.as_strided(tensor.shape, tensor.stride(), first_row * _ROW_SIZE))
        first_row += row_count
    torch._foreach_copy_(results, tensors)
    row_divisors = divisors.index_select(0, _tensor_of_each_row(row_counts, table.device))
    table.div_(row_divisors.unsqueeze(1))
    return results


@cache
def _tensor_of_each_row(row_counts: tuple[int, ...], device: torch.device) -> Tensor:
    """Return the indices (rows,) in which each i comes `row_counts[i]` times."""
    return send(torch.repeat_interleave(torch.tensor(row_counts)), device)


class TensorTable:
    """A way to lay some tensors out as one table (rows, 1024), in which each starts a new row.

    Arithmetic on all of them is then one operation, and each can have a factor or a sum of its own.
    """

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        device = tensors[0].device
        sizes = torch.tensor([tensor.numel() for tensor in tensors])
        row_counts = (sizes + _ROW_SIZE - 1) // _ROW_SIZE
        first_rows = row_counts.cumsum(dim=0) - row_counts
        self.sizes = send(sizes, device)  # (tensors,)
        self._tensors = tensors
        self._offsets: list[int] = (first_rows * _ROW_SIZE).tolist()
        self._tensor_of_each_row = _tensor_of_each_row(tuple(row_counts.tolist()), device)
        # (tensors, most rows): each tensor's rows, filled up with the index after the last row.
        places = torch.arange(int(row_counts.max()))
        rows = first_rows.unsqueeze(1) + places
        rows[places >= row_counts.unsqueeze(1)] = len(self._tensor_of_each_row)
        self._rows_of_each_tensor = send(rows, device)

    def pack(self, tensors: Sequence[Tensor | None]) -> Tensor:
        """Return a table of `tensors`. The gaps hold zeros, as does the place of a None."""
        table = self._tensors[0].new_zeros(len(self._tensor_of_each_row), _ROW_SIZE)
        pairs = zip(self.unpack(table), tensors, strict=True)
        places = [place for place, tensor in pairs if tensor is not None]
        if places:
            torch._foreach_copy_(places, [tensor for tensor in tensors if tensor is not None])
        return table

    def unpack(self, table: Tensor) -> list[Tensor]:
        """Return each tensor's place in `table`, as a view with that tensor's shape and strides."""
        pairs = zip(self._tensors, self._offsets, strict=True)
        return [table.as_strided(like.shape, like.stride(), offset) for like, offset in pairs]

    def sums(self, table: Tensor) -> Tensor:
        """Return each tensor's sum, (tensors,). `index_add` would not repeat on a GPU."""
        row_sums = F.pad(table.sum(dim=1), (0, 1))
        return row_sums[self._rows_of_each_tensor].sum(dim=1)

    def by_row(self, values: Tensor) -> Tensor:
        """Spread a value for each tensor, (tensors,), to its rows, as (rows, 1)."""
        return values.index_select(0, self._tensor_of_each_row).unsqueeze(1)


def move_towards(tensors: list[Tensor], targets: list[Tensor], fraction: Tensor) -> None:
    """Move each tensor a 0-d `fraction` of the way to its target, in place."""
    if tensors[0].is_cpu:  # one pass over the memory, where the calls below make three
        for tensor, target in zip(tensors, targets, strict=True):
            tensor.lerp_(target, fraction)
        return
    moves = torch._foreach_sub(targets, tensors)
    torch._foreach_mul_(moves, fraction)
    torch._foreach_add_(tensors, moves)


class Snapshot:
    """The values that some vectors and 0-d tensors have now, to be put back later."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        vectors_by_dtype = defaultdict(list)
        for tensor in tensors:
            vectors_by_dtype[tensor.dtype].append(tensor.view(-1))
        self._saved = [(vectors, torch.cat(vectors)) for vectors in vectors_by_dtype.values()]

    def restore(self, unless: Tensor | None = None) -> None:
        """Write the saved values back into the tensors, unless the 0-d bool `unless` is true."""
        for vectors, values in self._saved:
            if unless is not None:
                values = torch.where(unless, torch.cat(vectors), values)
            sizes = [vector.numel() for vector in vectors]
            torch._foreach_copy_(vectors, values.split_with_sizes(sizes))
