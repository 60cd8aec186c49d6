"""Recurrent layers on a GPU, against the plain loop that a CPU runs under autograd."""

import copy
from typing import get_args

import pytest
import torch

from asrlab.nn.cache import Cache
from asrlab.nn.config import Cell
from asrlab.nn.masks import zero_padding
from asrlab.nn.recurrent import build_recurrent_layer

CELLS = get_args(Cell)
TOLERANCES = {torch.float32: 1e-4, torch.float16: 0.05, torch.bfloat16: 0.15}  # relative to a norm

pytestmark = pytest.mark.filterwarnings("error:RNN module weights are not part")


@pytest.fixture(autouse=True)
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def output_and_gradients(layer, x, lengths, output_grads, device, dtype=torch.float32):
    """Return the outputs, and the gradients of the input and of each weight, in fp32 on the CPU."""
    layer = copy.deepcopy(layer).to(device)
    x = x.to(device).detach().requires_grad_()
    lengths = lengths.to(device)
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        outputs = zero_padding(layer(x.to(dtype), lengths), lengths)
    assert outputs.dtype == dtype
    (outputs * output_grads.to(device)).sum().backward()
    results = [outputs.detach(), x.grad, *(weight.grad for weight in layer.parameters())]
    return [result.float().cpu() for result in results]


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("cell", CELLS)
def test_outputs_and_gradients_are_those_of_a_cpu(cell, dtype):
    layer = build_recurrent_layer(cell, 16, 32, bidirectional=True)
    if cell in ("rnn", "gru"):
        layer.norm.bias.data[-3:] = 24  # so that some units reach the clipped ReLU's ceiling
    batch = (torch.randn(3, 12, 16), torch.tensor([12, 1, 7]), torch.randn(3, 12, 64))
    wanted = output_and_gradients(layer, *batch, "cpu")
    found = output_and_gradients(layer, *batch, "cuda", dtype)
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours - theirs).norm() <= TOLERANCES[dtype] * theirs.norm()


@pytest.mark.parametrize("cell", CELLS)
def test_a_stream_gives_the_frames_of_the_whole_clip(cell):
    layer = build_recurrent_layer(cell, 16, 32, bidirectional=False).eval()
    x = torch.randn(1, 9, 16)
    with torch.no_grad():
        wanted = layer(x, torch.tensor([9]))
    layer.cuda()
    cache = Cache()
    with torch.inference_mode():
        chunks = x.cuda().split([4, 1, 4], dim=1)
        found = [layer(chunk, torch.tensor([chunk.shape[1]]).cuda(), cache) for chunk in chunks]
    torch.testing.assert_close(torch.cat(found, dim=1).cpu(), wanted, rtol=1e-4, atol=1e-5)
