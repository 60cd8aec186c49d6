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
from torch import Tensor

from asrlab.nn.devices import send

_ROW_SIZE = 1024  # elements in a row of the table that `divide_each` copies its tensors into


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
