"""Recording the torch calls of one example run as ONNX nodes.

The model runs as usual, on real tensors, while torch hands each call to `Recorder`. A call that
reads no traced tensor just runs, so all that depends only on weights is computed once, here.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from asrlab.core.errors import AsrlabError
from asrlab.export.builder import Value
from asrlab.export.loops import trace_loop
from asrlab.export.operators import arithmetic, composed, layers, recurrent, shapes, spectrum
from asrlab.export.tensors import TracedTensors

# Three ways to translate a torch function, each by its name without outer underscores.
# 1. As other torch functions. It takes and returns tensors.
_COMPOSED = composed.FUNCTIONS
# 2. As nodes. It takes the `GraphBuilder`, and takes and returns values in place of tensors.
_DIRECT = arithmetic.FUNCTIONS | shapes.FUNCTIONS | layers.FUNCTIONS
# 3. As both. It takes the `TracedTensors`, and takes and returns tensors.
_MIXED: dict[str, Callable[..., Any]] = {
    "loop_over": trace_loop,
    "fft_rfft": spectrum.rfft,
    "lstm": recurrent.lstm,
    "gru": recurrent.gru,
}
_PYTHON_NUMBERS = ("__bool__", "__float__")  # not to be taken for `x.bool()` and `x.float()`


class Recorder(TorchFunctionMode):
    """A context in which each torch call on a traced tensor adds its nodes to the graph."""

    def __init__(self, tensors: TracedTensors) -> None:
        super().__init__()
        self.tensors = tensors

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        operands = list(_tensors_in([args, kwargs]))
        if not any(map(self.tensors.is_traced, operands)):
            result = func(*args, **kwargs)
            self.tensors.note_weights(_tensors_in(result), operands)
            return result
        # A property, such as `x.shape`, comes as its getter.
        full_name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        name = full_name.strip("_")
        if name == "shape":
            return self.tensors.shape(args[0])
        if name in _DIRECT and full_name not in _PYTHON_NUMBERS:
            return self._record_nodes(name, func, args, kwargs)
        if name in _MIXED:
            with self:  # torch suspends the mode during this method
                return _MIXED[name](self.tensors, *args, **kwargs)
        if name in _COMPOSED:
            with self:
                result = _COMPOSED[name](*args, **kwargs)
            if full_name == f"{name}_":  # it works in place
                return self.tensors.bind(args[0].copy_(result), self.tensors.value(result))
            return result
        result = func(*args, **kwargs)
        if name == "setitem" or list(_tensors_in(result)):
            raise AsrlabError(f"torch's `{full_name}` has no ONNX form in asrlab.export.operators")
        return result  # such as `x.dtype`, or `int(x)`, which fixes the example's value

    def _record_nodes(self, name: str, func: Any, args: Sequence[Any], kwargs: Any) -> Tensor:
        """Run a function of `_DIRECT` on the examples, and add its nodes."""
        graph = self.tensors.graph
        value_args = self._as_values(args)
        value_kwargs = {key: self._as_values(given) for key, given in kwargs.items()}
        result: Tensor = func(*args, **kwargs)
        value = graph.cast(_DIRECT[name](graph, *value_args, **value_kwargs), result.dtype)
        if not _fits(value, result):
            raise AsrlabError(
                f"torch's `{name}` gave shape {[*result.shape]}, but its ONNX form {[*value.dims]}"
            )
        if name in ("add", "mul") and self._keeps_shape(args[0], result):
            value = replace(value, dims=value_args[0].dims)
        return self.tensors.bind(result, value)

    def _keeps_shape(self, x: Tensor, result: Tensor) -> bool:
        """Return whether an elementwise `result` has the shape of its operand `x`, at any size.

        ONNX cannot tell that a residual branch is as long as its trunk. Knowing it lets all layers
        share what they compute from that length. A size that varies is taken not to broadcast.
        """
        if x.shape != result.shape or not self.tensors.is_traced(x):
            return False
        sizes = zip(self.tensors.value(x).dims, x.shape, strict=True)
        return 1 not in [example for dim, example in sizes if isinstance(dim, str)]

    def _as_values(self, given: Any) -> Any:
        """Return an argument with each tensor in it replaced by its value in the graph."""
        if isinstance(given, Tensor):
            return self.tensors.value(given)
        if isinstance(given, slice):
            return slice(*map(self._as_values, (given.start, given.stop, given.step)))
        if isinstance(given, tuple | list):
            return tuple(map(self._as_values, given))
        return given


def _fits(value: Value, example: Tensor) -> bool:
    """Return whether `value` has the axes of `example`, and its sizes where they are fixed."""
    if value.ndim != example.ndim:
        return False
    pairs = zip(value.dims, example.shape, strict=True)
    return all(isinstance(dim, str) or dim == size for dim, size in pairs)


def _tensors_in(given: Any) -> Iterator[Tensor]:
    """Yield the tensors in an argument or a result, at any depth."""
    if isinstance(given, Tensor):
        yield given
    elif isinstance(given, slice):
        yield from _tensors_in([given.start, given.stop, given.step])
    elif isinstance(given, dict):
        yield from _tensors_in(list(given.values()))
    elif isinstance(given, tuple | list):
        for item in given:
            yield from _tensors_in(item)
