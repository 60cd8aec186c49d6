"""CUDA graphs on the simulated GPU: the CPU operations behind a capture are noted, and run again.

As on a real GPU, a replay reads and writes the very tensors of the capture, and a capture changes
no tensor, draws no random number, and fails if it waits for the device or reads the host's memory.
"""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from simulated_gpu import counts

_capturing = None


class Graph:
    """Stands in for `torch.cuda.CUDAGraph`."""

    def __init__(self):
        self.calls = []
        self.overwritten = []  # each tensor that the capture changed, with its values before

    def replay(self):
        counts.count_operation("graph")
        with _on_the_host():
            for operator, args, kwargs, result in self.calls:
                fresh = operator(*args, **kwargs)
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if isinstance(old, torch.Tensor) and not old.is_set_to(new):
                        old.data.copy_(new)


@contextmanager
def _on_the_host():
    with _disable_current_modes(), torch.no_grad(), torch._C._DisableAutocast():
        yield


@contextmanager
def capture(graph, pool=None, stream=None, capture_error_mode="global"):
    """Stand in for `torch.cuda.graph`."""
    global _capturing
    random_state = torch.get_rng_state()
    _capturing = graph
    try:
        with counts.counting() as counted:
            yield
    finally:
        _capturing = None
    if counted.waits:
        raise RuntimeError(f"operation not permitted when stream is capturing: {counted.waits}")
    with _on_the_host():
        for tensor, values in reversed(graph.overwritten):
            tensor.data.copy_(values)
    graph.overwritten.clear()
    torch.set_rng_state(random_state)


def is_capturing():
    return _capturing is not None


def compute(operator, args, kwargs):
    """Run an operator on CPU tensors, and note it in the graph that is being captured."""
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    if _capturing is None or is_view:
        return operator(*args, **kwargs)
    names = [argument.name for argument in operator._schema.arguments]
    given = dict(zip(names, args, strict=False)) | kwargs
    for argument in operator._schema.arguments:
        if argument.alias_info and argument.alias_info.is_write:
            written = [each for each in tree_leaves(given.get(argument.name)) if each is not None]
            _capturing.overwritten += [(tensor, tensor.clone()) for tensor in written]
    result = operator(*args, **kwargs)
    _capturing.calls.append((operator, args, kwargs, result))
    return result
