"""Stopping the construction of a network that has outgrown the weights that it is to load."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from asrlab.core.errors import AsrlabError

# A network may build parts that it then replaces or shares. Below these margins, loading the
# weights reports any mismatch soon enough, and names the tensor.
_FACTOR = 4
_SPARE_VALUES = 10**7
_SPARE_TENSORS = 1000


class SizeGuard(TorchFunctionMode):
    """In its `with` block, building far more than `weights` raises an error after `mismatch`.

    Sizes that are each within their limit can still multiply to more than any memory. torch's
    layers get their parameters from `torch.empty`, so each is counted before it is allocated.
    """

    def __init__(self, weights: Mapping[str, torch.Tensor], mismatch: str) -> None:
        super().__init__()
        stored_values = sum(weight.numel() for weight in weights.values())
        self._values_left = _FACTOR * stored_values + _SPARE_VALUES
        self._tensors_left = _FACTOR * len(weights) + _SPARE_TENSORS
        self._message = f"{mismatch} (it has {stored_values:,} values; the config needs far more)"

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is torch.empty and args:
            shape = args[0] if isinstance(args[0], Sequence) else args
            self._values_left -= math.prod(shape)
            self._tensors_left -= 1
            if self._values_left < 0 or self._tensors_left < 0:
                raise AsrlabError(self._message)
        return func(*args, **(kwargs or {}))
