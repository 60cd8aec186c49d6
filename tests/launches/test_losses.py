"""What the losses cost on a GPU, and what they do when a kernel cannot be used."""

import sys

import pytest
import torch
import torch.nn.functional as F

from asrlab.nn.kernels import arcs, guard, transducer
from asrlab.nn.kernels import ctc as ctc_kernels
from asrlab.nn.losses import ctc, lattice
from asrlab.nn.losses import transducer as transducer_losses
from asrlab.nn.losses.ctc import Tokens, ctc_loss
from asrlab.nn.losses.transducer import pruned_rnnt_loss, rnnt_loss
from simulated_gpu import counting

# Each takes logits (batch, time, tokens + 1, units), the counts of frames, and the targets.
LOSSES = {
    "ctc": lambda logits, *rest: ctc_loss(logits[:, :, 0].log_softmax(2), *rest),
    "exact": rnnt_loss,
    "pruned": lambda logits, *rest: sum(
        pruned_rnnt_loss(torch.add, *[(logits[:, :, 0], logits[:, 0])] * 2, *rest, band=2)
    ),
}
# For each guard's module: a loss that asks it, and the kernels' entry point as (module, name).
GUARDED = {
    ctc: ("ctc", ctc_kernels, "ctc_losses"),
    lattice: ("exact", transducer, "forward_backward"),
    transducer_losses: ("exact", arcs, "arc_log_probs"),
}


def example(device, frames=4, tokens=2, units=5, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(1, frames, tokens + 1, units, generator=generator)
    ids = torch.randint(1, units, (1, tokens), generator=generator)
    targets = Tokens(ids, torch.tensor([tokens])).to(device)
    return logits.to(device, dtype).requires_grad_(), torch.tensor([frames]).to(device), targets


def run(loss, logits, frames, targets):
    value = LOSSES[loss](logits, frames, targets).sum()
    return value, *torch.autograd.grad(value, logits)


def assert_equals_the_cpu(loss):
    found = [tensor.cpu() for tensor in run(loss, *example("cuda"))]
    torch.testing.assert_close(found, list(run(loss, *example("cpu"))))


def count(loss, **sizes):
    """Return the counts of a loss and its gradient, once the kernels have checked themselves."""
    run(loss, *example("cuda", frames=1, tokens=1))
    arguments = example("cuda", **sizes)
    with counting() as counts:
        run(loss, *arguments)
    return counts


def renew_guard(monkeypatch, module):
    """Make a module's kernel check itself again at its next use."""
    monkeypatch.setattr(module, "_GUARD", guard.KernelGuard("tested", module._example))


@pytest.fixture
def _strict():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("_strict")
@pytest.mark.parametrize(("loss", "most"), [("ctc", 20), ("exact", 35), ("pruned", 150)])
def test_a_loss_never_waits_and_its_operations_do_not_grow_with_length(loss, most):
    short = count(loss, frames=3, tokens=2)
    long = count(loss, frames=9, tokens=5)
    assert not short.waits
    assert not long.waits
    assert long.operations == short.operations
    assert long.operations["recursion_kernel"]
    assert long.operations.total() <= most


def test_the_exact_loss_needs_little_memory_beyond_the_gradient_of_its_logits():
    sizes = {"frames": 3, "tokens": 1, "units": 1000, "dtype": torch.bfloat16}
    logits, _, _ = example("cpu", **sizes)
    assert count("exact", **sizes).peak_bytes < 1.1 * logits.nbytes


@pytest.mark.parametrize("module", GUARDED, ids=lambda module: module.__name__)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no Triton", "Triton cannot be imported"),
        ("no compiler", "Failed to find C compiler"),
        ("wrong", "its results differ"),
    ],
)
def test_a_faulty_kernel_falls_back_with_one_warning(monkeypatch, caplog, module, fault, message):
    loss, kernels, name = GUARDED[module]
    compute = getattr(kernels, name)

    def cannot_build(*arguments):
        raise RuntimeError("Failed to find C compiler.")

    if fault == "no Triton":
        monkeypatch.delitem(sys.modules, kernels.__name__)
        monkeypatch.setitem(sys.modules, "triton", None)
        # Triton's interpreter imports as it runs, so the other kernels must not.
        for other in GUARDED:
            monkeypatch.setattr(other._GUARD, "allows", lambda *arguments: False)
    elif fault == "no compiler":
        monkeypatch.setattr(kernels, name, cannot_build)
    else:
        monkeypatch.setattr(kernels, name, lambda scores, *rest: compute(1.01 * scores, *rest))
    renew_guard(monkeypatch, module)
    assert_equals_the_cpu(loss)
    assert_equals_the_cpu(loss)
    (warning,) = caplog.messages
    assert message in warning


@pytest.mark.parametrize("module", GUARDED, ids=lambda module: module.__name__)
def test_the_check_passes_while_decoding_and_draws_no_random_numbers(monkeypatch, caplog, module):
    renew_guard(monkeypatch, module)
    random_state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cuda", torch.float16):
        assert module._GUARD.allows(torch.device("cuda", 0))
    assert not caplog.messages
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_lack_of_memory_is_not_held_against_a_kernel():
    errors = [torch.OutOfMemoryError()]

    def example(device):
        if errors:
            raise errors.pop()
        return [torch.ones(1)], [torch.ones(1)]

    kernel_guard = guard.KernelGuard("tested", example)
    with pytest.raises(torch.OutOfMemoryError):
        kernel_guard.allows(torch.device("cuda", 0))
    assert kernel_guard.allows(torch.device("cuda", 0))


@pytest.mark.usefixtures("_strict")
@pytest.mark.parametrize("module", [ctc, lattice], ids=lambda module: module.__name__)
def test_a_text_too_long_for_a_block_falls_back_also_when_strict(monkeypatch, caplog, module):
    loss, _, _ = GUARDED[module]
    renew_guard(monkeypatch, module)
    monkeypatch.setattr(guard, "MAX_TOKENS", 1)
    with counting() as counts:
        assert_equals_the_cpu(loss)
        assert_equals_the_cpu(loss)
    assert not counts.operations["recursion_kernel"]
    (warning,) = caplog.messages
    assert "a text of over 1 tokens" in warning


@pytest.mark.usefixtures("_strict")
@pytest.mark.parametrize(
    "refused",
    [
        lambda x, ids: F.ctc_loss(x.permute(2, 0, 1), ids[:, :1], [4], [1]),
        lambda x, ids: F.nll_loss(x, ids),
        lambda x, ids: F.interpolate(x, 7, mode="linear"),
    ],
)
def test_the_simulated_gpu_refuses_what_cuda_refuses_when_strict(refused):
    x = torch.randn(1, 3, 4, device="cuda", requires_grad=True)
    ids = torch.ones(1, 4, dtype=torch.int64, device="cuda")
    with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
        refused(x, ids).sum().backward()
