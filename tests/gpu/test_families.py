"""Every family learns on a GPU, and computes there what it computes on a CPU."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

import simulated_gpu
from asrlab.models.greedy import greedy
from asrlab.nn.layers import Dropout
from asrlab.training.distributed import DistributedContext
from asrlab.training.validation import validate
from forms import FAMILIES, FORMS, FORMS_WITH_SLOW_VARIANTS
from trainers import first_epoch, first_micro_batches, make_trainer

GPU = DistributedContext(torch.device("cuda"))
EPOCHS = 15
PRECISIONS = ["fp32", "bf16", "fp16"]
if simulated_gpu.is_installed():  # where a step takes a second
    EPOCHS = 2
    PRECISIONS = ["bf16"]


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("form", FAMILIES)
def test_every_family_learns_in_every_precision(tmp_path, form, precision):
    run = make_trainer(tmp_path, form, distributed=GPU, precision=precision, epochs=EPOCHS)
    run.run()
    assert run.train_step.counters.steps >= run.total_steps // 2  # fp16 first finds its scale
    assert not run.train_step.counters.skipped
    assert run.state.curves[-1]["dev_loss"] < run.state.curves[0]["dev_loss"]


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_every_form_steps_resumes_and_validates(tmp_path, form):
    unbroken = make_trainer(tmp_path, form, distributed=GPU, precision="bf16")
    unbroken.train_step.step(first_micro_batches(unbroken), 0.1)
    unbroken.state.step = unbroken.state.batch = 1
    unbroken._save()
    resumed = make_trainer(tmp_path, form, distributed=GPU, precision="bf16")
    assert resumed.resume()
    states = [run.train_step.state() for run in (unbroken, resumed)]
    torch.testing.assert_close(*states, rtol=0, atol=0, check_device=False)

    dev_losses = []
    for run in (unbroken, resumed):
        *_, last_batch = first_epoch(run)
        run.train_step.step(last_batch, 0.1)
        assert run.train_step.counters.steps == 2
        data = run.data
        dev = data.dev[:2]
        figures = validate(run.model, data.preparer, dev, data.dev_reader, run.settings, GPU)
        dev_losses.append(figures["dev_loss"])
    assert dev_losses[0] == pytest.approx(dev_losses[1], rel=0.01)  # `strict` is off
    assert 0 < dev_losses[0] < torch.inf


def without_dropout(run):
    """Return a trainer's model with dropout off, since the devices draw its masks differently."""
    for module in run.model.modules():
        if isinstance(module, Dropout):
            module.probability = 0
    return run.model


@pytest.mark.parametrize("form", FORMS_WITH_SLOW_VARIANTS)
def test_cpu_and_gpu_agree(tmp_path, form, monkeypatch):
    """A GPU pads further, and has its own code for SpecAugment, batch norm and much else."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    changes = {"dropout": 0, "mask_share": 0} if form.startswith("pretrained") else None
    augment = {"time_warp_frames": 5, "substitutions": 2}
    results = []
    for distributed in (None, GPU):
        run = make_trainer(tmp_path, form, changes, distributed, dither=0, augment=augment)
        batch, _ = first_micro_batches(run).batches[0]
        model = without_dropout(run)
        with torch.no_grad():
            encoded = model.eval().encode(batch.features, batch.lengths)
            found = greedy(model, encoded)
            result = {
                "frames": encoded.clip(0).frames,
                "dev loss": model.losses(encoded, batch).total,
                "tokens": [best.tokens for best in found],
            }
        loss = model.train()(batch).total
        loss.backward()
        gradients = [weight.grad.flatten() for weight in model.parameters()]
        result["training loss"] = loss.detach()
        result["gradient"] = torch.cat(gradients) / torch.cat(gradients).abs().max()
        buffers = model.named_buffers()
        result["statistics"] = {name: value for name, value in buffers if "running" in name}
        results.append(tree_map_only(torch.Tensor, torch.Tensor.cpu, result))
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-3)
