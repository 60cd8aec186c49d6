"""A stream's `Cache` as inputs and outputs of a graph."""

from collections.abc import Hashable, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.tracing import pad_time


class GraphCache(Cache):
    """Reads `inputs` and fills `outputs`, by the names of the layers in `root`.

    A graph cannot return early. Where a call would end for want of frames, it goes on with
    padding, and all that it then computes is left out.
    """

    def __init__(self, root: nn.Module, inputs: Mapping[str, Tensor], final: Tensor) -> None:
        super().__init__()
        self.final = cast(bool, final.long())
        self.inputs = dict(inputs)  # gains the zeros that any others start from
        self.outputs: dict[str, Tensor] = {}
        self._names: dict[Hashable, str] = {layer: name for name, layer in root.named_modules()}
        self._real: Tensor | None = None  # 0 if the call would have ended by now, else 1

    def _name(self, key: Hashable) -> str:
        owner, *rest = key if isinstance(key, tuple) else (key,)
        return "_".join(["cache", self._names[owner].removeprefix("model."), *rest]).replace(
            ".", "_"
        )

    def get(self, key: Hashable, zeros: Tensor | int) -> Any:
        if (name := self._name(key)) not in self.inputs:
            self.inputs[name] = torch.as_tensor(zeros)
        return self.inputs[name]

    def put(self, key: Hashable, value: Tensor | int) -> None:
        name = self._name(key)
        old, new = self.inputs[name], value if isinstance(value, Tensor) else torch.tensor(value)
        if self._real is not None and not new.ndim:
            new = old + (new - old) * self._real
        elif self._real is not None:
            new = torch.cat([old[:, : old.shape[1] * (1 - self._real)], self.real(new)], dim=1)
        self.outputs[name] = new

    def enough(self, x: Tensor, least: int) -> Tensor:
        has = (torch.ones((), dtype=torch.long) * x.shape[1] >= least).long()
        self._real = has if self._real is None else self._real * has
        return pad_time(x, least)

    def real(self, frames: Tensor) -> Tensor:
        """`frames`, or none of them if the call would have ended by now."""
        return frames if self._real is None else frames[:, : frames.shape[1] * self._real]
