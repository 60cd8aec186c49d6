"""The backward pass on the simulated GPU.

Autograd's own engine asks the CUDA driver for streams, so the graph is walked here instead.
"""

from collections import Counter, defaultdict

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge

from simulated_gpu.tensors import on_device

engine_backward = torch.autograd.backward
engine_grad = torch.autograd.grad


def backward(tensors, grad_tensors=None, *args, **kwargs):
    """Stand in for `torch.autograd.backward`, which `Tensor.backward` calls."""
    roots = _as_list(tensors)
    if not any(map(on_device, roots)):
        engine_backward(tensors, grad_tensors, *args, **kwargs)
        return
    with torch.no_grad():
        for leaf, gradient in _leaf_gradients(roots, grad_tensors):
            if leaf.grad is not None:
                leaf.grad += gradient
            elif _must_copy(leaf, gradient):  # fused optimisers need it laid out like its parameter
                leaf.grad = torch.empty_like(leaf).copy_(gradient)
            else:
                leaf.grad = gradient


def grad(outputs, inputs, grad_outputs=None, *args, **kwargs):
    """Stand in for `torch.autograd.grad`. On the device, the inputs must be leaves."""
    roots = _as_list(outputs)
    if not any(map(on_device, roots)):
        return engine_grad(outputs, inputs, grad_outputs, *args, **kwargs)
    with torch.no_grad():
        found = {id(leaf): gradient for leaf, gradient in _leaf_gradients(roots, grad_outputs)}
    return tuple(found.get(id(leaf)) for leaf in _as_list(inputs))


def _as_list(tensors):
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def _must_copy(leaf, gradient):
    """Whether the engine would copy a gradient, rather than hand it to the leaf as it is."""
    is_shared = getattr(gradient, "has_leaf_", False)
    gradient.has_leaf_ = True
    return is_shared or gradient.stride() != leaf.stride()


def _leaf_gradients(roots, root_gradients):
    """Yield each leaf tensor with its gradient, running a node once all its consumers have run."""
    if root_gradients is None:
        root_gradients = [torch.ones_like(root) for root in roots]
    received = defaultdict(dict)  # for each node, the gradients of its outputs by index
    for root, gradient in zip(roots, _as_list(root_gradients), strict=True):
        edge = get_gradient_edge(root)
        received[edge.node][edge.output_nr] = gradient
    consumers_left = _count_consumers(list(received))
    ready = [node for node in received if not consumers_left[node]]

    while ready:
        node = ready.pop()
        gradients = received.pop(node, {})
        if gradients and hasattr(node, "variable"):
            yield node.variable, gradients[0]
            continue
        input_gradients = _run_node(node, gradients)
        for (producer, index), gradient in zip(node.next_functions, input_gradients, strict=True):
            if producer is None:
                continue
            if gradient is not None:
                expected = producer._input_metadata[index]
                gradient = gradient.sum_to_size(expected.shape).to(expected.dtype)
                earlier = received[producer].get(index)
                received[producer][index] = gradient if earlier is None else earlier + gradient
            consumers_left[producer] -= 1
            if not consumers_left[producer]:
                ready.append(producer)


def _count_consumers(roots):
    """Return the number of edges that lead to each node of the graph below `roots`."""
    consumers = Counter()
    seen = set(roots)
    unvisited = list(roots)
    while unvisited:
        for producer, _ in unvisited.pop().next_functions:
            if producer is None:
                continue
            consumers[producer] += 1
            if producer not in seen:
                seen.add(producer)
                unvisited.append(producer)
    return consumers


def _run_node(node, gradients):
    """Return the gradients of a node's tensor inputs, given those of its outputs by index."""
    if not gradients:
        return [None] * len(node.next_functions)
    arguments = [gradients.get(index) for index in range(len(node._input_metadata))]
    if not isinstance(node, BackwardCFunction):
        result = node(*arguments)
        return result if isinstance(result, tuple) else [result]

    # A Python function gets zeros for missing gradients, and answers for non-tensor arguments too.
    for index, expected in enumerate(node._input_metadata):
        if arguments[index] is None:
            arguments[index] = torch.zeros(expected.shape, dtype=expected.dtype, device="cuda")
    result = node.apply(*arguments)
    result = result if isinstance(result, tuple) else [result]
    needed = (each for each, needs in zip(result, node.needs_input_grad, strict=False) if needs)
    return [None if producer is None else next(needed) for producer, _ in node.next_functions]
