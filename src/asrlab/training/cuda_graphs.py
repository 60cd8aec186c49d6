"""Replaying a model's encoder, forward and backward, from CUDA graphs.

The host needs tens of microseconds to launch a kernel, and an encoder's training pass has
thousands. Unless the batch is large, a fast GPU runs them sooner than they come. A graph launches
them all at once. It holds fixed shapes and addresses, so there is a pair of graphs for each shape
of batch, and tensors are copied into and out of buffers that stay in place.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from asrlab.models.base import AsrModel
from asrlab.nn.encoded import Encoded

_OPTIONAL_TENSORS = ("middle", "sources")


class GraphedEncode:
    """Takes the place of a model's `encode`, and gives the same results and gradients.

    All graphs work in the same memory. So each call in training must have its backward pass before
    the next call.
    """

    def __init__(self, model: AsrModel) -> None:
        self._model = model
        self._encode = model.encode
        self._workspace = _Workspace()
        self._graphs: dict[torch.Size, _GraphPair] = {}  # by the shape of the features

    def __call__(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        is_training = self._model.training and torch.is_grad_enabled()
        if not is_training or chunk is not None:  # each drawn chunk would need graphs of its own
            return self._encode(features, lengths, chunk)
        if features.shape not in self._graphs:
            encoder = _EncodeModule(self._model, self._encode)
            self._graphs[features.shape] = _GraphPair(encoder, features, lengths, self._workspace)
        graphs = self._graphs[features.shape]
        outputs = _Replay.apply(graphs, features, lengths, *graphs.weights)
        return _with_tensors(graphs.layout, iter(outputs))


class _Workspace:
    """The memory that the graphs of all shapes share, and the stream that they are captured on."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.last_replay: object = None  # the forward pass whose activations the memory holds
        self._pool = torch.cuda.graph_pool_handle()
        self._buffers: dict[str, Tensor] = {}

    def buffer(self, name: str, like: Tensor) -> Tensor:
        """Return a tensor with the shape and type of `like`, in the memory kept for `name`."""
        size = like.numel()
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = like.new_empty(size)  # earlier graphs keep their smaller one
        return self._buffers[name][:size].view(like.shape)

    @contextmanager
    def capturing(self, graph: torch.cuda.CUDAGraph) -> Iterator[None]:
        """Record the block's kernels in `graph`, without running them."""
        gc.disable()  # freeing an old graph would spoil the capture
        try:
            # "thread_local" lets the loader's thread go on pinning memory.
            with torch.cuda.graph(graph, self._pool, self.stream, "thread_local"):
                yield
        finally:
            gc.enable()


class _EncodeModule(nn.Module):
    """A model's own `encode` as a module, which `functional_call` can run with other tensors."""

    def __init__(self, model: AsrModel, encode: Callable[[Tensor, Tensor], Encoded]) -> None:
        super().__init__()
        self.model = model
        self._encode = encode

    def forward(self, features: Tensor, lengths: Tensor) -> Encoded:
        # Autocast must keep no cast weights, or the graph would go on using these old ones.
        dtype = torch.get_autocast_dtype("cuda")
        with torch.autocast("cuda", dtype, torch.is_autocast_enabled("cuda"), cache_enabled=False):
            return self._encode(features, lengths)


class _GraphPair:
    """The forward and the backward pass of an encoder, for one shape of batch."""

    def __init__(
        self, encoder: _EncodeModule, features: Tensor, lengths: Tensor, workspace: _Workspace
    ) -> None:
        self.workspace = workspace
        self.features = workspace.buffer("features", features).copy_(features)
        self.lengths = workspace.buffer("lengths", lengths).copy_(lengths)
        weights = {name: each for name, each in encoder.named_parameters() if each.requires_grad}
        encoded, used = _warm_up(encoder, list(weights), features, lengths, workspace.stream)
        self.weights = [weights[name] for name in used]
        self.weight_grads = [workspace.buffer(name, weights[name]) for name in used]
        outputs = _tensors_of(encoded)
        # The backward pass finds the gradients of the outputs in these same buffers.
        self.outputs = [workspace.buffer(f"output {n}", each) for n, each in enumerate(outputs)]
        self.has_gradient = [each.requires_grad for each in outputs]
        self.layout = _with_tensors(encoded, iter(self.outputs))
        self.forward = torch.cuda.CUDAGraph()
        self.backward = torch.cuda.CUDAGraph()
        self._capture(encoder, used)

    def _capture(self, encoder: _EncodeModule, weight_names: list[str]) -> None:
        """Record both graphs. Afterwards no tensor is left in their memory, so others reuse it."""
        aliases = _aliases(encoder, weight_names)
        with self.workspace.capturing(self.forward):
            encoded = torch.func.functional_call(encoder, aliases, (self.features, self.lengths))
            outputs = _tensors_of(encoded)
            for buffer, output in zip(self.outputs, outputs, strict=True):
                buffer.copy_(output.detach())
        if not aliases:  # a frozen encoder
            return
        with self.workspace.capturing(self.backward):
            grads = _weight_grads(outputs, self.outputs, list(aliases.values()))
            torch._foreach_copy_(self.weight_grads, [grad.contiguous() for grad in grads])


