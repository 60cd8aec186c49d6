"""In bf16 and fp16, at the published models' head sizes, a GPU computes what a CPU does in fp32."""

import copy
from collections import defaultdict
from dataclasses import replace

import pytest
import torch
from torch import nn

import simulated_gpu
from asrlab.core.config import merge
from asrlab.nn.layers import Dropout
from asrlab.nn.losses.ctc import Tokens
from asrlab.training.distributed import DistributedContext
from asrlab.training.model_setup import DTYPES
from forms import FORMS, build, configure, random_batch
from head_sizes import HEAD_SIZES, with_head_size
from trainers import make_trainer

pytestmark = pytest.mark.slow

# Errors relative to the norm: of outputs and losses, and of each weight's gradient.
TOLERANCES = {"bf16": (0.04, 0.25), "fp16": (0.005, 0.12)}
RELU_STACK_FACTOR = 2.5  # for forms without attention: rounding switches ReLUs in each layer
LOSS_SCALE = 8  # keeps small fp16 gradients from flushing to zero
LENGTHS = [61, 50] if simulated_gpu.is_installed() else [803, 517, 260, 50]  # in feature frames
HEADS = 2 if simulated_gpu.is_installed() else 4
CASES = [(form, size) for form in FORMS for size in HEAD_SIZES if with_head_size(form, size)]
CASES += [(form, None) for form in FORMS if not with_head_size(form, 1)]


def model_without_noise(form, head_size):
    """Return a model in training mode that draws no random numbers of its own."""
    changes = with_head_size(form, head_size or 1, HEADS) or {}
    settings = type(configure(form)).model_fields
    changes = merge(changes, {key: 0 for key in ("dropout", "mask_share") if key in settings})
    model = build(form, changes=changes).train()
    for layer in model.modules():
        if isinstance(layer, Dropout | nn.Dropout):
            layer.eval()
    return model


def on_gpu(batch):
    targets = {head: Tokens(*(x.cuda() for x in text)) for head, text in batch.targets.items()}
    features = batch.features.cuda()
    return replace(batch, features=features, lengths=batch.lengths.cuda(), targets=targets)


def repeat_the_cpus_choices(monkeypatch):
    """Make each `argmax` on the GPU give what the same call gave on the CPU.

    Picked frames, greedy phones and a pruned loss's band are choices among near ties in a model
    with random weights. Rounding would change them, and all that follows.
    """
    argmax = torch.Tensor.argmax
    choices = defaultdict(list)  # by the shape that they were made from

    def shared_argmax(tensor, *args, **kwargs):
        choice = argmax(tensor, *args, **kwargs)
        earlier = choices[tensor.shape]
        if tensor.is_cpu:
            earlier.append(choice)
        elif earlier:
            choice = earlier.pop(0).cuda()
        return choice

    monkeypatch.setattr(torch.Tensor, "argmax", shared_argmax)


def results(model, batch, precision):
    """Return the encoder's real frames and the losses, and each weight's gradient, on the CPU."""
    torch.manual_seed(0)
    with torch.autocast(model.device.type, DTYPES[precision], enabled=precision != "fp32"):
        encoded = model.encode_batch(batch)
        losses = model.losses(encoded, batch)
    (LOSS_SCALE * losses.total).backward()
    clips = zip(encoded.frames.detach().cpu(), encoded.lengths.tolist(), strict=True)
    outputs = {"frames": torch.cat([frames[:length] for frames, length in clips])}
    for name, loss in {"total": losses.total, **losses.parts}.items():
        outputs[name] = loss.detach().cpu()
    weights = model.named_parameters()
    return outputs, {name: weight.grad.cpu() for name, weight in weights if weight.grad is not None}


def too_far_off(found, expected, tolerance, floor=0):
    """Return the error of each tensor that is off by `tolerance` times its norm plus `floor`."""
    assert found.keys() == expected.keys()
    errors = {}
    for name, value in expected.items():
        errors[name] = float((found[name].float() - value).norm() / (value.norm() + floor))
    return {name: error for name, error in errors.items() if not error < tolerance}


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(("form", "head_size"), CASES)
def test_outputs_losses_and_gradients_equal_the_cpus(form, head_size, precision, monkeypatch):
    model = model_without_noise(form, head_size)
    gpu_model = copy.deepcopy(model).cuda()
    batch = replace(random_batch(LENGTHS, model.config.heads()), seed=1)
    repeat_the_cpus_choices(monkeypatch)
    expected_outputs, expected_gradients = results(model, batch, "fp32")
    outputs, gradients = results(gpu_model, on_gpu(batch), precision)

    factor = 1 if head_size else RELU_STACK_FACTOR
    output_tolerance, gradient_tolerance = (factor * each for each in TOLERANCES[precision])
    assert not too_far_off(outputs, expected_outputs, output_tolerance)
    # Some gradients are zero but for rounding, such as that of a bias before a batch norm.
    floor = 0.1 * torch.stack([each.norm() for each in expected_gradients.values()]).mean()
    assert not too_far_off(gradients, expected_gradients, gradient_tolerance, floor)


@pytest.mark.parametrize(("form", "head_size"), [("u2-published", 64), ("transducer", 36)])
def test_such_heads_learn(tmp_path, form, head_size):
    epochs = 2 if simulated_gpu.is_installed() else 20
    changes = with_head_size(form, head_size, HEADS)
    gpu = DistributedContext(torch.device("cuda"))
    run = make_trainer(tmp_path, form, changes, gpu, precision="bf16", epochs=epochs)
    run.run()
    assert run.train_step.counters.steps == run.total_steps
    assert run.state.curves[-1]["train_loss"] < 0.8 * run.state.curves[0]["train_loss"]
