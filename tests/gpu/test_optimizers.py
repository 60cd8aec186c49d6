"""On a GPU the optimisers step all weights together, and must do what they do on a CPU."""

import copy

import pytest
import torch
from torch import nn

from asrlab.models.base import Losses
from asrlab.training.config import OptimizerConfig, SelectionConfig
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import MicroBatches
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep

OPTIMIZERS = {
    "muon": {"name": "muon"},
    "novograd": {"name": "novograd"},
    "novograd-averaging": {"name": "novograd", "grad_averaging": True, "clip_norm": 0.1},
    "adamw": {"name": "adamw"},
    "scaled_adam": {"name": "scaled_adam"},
    "sgd": {"name": "sgd"},
}


class Network(nn.Module):
    """Weights of equal, transposed and odd shapes, of under and over 1,024 elements."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(24, 50),
            nn.Tanh(),
            nn.Linear(50, 24, bias=False),
            nn.BatchNorm1d(24),
            nn.Linear(24, 50),
            nn.Unflatten(1, (10, 5)),
            nn.Conv1d(10, 24, 5),  # as a matrix, it has the shape of the second linear layer
        )

    def forward(self, inputs):
        return Losses((self.layers(inputs) - 1).square().mean(), {})


def make_step(model, device, optimizer):
    settings = TrainingSettings(
        seed=1,
        lr=0.01,
        epochs=1,
        optimizer=OptimizerConfig(**OPTIMIZERS[optimizer]),
        selection=SelectionConfig(ema=0.9),
        precision="fp32",
    )
    distributed = DistributedContext(torch.device(device))
    return TrainStep(copy.deepcopy(model).to(device), settings, distributed)


def train(train_step, batches):
    """Take a step for each batch, and return a copy of the state on the CPU."""
    device = train_step.counters.steps.device
    for batch in batches:
        train_step.step(MicroBatches([(batch.to(device), 1.0)], len(batch), 1.0), 1)
    return {
        group: {name: tensor.cpu().clone() for name, tensor in tensors.items()}
        for group, tensors in train_step.state().items()
    }


@pytest.fixture(autouse=True)
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_gpu_steps_like_a_cpu_also_from_its_checkpoint(optimizer):
    model = Network()
    batches = torch.randn(3, 64, 24)
    on_cpu = make_step(model, "cpu", optimizer)
    checkpoint = train(on_cpu, batches[:1])
    wanted = train(on_cpu, batches[1:])
    resumed = make_step(model, "cuda", optimizer)
    resumed.load_state(checkpoint)
    torch.testing.assert_close(train(resumed, batches[1:]), wanted, rtol=1e-3, atol=5e-5)
    fresh = make_step(model, "cuda", optimizer)
    torch.testing.assert_close(train(fresh, batches), wanted, rtol=1e-3, atol=5e-5)


@pytest.mark.parametrize("optimizer", ["muon", "novograd", "adamw", "scaled_adam", "sgd"])
def test_skipped_steps_change_nothing(optimizer):
    model = Network()
    first, second = torch.randn(2, 64, 24)
    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, deterministic=True):
        wanted = train(make_step(model, "cuda", optimizer), [first, second])
        batches = [first * torch.nan, first, second * torch.inf, second]
        found = train(make_step(model, "cuda", optimizer), batches)
    assert found.pop("tally")["skipped"] == 2
    del wanted["tally"]
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