class _Replay(torch.autograd.Function):
    """A `_GraphPair` as one node of autograd, from features, lengths and weights to the outputs."""

    @staticmethod
    def forward(
        context: Any, graphs: _GraphPair, features: Tensor, lengths: Tensor, *weights: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the outputs. The graph reads the weights where they are."""
        graphs.features.copy_(features)
        graphs.lengths.copy_(lengths)
        graphs.forward.replay()
        context.graphs = graphs
        context.replay = graphs.workspace.last_replay = object()
        outputs = tuple(buffer.clone() for buffer in graphs.outputs)
        pairs = zip(outputs, graphs.has_gradient, strict=True)
        context.mark_non_differentiable(*(output for output, has in pairs if not has))
        return outputs

    @staticmethod
    def backward(context: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        graphs: _GraphPair = context.graphs
        if graphs.workspace.last_replay is not context.replay:
            raise RuntimeError("with CUDA graphs, a batch may call `encode` only once")
        for buffer, grad in zip(graphs.outputs, output_grads, strict=True):
            if buffer.is_floating_point():
                buffer.copy_(grad)
        graphs.backward.replay()
        copies = torch._foreach_mul(graphs.weight_grads, 1.0)  # the next replay overwrites them
        return None, None, None, *copies


def _warm_up(
    encoder: _EncodeModule,
    weight_names: list[str],
    features: Tensor,
    lengths: Tensor,
    stream: torch.cuda.Stream,
) -> tuple[Encoded, list[str]]:
    """Run both passes once, since cuDNN cannot plan and Triton cannot compile during a capture.

    That changes neither batch norm's statistics nor the random numbers to come. Returns the
    encoder's output, and the names of the weights that it depends on.
    """
    aliases = _aliases(encoder, weight_names)
    statistics = {name: buffer.clone() for name, buffer in encoder.named_buffers()}
    random_state = torch.cuda.get_rng_state()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # memory that another stream has freed is of no use to this one
    with torch.cuda.stream(stream):
        encoded = torch.func.functional_call(encoder, aliases | statistics, (features, lengths))
        outputs = _tensors_of(encoded)
        grads = _weight_grads(outputs, outputs, list(aliases.values()))
    torch.cuda.synchronize()
    torch.cuda.set_rng_state(random_state)
    used = [name for name, grad in zip(aliases, grads, strict=True) if grad is not None]
    return encoded, used


def _aliases(encoder: _EncodeModule, weight_names: list[str]) -> dict[str, Tensor]:
    """Return new leaves of autograd that share these weights' memory.

    Autograd ties a weight itself to the default stream, which a capture may not touch.
    """
    return {name: nn.Parameter(encoder.get_parameter(name).detach()) for name in weight_names}


def _weight_grads(
    outputs: Sequence[Tensor], output_grads: Sequence[Tensor], weights: Sequence[Tensor]
) -> Sequence[Any]:
    """Backpropagate from the outputs that have a gradient. An unused weight gets None."""
    indices = [index for index, output in enumerate(outputs) if output.requires_grad]
    if not indices:
        return [None] * len(weights)
    roots = [outputs[index] for index in indices]
    root_grads = [output_grads[index].detach() for index in indices]
    with torch.autocast("cuda", enabled=False):
        return torch.autograd.grad(roots, weights, root_grads, allow_unused=True)


def _tensors_of(encoded: Encoded) -> list[Tensor]:
    """List all tensors of an encoder's output, those of its heads included."""
    optional = [getattr(encoded, name) for name in _OPTIONAL_TENSORS]
    tensors = [encoded.frames, encoded.lengths, *(each for each in optional if each is not None)]
    for head in encoded.heads.values():
        tensors += _tensors_of(head)
    return tensors


def _with_tensors(layout: Encoded, tensors: Iterator[Tensor]) -> Encoded:
    """Undo `_tensors_of`: return an output that is laid out as `layout` and holds `tensors`."""
    present = [name for name in _OPTIONAL_TENSORS if getattr(layout, name) is not None]
    own: dict[str, Any] = {name: next(tensors) for name in ["frames", "lengths", *present]}
    heads = {name: _with_tensors(head, tensors) for name, head in layout.heads.items()}
    return replace(layout, **own, heads=heads)
