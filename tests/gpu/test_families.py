"""Every family learns on a GPU, and computes there what it computes on a CPU."""

import pytest
import torch

from asrlab.models.greedy import greedy
from asrlab.training.distributed import DistributedContext
from forms import FAMILIES, FORMS
from trainers import first_micro_batches, make_trainer

GPU = DistributedContext(torch.device("cuda"))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("form", FAMILIES)
def test_every_family_learns_in_every_precision(tmp_path, form, precision):
    run = make_trainer(tmp_path, form, distributed=GPU, precision=precision, epochs=15, workers=1)
    run.run()
    assert run.train_step.counters.steps >= 25
    assert not run.train_step.counters.skipped
    assert run.state.curves[-1]["dev_loss"] < run.state.curves[0]["dev_loss"]


@pytest.mark.parametrize("form", FORMS)
def test_cpu_and_gpu_agree(tmp_path, form, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    results = []
    for distributed in (None, GPU):
        run = make_trainer(tmp_path, form, distributed=distributed, dither=0)
        batch, _ = first_micro_batches(run).batches[0]
        model = run.model.eval()
        with torch.no_grad():
            encoded = model.encode(batch.features, batch.lengths)
            loss = model.losses(encoded, batch).total
            found = greedy(model, encoded)
        results.append((encoded.clip(0).frames.cpu(), loss.cpu(), [best.tokens for best in found]))
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-3)


def test_strict_runs_repeat_and_resume(tmp_path):
    runs = [make_trainer(tmp_path / n, distributed=GPU, training={"strict": True}) for n in "aba"]
    try:
        runs[0].run()
        runs[1].run()
        runs[0].checkpoints.remove_except("step", {3})
        assert runs[2].resume()
        runs[2].run()
    finally:
        torch.use_deterministic_algorithms(False)
    for run in runs[1:]:
        torch.testing.assert_close(
            run.train_step.state(), runs[0].train_step.state(), rtol=0, atol=0
        )
