"""With `training.strict`, a run on a GPU repeats byte for byte, also if it is resumed.

The simulated GPU computes on the CPU, where all of this repeats anyway. What it can show is that
resuming restores everything, and that no form uses an operator that CUDA refuses in that mode.
"""

from dataclasses import replace

import pytest
import torch

import simulated_gpu
from asrlab.training.determinism import use_strict_algorithms
from asrlab.training.distributed import DistributedContext
from forms import FORMS, build, random_batch
from trainers import finish, first_micro_batches, make_trainer

GPU = DistributedContext(torch.device("cuda"))
STRICT = {"distributed": GPU, "training": {"strict": True}}
# The simulated GPU takes seconds for each step, so it resumes only the form with all kernels.
RESUMED = [("transducer", "bf16")]
if not simulated_gpu.is_installed():
    RESUMED = [(form, "bf16") for form in FORMS] + [("u2", "fp32"), ("transducer", "fp16")]


@pytest.fixture(autouse=True)
def _restore_algorithms():
    yield
    torch.use_deterministic_algorithms(False)


def state_bytes(run):
    """Return the bytes of each tensor that a checkpoint holds."""
    return {
        (group, name): tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes()
        for group, tensors in run.train_step.state().items()
        for name, tensor in tensors.items()
    }


def differences(run, other):
    wanted = state_bytes(run)
    found = state_bytes(other)
    assert found.keys() == wanted.keys()
    return [name for name in wanted if found[name] != wanted[name]]


@pytest.mark.slow
@pytest.mark.parametrize(("form", "precision"), RESUMED)
def test_a_strict_run_repeats_and_resumes(tmp_path, form, precision):
    epochs = 8 if precision == "fp16" else 2  # fp16's first steps only lower the loss scale

    def trainer(folder):
        return make_trainer(tmp_path / folder, form, precision=precision, epochs=epochs, **STRICT)

    first = finish(trainer("first"))
    assert first.train_step.counters.steps >= 6
    if not simulated_gpu.is_installed():
        assert differences(first, finish(trainer("second"))) == []

    first.checkpoints.remove_except("step", {first.total_steps - 3})  # the last epoch's start
    resumed = trainer("first")
    assert resumed.resume()
    assert differences(first, resumed)
    resumed.run()
    assert differences(first, resumed) == []
    assert resumed.state.curves == first.state.curves


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_every_form_has_a_strict_step(tmp_path, form):
    run = make_trainer(tmp_path, form, precision="bf16", **STRICT)
    assert torch.are_deterministic_algorithms_enabled()
    run.train_step.step(first_micro_batches(run), 1.0)
    assert run.train_step.counters.steps == 1


@pytest.mark.slow
@pytest.mark.parametrize("form", ["u2"] if simulated_gpu.is_installed() else FORMS)
def test_the_gradients_of_long_clips_repeat(form):
    """The runs above have short clips, whose sums CUDA need not share among blocks of threads."""
    use_strict_algorithms()
    model = build(form).cuda().train()
    lengths = [61, 50] if simulated_gpu.is_installed() else [2003, 1517, 860, 50]
    batch = random_batch(lengths, model.config.heads())
    targets = {head: text.to("cuda") for head, text in batch.targets.items()}
    batch = replace(
        batch, features=batch.features.cuda(), lengths=batch.lengths.cuda(), targets=targets
    )

    def gradients():
        torch.manual_seed(1)
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).total
        loss.backward()
        weights = model.named_parameters()
        return {name: weight.grad.cpu() for name, weight in weights if weight.grad is not None}

    first = gradients()
    assert first
    for _ in range(2):
        torch.testing.assert_close(gradients(), first, rtol=0, atol=0)
