"""The operations of a step around the model's own do not grow with the number of tensors."""

import pytest
import torch
from torch import nn

from asrlab.models.base import Losses
from asrlab.training.config import OptimizerConfig, SelectionConfig
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import MicroBatches
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep
from simulated_gpu import counting

GPU = DistributedContext(torch.device("cuda"))
MOST_OPERATIONS = {
    "muon": 175,
    "novograd": 100,
    "adam": 85,
    "adamw": 85,
    "scaled_adam": 155,
    "sgd": 85,
}


class Blocks(nn.Module):
    """Tall, wide and convolution weights with batch norms. The loss reads just one of them."""

    def __init__(self, count):
        super().__init__()
        self.layers = nn.ModuleList()
        for _ in range(count):
            self.layers += [nn.Linear(4, 8), nn.Linear(8, 4), nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4)]

    def forward(self, batch):
        return Losses(self.layers[0].weight.sum(), {})


def count_step(name, blocks):
    """Count the second step, in fp16 and with a moving average. The first one makes the state."""
    model = Blocks(blocks).to(GPU.device)
    settings = TrainingSettings(
        seed=1,
        lr=0.01,
        epochs=1,
        optimizer=OptimizerConfig(name=name),
        selection=SelectionConfig(ema=0.9),
        precision="fp16",
    )
    train_step = TrainStep(model, settings, GPU)
    for _ in range(2):
        for weight in model.parameters():
            weight.grad = torch.randn_like(weight)
        with counting() as counts:
            train_step.step(MicroBatches([(None, 1.0)], 1, 1.0), 1)
    assert train_step.counters.steps == 2
    return counts


@pytest.mark.parametrize("name", MOST_OPERATIONS)
def test_the_count_does_not_grow_with_the_tensors(name):
    few = count_step(name, blocks=2)
    many = count_step(name, blocks=7)
    assert many.operations == few.operations
    assert many.operations.total() <= MOST_OPERATIONS[name]
    assert not many.waits


@pytest.mark.parametrize(
    ("other", "operations"),
    [
        (lambda tensor: tensor.clone(), 1),
        (lambda tensor: tensor.sum(), 5),
        (lambda tensor: tensor.half(), 5),
        (lambda tensor: tensor.T, 5),
        (lambda tensor: tensor.repeat(1, 2)[:, ::2], 5),
    ],
    ids=["alike", "0-d", "another dtype", "other strides", "gaps"],
)
def test_the_simulator_counts_a_slow_foreach_by_the_tensor(other, operations):
    tensors = [torch.ones(3, 3, device="cuda") for _ in range(5)]
    others = [other(tensor) for tensor in tensors]
    with counting() as counts:
        torch._foreach_mul(tensors, others)
    assert counts.operations.total() == operations


@pytest.mark.parametrize(("dtype", "operations"), [(torch.float32, 1), (torch.float64, 5)])
def test_a_foreach_needs_its_scalar_in_the_type_of_its_tensors(dtype, operations):
    tensors = [torch.ones(3, device="cuda") for _ in range(5)]
    factor = torch.ones((), dtype=dtype, device="cuda")
    with counting() as counts:
        torch._foreach_mul_(tensors, factor)
    assert counts.operations.total() == operations
    assert not counts.waits
