"""Optimisers and schedules against values worked out from their formulas."""

import math
import statistics

import pytest
import torch

from asrlab.training.config import OptimizerConfig, ScheduleConfig
from asrlab.training.optimizers import Muon, NovoGrad, Optimizers
from asrlab.training.scaled_adam import ScaledAdam
from asrlab.training.schedules import lr_factor


@pytest.mark.parametrize(("averaging", "share"), [(False, 1), (True, 0.1)])
def test_novograd(averaging, share):
    config = OptimizerConfig(betas=[0.9, 0.75], weight_decay=0.5, grad_averaging=averaging)
    weight = torch.tensor([1.0, 2.0])
    optimizer = NovoGrad([weight], 0.1, config)
    weight.grad = torch.tensor([3.0, 4.0])  # the squared norm v is 25
    optimizer.step()
    momentum = share * torch.tensor([0.6 + 0.5, 0.8 + 1.0])
    first = torch.tensor([1.0, 2.0]) - 0.1 * momentum
    torch.testing.assert_close(weight, first)
    weight.grad = torch.tensor([0.0, 11.0])  # v = 0.75 * 25 + 0.25 * 121 = 49
    optimizer.step()
    momentum = 0.9 * momentum + share * (torch.tensor([0, 11 / 7]) + 0.5 * first)
    torch.testing.assert_close(weight, first - 0.1 * momentum)


def plain_scaled_adam(weights, gradients_by_step, lr):
    """Return the weights after these steps, in float64 and one tensor at a time."""
    weights = [weight.double() for weight in weights]
    squares, scale_squares, momenta = ([0] * len(weights) for _ in range(3))
    norms = []
    for step, gradients in enumerate(gradients_by_step, 1):
        norms.append(math.sqrt(sum(gradient.square().sum() for gradient in gradients)))
        clipping = min(1, 2 * statistics.median_high(norms) / norms[-1])
        correction = 1 - 0.98**step
        for i, weight in enumerate(weights):
            gradient = gradients[i].double() * clipping
            squares[i] = 0.98 * squares[i] + 0.02 * gradient**2
            change = -lr * gradient / ((squares[i] / correction).sqrt() + 1e-8)
            if weight.numel() == 1:
                change *= 0.1
            else:
                rms = max(float(weight.square().mean().sqrt()), 1e-5)
                along = float((weight * gradient).sum())
                scale_squares[i] = 0.98 * scale_squares[i] + 0.02 * along**2
                growth = -0.1 * lr * along / (math.sqrt(scale_squares[i] / correction) + 1e-8)
                change = rms * change + weight * max(-0.1, min(growth, 0.1, 3 / rms - 1))
            momenta[i] = 0.9 * momenta[i] + 0.1 * change
            weights[i] = weight + momenta[i]
    return weights


def test_scaled_adam_equals_its_formulas():
    """The tensors are small, of several rows of the table, too large, zeros, a scalar, unused."""
    first = [0.01 * torch.randn(3, 5), torch.randn(50, 50), 3.1 * torch.randn(9).sign()]
    first += [torch.zeros(4), torch.ones(1), torch.randn(7)]
    gradients_by_step = [
        [size * torch.randn_like(weight) for weight in first[:-1]] + [torch.zeros(7)]
        for size in (1, 1.2, 0.8, 30, 1, 1)  # the fourth is clipped
    ]
    weights = [weight.clone() for weight in first]
    optimizer = ScaledAdam(weights, 0.05, OptimizerConfig())
    for gradients in gradients_by_step:
        for weight, gradient in zip(weights[:-1], gradients, strict=False):
            weight.grad = gradient.clone()
        optimizer.step()
    wanted = plain_scaled_adam(first, gradients_by_step, 0.05)
    for start, found, end in zip(first, weights, wanted, strict=True):
        assert (found - end).norm() <= 1e-3 * (end - start).norm()


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_matches_torch(shape):
    ours = torch.randn(shape)
    theirs = ours.clone()
    optimizers = [Muon([ours], 0.1, 0.95, 0.05), torch.optim.Muon([theirs], 0.1, 0.05)]
    for _ in range(3):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=5e-3, rtol=0)  # torch's works in bfloat16


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("adam", torch.optim.Adam, {"betas": (0.8, 0.5), "eps": 0.1}),
        ("adamw", torch.optim.AdamW, {"betas": (0.8, 0.5), "eps": 0.1}),
        ("sgd", torch.optim.SGD, {"momentum": 0.7}),
    ],
)
def test_settings_reach_torch_optimisers(name, kind, settings):
    config = OptimizerConfig(
        name=name, betas=[0.8, 0.5], epsilon=0.1, weight_decay=0.3, momentum=0.7
    )
    model = torch.nn.Linear(3, 3, bias=False)
    copy = model.weight.detach().clone()
    ours = Optimizers(model, config, 0.8, lambda name: 0.25)
    theirs = kind([copy], 0.1, weight_decay=0.3, **settings)
    for _ in range(3):
        copy.grad = torch.randn(3, 3)
        model.weight.grad = 4 * copy.grad
        ours.step(0.5, torch.tensor(4.0), torch.tensor(True))
        theirs.step()
    torch.testing.assert_close(model.weight, copy)


# 100 steps in epochs of 10.
@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({"name": "noam", "warmup_steps": 4, "width": 64}, {1: 1 / 64, 4: 1 / 16, 100: 1 / 80}),
        ({"name": "warmup", "warmup_steps": 4}, {1: 0.25, 4: 1, 16: 0.5, 100: 0.2}),
        ({"name": "polynomial"}, {1: 1, 51: 0.25, 100: 1e-4, 101: 0, 150: 0}),
        ({"name": "exponential"}, {1: 1, 10: 1, 11: 0.83, 100: 0.83**9}),
        ({"name": "step", "milestones": [2, 5]}, {20: 1, 21: 0.5, 50: 0.5, 51: 0.2}),
        ({"name": "cosine"}, {1: 1, 26: (1 + math.sqrt(0.5)) / 2, 51: 0.5, 101: 0}),
        (
            {"name": "eden", "warmup_steps": 10, "decay_steps": 5, "decay_epochs": 2},
            {5: 0.55 * 2**-0.25, 10: 5**-0.25, 25: (26 * 2) ** -0.25},
        ),
        ({"name": "constant", "warmup_steps": 10}, {1: 0.1, 10: 1, 100: 1}),
        (
            {"name": "linear", "warmup_steps": 20, "decay_share": 0.5},
            {5: 0.25, 20: 1, 61: 1, 81: 0.5, 100: 0.025},
        ),
    ],
)
def test_schedules(settings, wanted):
    config = ScheduleConfig(**{"warmup_steps": 0} | settings)
    found = {step: lr_factor(config, step, 100, (step - 1) // 10) for step in wanted}
    assert found == pytest.approx(wanted)
