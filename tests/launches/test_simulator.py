"""The simulated GPU follows CUDA's rules, as far as the other tests rely on them."""

import pytest
import torch
import torch.nn.functional as F

from asrlab.nn.devices import send
from simulated_gpu import counting

WAITING = {
    "item": lambda values: values[0].item(),
    "if": lambda values: bool(values.sum() > 0),
    "tolist": lambda values: values.tolist(),
    "cpu": lambda values: values.cpu(),
    "nonzero": lambda values: values.nonzero(),
    "indexing by a mask": lambda values: values[values > 1],
    "indexing by a list": lambda values: values[[0, 2]],
    "copy from the host": lambda values: torch.ones(3).to(values.device),
    "tensor from a list": lambda values: torch.tensor([1, 2], device=values.device),
    "synchronize": lambda values: torch.cuda.synchronize(),
}
NOT_WAITING = {
    "arithmetic": lambda values: (values * 2).sum(),
    "where": lambda values: torch.where(values > 1, values, 0),
    "arange": lambda values: values[torch.arange(2, device=values.device)],
    "copy from pinned memory": lambda values: send(torch.ones(3), values.device),
}


@pytest.mark.parametrize("name", WAITING | NOT_WAITING)
def test_what_counts_as_a_wait(name):
    values = torch.arange(4.0, device="cuda")
    with counting() as counts:
        (WAITING | NOT_WAITING)[name](values)
    assert counts.waits.total() == (name in WAITING)


def test_mixing_devices_raises_but_for_a_scalar():
    values = torch.ones(3, device="cuda")
    assert (values + torch.tensor(1.0)).device == torch.device("cuda", 0)
    with pytest.raises(RuntimeError, match="same device"):
        values + torch.ones(3)
    with pytest.raises(RuntimeError, match="same device"):
        torch.nn.Linear(3, 2)(values)
    with pytest.raises(TypeError, match="numpy"):
        values.numpy()


def test_autocast_follows_the_lists_of_cuda():
    values = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        product = values @ values
        assert product.dtype == torch.bfloat16
        # The CPU's lists leave these in 16 bits.
        assert product.sum().dtype == torch.float32
        assert product.softmax(dim=0).dtype == torch.float32
        assert F.layer_norm(product, [2]).dtype == torch.float32


def test_views_launch_nothing_and_take_no_memory():
    values = torch.ones(250, 4, device="cuda")
    with counting() as counts:
        values.T[1:].unsqueeze(0)
        values.exp().exp()
    assert counts.operations == {"exp": 2}
    assert counts.peak_bytes == 2 * 4000


def test_gradients_equal_those_of_the_cpu():
    gradients = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        layer = torch.nn.Linear(8, 8).to(device)
        frames = layer(torch.randn(2, 1, 5, 8).to(device))
        attended = F.scaled_dot_product_attention(frames, frames, layer(frames))
        (attended + frames).square().sum().backward()
        gradients.append([weight.grad.cpu() for weight in layer.parameters()])
    torch.testing.assert_close(*gradients)
