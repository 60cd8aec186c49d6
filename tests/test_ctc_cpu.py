"""The compiled CTC loss, against PyTorch's in float64."""

import pytest
import torch
import torch.nn.functional as F

from asrlab.nn.losses.ctc import Tokens, ctc_loss
from asrlab.nn.losses.ctc_cpu import ctc_total


def assert_equals_torch(logits, lengths, targets, blank_id=0):
    logits.requires_grad_()
    loss = ctc_loss(logits.log_softmax(dim=2), lengths, targets, blank_id)
    exact = logits.double().log_softmax(dim=2).transpose(0, 1)
    wanted = F.ctc_loss(exact, targets.ids, lengths, targets.lengths, blank_id, "sum", True)
    wanted = wanted / len(lengths)
    torch.testing.assert_close(loss, wanted.float(), rtol=1e-5, atol=1e-5)
    gradients = [torch.autograd.grad(3 * value, logits)[0] for value in (loss, wanted)]
    torch.testing.assert_close(*gradients, rtol=0, atol=2e-5 * max(1, float(wanted.detach())))


@pytest.mark.parametrize("blank_id", [0, 3])
@pytest.mark.parametrize("sharpness", [0.1, 3, 30, 300])
def test_loss_and_gradient_with_repeats_empty_targets_and_too_few_frames(sharpness, blank_id):
    for _ in range(20):
        ids = torch.randint(3, (6, 9)) + (blank_id == 0)
        targets = Tokens(ids, torch.randint(10, (6,)))
        lengths = torch.randint(1, 21, (6,))
        assert_equals_torch(sharpness * torch.randn(6, 20, 4), lengths, targets, blank_id)


@pytest.mark.parametrize(("blank_bias", "has_the_range"), [(0, True), (4, True), (12, False)])
def test_a_long_clip_takes_logarithms_only_if_it_needs_their_range(blank_bias, has_the_range):
    logits = torch.randn(1, 400, 30)
    logits[..., 0] += blank_bias
    lengths = torch.tensor([400])
    targets = Tokens(torch.randint(1, 30, (1, 150)), torch.tensor([150]))
    total = ctc_total(logits.log_softmax(dim=2), lengths, *targets, 0)
    assert (total is not None) == has_the_range
    assert_equals_torch(logits, lengths, targets)


def test_scores_that_are_not_finite_give_a_loss_that_is_not():
    log_probs = torch.full((1, 5, 3), torch.nan)
    targets = Tokens(torch.tensor([[1, 2]]), torch.tensor([2]))
    assert ctc_loss(log_probs, torch.tensor([5]), targets).isnan()
