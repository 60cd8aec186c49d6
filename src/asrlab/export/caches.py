"""A stream's `Cache`, turned into the inputs and outputs of a traced graph."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.tracing import pad_time


class GraphCache(Cache):
    """A cache that reads its entries from `inputs` and writes them to `outputs`, by name.

    An entry is named after the place of its layer in `root`. It is a count, or (1, time, ...).

    In PyTorch a layer returns early when it has too few frames. A graph cannot, so it goes on with
    padding. From there on the call is "idle": entries keep their old values, and no frames result.
    """

    def __init__(self, root: nn.Module, inputs: Mapping[str, Tensor], final: Tensor) -> None:
        super().__init__()
        self.final: Any = final.long()  # layers only multiply sizes by it, so a tensor will do
        self.inputs = dict(inputs)  # an entry that is missing is added, with its starting zeros
        self.outputs: dict[str, Tensor] = {}
        self._layer_names: dict[Hashable, str] = {
            layer: name for name, layer in root.named_modules()
        }
        # 1 while the call is active and 0 once it is idle. None until a layer has asked `enough`.
        self._active: Tensor | None = None

    def _name(self, key: Hashable) -> str:
        """Return the graph's name for the entry of a layer, or of a pair (layer, name)."""
        layer, *suffixes = key if isinstance(key, tuple) else (key,)
        layer_name = self._layer_names[layer].removeprefix("model.")
        return "_".join(["cache", layer_name, *suffixes]).replace(".", "_")

    def get(self, key: Hashable, zeros: Tensor | int) -> Any:
        """Return the graph's input for this entry."""
        name = self._name(key)
        if name not in self.inputs:
            self.inputs[name] = torch.as_tensor(zeros)
        return self.inputs[name]

    def put(self, key: Hashable, value: Tensor | int) -> None:
        """Make `value` the graph's output for this entry, or the old value if the call is idle."""
        name = self._name(key)
        old = self.inputs[name]
        new = value if isinstance(value, Tensor) else torch.tensor(value)
        if self._active is None:
            self.outputs[name] = new
        elif new.ndim == 0:
            self.outputs[name] = old + (new - old) * self._active
        else:
            old_if_idle = old[:, : old.shape[1] * (1 - self._active)]
            self.outputs[name] = torch.cat([old_if_idle, self.unless_idle(new)], dim=1)

    def enough(self, x: Tensor, least: int) -> Tensor:
        """Return `x` padded to `least` frames. If it had fewer, the call is idle from here on."""
        frame_count = torch.ones((), dtype=torch.long) * x.shape[1]  # a tensor outside a trace too
        has_enough = (frame_count >= least).long()
        self._active = has_enough if self._active is None else self._active * has_enough
        return pad_time(x, least)

    def unless_idle(self, frames: Tensor) -> Tensor:
        """Return all of the (1, time, ...) `frames`, or none of them if the call is idle."""
        if self._active is None:
            return frames
        return frames[:, : frames.shape[1] * self._active]
