"""Which value of the ONNX graph each torch tensor of a trace stands for."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from asrlab.export.builder import GraphBuilder, Value


class TracedTensors:
    """Sorts the tensors of one trace into three kinds.

    - A traced tensor depends on the graph's inputs, and stands for a value of the graph.
    - A weight is a parameter of `module`, or is computed from parameters and constants.
    - Any other tensor is a constant, such as the front end's filters.

    Tensors are known by `id`. The tables hold on to them, so that no id is used twice.
    """

    def __init__(self, graph: GraphBuilder, module: nn.Module) -> None:
        self.graph = graph
        self._traced: dict[int, tuple[Tensor, Value]] = {}
        self._weight_names: dict[int, tuple[Tensor, str]] = {
            id(parameter): (parameter, name) for name, parameter in module.named_parameters()
        }
        self.weights: dict[int, tuple[Tensor, Value]] = {}  # those that nodes have asked for
        self._is_paused = False

    def is_traced(self, tensor: Tensor) -> bool:
        return id(tensor) in self._traced and not self._is_paused

    @contextmanager
    def untraced(self) -> Iterator[None]:
        """Let the block compute with the example values, and record nothing."""
        self._is_paused = True
        yield
        self._is_paused = False

    def bind(self, tensor: Tensor, value: Value) -> Tensor:
        """Let `tensor` stand for `value` from now on, and return it."""
        self._traced[id(tensor)] = (tensor, value)
        return tensor

    def note_weights(self, results: Iterable[Tensor], operands: Sequence[Tensor]) -> None:
        """Count `results` as weights if one of the untraced `operands` that gave them is one."""
        names = [self._weight_names[id(x)][1] for x in operands if id(x) in self._weight_names]
        if names:
            for result in results:
                self._weight_names.setdefault(id(result), (result, names[0]))

    def value(self, tensor: Tensor) -> Value:
        """Return the graph's value for a tensor of any kind."""
        key = id(tensor)
        if key in self._traced:
            return self._traced[key][1]
        if key not in self._weight_names:
            return self.graph.constant(tensor.detach().numpy())
        if key not in self.weights:
            name = self._weight_names[key][1]
            self.weights[key] = (tensor, self.graph.new_value(name, tensor.dtype, tensor.shape))
        return self.weights[key][1]

    def shape(self, tensor: Tensor) -> tuple[int | Tensor, ...]:
        """Return a traced tensor's shape, with a traced 0-d tensor for each size that varies."""
        value = self.value(tensor)
        sizes: list[int | Tensor] = []
        for axis, example in enumerate(tensor.shape):
            size = self.graph.size(value, axis)
            sizes.append(size if isinstance(size, int) else self.bind(torch.tensor(example), size))
        return tuple(sizes)
