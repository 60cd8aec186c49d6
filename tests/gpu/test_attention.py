"""Attention on a GPU, at the recipes' head sizes, against the formula in float64."""

import pytest
import torch

import simulated_gpu
from asrlab.nn.attention_kernel import fused_attention
from asrlab.nn.masks import attention_mask, valid_mask

TOLERANCES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 8e-2}


def node_names(node):
    """Return the names of the autograd nodes from `node` down, joined."""
    below = [node_names(producer) for producer, _ in node.next_functions if producer is not None]
    return " ".join([node.name(), *below])


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("head_size", [24, 28, 36, 64])
def test_fused_attention_equals_the_formula(head_size, dtype):
    """The mask is a learnt bias for each key, as with relative positions, and hides the padding."""
    shapes = [(2, 4, 37, head_size)] * 3 + [(2, 4, 1, 37)]
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    allowed = attention_mask(valid_mask(torch.tensor([37, 20]), 37))
    output_gradient = torch.randn(shapes[0]).to(dtype)

    exact_inputs = [x.double().requires_grad_() for x in inputs]
    queries, keys, values, bias = exact_inputs
    scores = queries @ keys.mT / head_size**0.5 + torch.where(allowed, bias, -torch.inf)
    exact = scores.softmax(dim=3) @ values
    exact.backward(output_gradient.double())

    gpu_inputs = [x.cuda().requires_grad_() for x in inputs]
    queries, keys, values, bias = gpu_inputs
    fused = fused_attention(queries, keys, values, torch.where(allowed.cuda(), bias, -torch.inf))
    if not simulated_gpu.is_installed():  # tests/launches checks the simulated choice
        assert "EfficientAttention" in node_names(fused.grad_fn)
    fused.backward(output_gradient.cuda())

    found = [fused.detach(), *(x.grad for x in gpu_inputs)]
    wanted = [exact.detach(), *(x.grad for x in exact_inputs)]
    tolerance = TOLERANCES[dtype]
    found = [x.cpu().double() for x in found]
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance)
