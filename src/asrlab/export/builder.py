"""Building an ONNX graph node by node, with the type and shape of every value.

Knowing which sizes are fixed keeps a graph small, since only the others are computed when it runs.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, TypeProto, ValueInfoProto, defs, helper, numpy_helper
from onnx.shape_inference import infer_node_outputs

OPSET = 17
_ONNX_TYPES: dict[torch.dtype, int] = {
    torch.float32: TensorProto.FLOAT,
    torch.float64: TensorProto.DOUBLE,
    torch.int64: TensorProto.INT64,
    torch.int32: TensorProto.INT32,
    torch.uint8: TensorProto.UINT8,
    torch.bool: TensorProto.BOOL,
}
_TORCH_TYPES = {number: dtype for dtype, number in _ONNX_TYPES.items()}

# An axis has a fixed size, or the name of a size that varies. Equal names mean equal sizes.
Dim = int | str
Dims = Sequence[Dim | None]  # None: a size that varies, and has no name yet


@dataclass(frozen=True)
class Value:
    """A tensor of the ONNX graph."""

    name: str
    dtype: torch.dtype
    dims: tuple[Dim, ...]
    measures: str | None = None  # if it is a scalar read from a shape: the name of that size

    @property
    def ndim(self) -> int:
        return len(self.dims)

    def declare(self) -> ValueInfoProto:
        """Return ONNX's description of this value."""
        return helper.make_tensor_value_info(self.name, _ONNX_TYPES[self.dtype], self.dims)


Size = int | Value  # a fixed size, or the int64 scalar that holds a varying one
Operand = Value | list[int] | None  # a list is an int64 constant, and None an omitted input


class GraphBuilder:
    """Collects nodes in order. A node that repeats an earlier one is not added again."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.values: dict[str, Value] = {}  # the nodes' outputs, by name
        self._constants: dict[str, TensorProto] = {}  # likewise, for shape inference
        self._outputs_by_node: ChainMap[bytes, list[Value]] = ChainMap()
        self._sizes: ChainMap[str, Value] = ChainMap()  # the scalar that holds each named size
        self._numbers = count()

    def new_value(self, stem: str, dtype: torch.dtype, dims: Dims) -> Value:
        """Return a value with a name of its own, and with names for its unnamed sizes."""
        name = f"{stem}_{next(self._numbers)}"
        named = (f"{name}_{axis}" if dim is None else dim for axis, dim in enumerate(dims))
        return Value(name, dtype, tuple(named))

    def node(self, op: str, *inputs: Operand, dims: Dims | None = None, **attributes: Any) -> Value:
        """Add a node with one output. With `dims`, that has those and its first input's type."""
        values = [self.constant(x) if isinstance(x, list) else x for x in inputs]
        declared = None
        if dims is not None:
            assert values[0] is not None
            declared = [(values[0].dtype, dims)]
        return self.node_with_outputs(op, values, declared, **attributes)[0]

    def node_with_outputs(
        self,
        op: str,
        inputs: Sequence[Value | None],
        outputs: Sequence[tuple[torch.dtype, Dims]] | None,
        **attributes: Any,
    ) -> list[Value]:
        """Add a node whose `outputs` have these types and shapes. None lets ONNX infer one."""
        node = helper.make_node(op, [x.name if x else "" for x in inputs], [], **attributes)
        key = node.SerializeToString()
        # Shape inference in a loop's body reads only that body's own constants.
        known = self._outputs_by_node.maps[0] if op == "Constant" else self._outputs_by_node
        if key not in known:
            declared = outputs or [self._infer_output(node, inputs)]
            results = [self.new_value(op, dtype, dims) for dtype, dims in declared]
            node.output.extend(result.name for result in results)
            self.nodes.append(node)
            self.values |= {result.name: result for result in results}
            known[key] = results
        return known[key]

    def _infer_output(
        self, node: NodeProto, inputs: Sequence[Value | None]
    ) -> tuple[torch.dtype, Dims]:
        """Return the type and shape of a node's one output, by ONNX's shape inference."""
        probe = NodeProto()
        probe.CopyFrom(node)
        probe.output.append("result")
        types: dict[str, TypeProto] = {x.name: x.declare().type for x in inputs if x}
        constants = {name: self._constants[name] for name in types if name in self._constants}
        schema = defs.get_schema(node.op_type, OPSET)
        result = infer_node_outputs(schema, probe, types, constants)["result"].tensor_type
        dims = [
            dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None
            for dim in result.shape.dim
        ]
        return _TORCH_TYPES[result.elem_type], dims

    def constant(self, content: NDArray[Any] | list[int]) -> Value:
        """Add a constant, which is stored inside the graph and is never quantised."""
        array = np.array(content, np.int64) if isinstance(content, list) else content
        tensor = numpy_helper.from_array(array)
        declared = [(_TORCH_TYPES[tensor.data_type], array.shape)]
        (value,) = self.node_with_outputs("Constant", [], declared, value=tensor)
        self._constants[value.name] = tensor
        return value

    def cast(self, x: Value | float, dtype: torch.dtype) -> Value:
        """Return a value, or a Python number, as a value of type `dtype`."""
        if not isinstance(x, Value):
            return self.constant(torch.tensor(x, dtype=dtype).numpy())
        if x.dtype == dtype:
            return x
        return self.node("Cast", x, to=_ONNX_TYPES[dtype])

    def size(self, x: Value, axis: int) -> Size:
        """Return the size of one axis of `x`."""
        dim = x.dims[axis]
        if isinstance(dim, int):
            return dim
        if dim not in self._sizes:
            scalar = self.node("Gather", self.node("Shape", x), self.cast(axis, torch.int64))
            self._sizes[dim] = replace(scalar, measures=dim)
        return self._sizes[dim]

    def dim(self, size: Size) -> Dim:
        """Return the entry of `Value.dims` for an axis of this size."""
        if not isinstance(size, Value):
            return size
        name = size.measures or size.name
        self._sizes.setdefault(name, size)
        return name

    def vector(self, sizes: Iterable[Size]) -> Value:
        """Return sizes as one int64 vector, as ONNX wants shapes, bounds and paddings."""
        listed = list(sizes)
        fixed = [size for size in listed if isinstance(size, int)]
        if len(fixed) == len(listed):
            return self.constant(fixed)
        parts = [
            self.constant([size]) if isinstance(size, int) else self.node("Unsqueeze", size, [0])
            for size in listed
        ]
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)

    @contextmanager
    def loop_body(self) -> Iterator[list[NodeProto]]:
        """Collect the block's nodes in a list of their own. They may read earlier values."""
        outer = self.nodes, self._outputs_by_node, self._sizes
        self.nodes = []
        self._outputs_by_node = self._outputs_by_node.new_child()
        self._sizes = self._sizes.new_child()
        yield self.nodes
        self.nodes, self._outputs_by_node, self._sizes = outer

    def describe(self, nodes: Iterable[NodeProto]) -> list[ValueInfoProto]:
        """Return the shapes of what `nodes` compute. A runtime needs them to fuse operators."""
        names = (name for node in nodes if node.op_type != "Constant" for name in node.output)
        return [self.values[name].declare() for name in names if name in self.values]
