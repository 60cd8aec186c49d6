"""CTC-CRF on a GPU: the Triton kernels and the plain form, against brute force and the CPU."""

import pytest
import torch

import simulated_gpu
from asrlab.models.batch import pad_targets
from asrlab.nn.crf_graph import DenominatorGraph
from asrlab.nn.losses import crf
from crf_oracle import brute_force_loss, random_ngram

GPU = torch.device("cuda")
needs_real_gpu = pytest.mark.skipif(simulated_gpu.is_installed(), reason="too large to interpret")


@pytest.fixture(params=["kernels", "plain"])
def form(request, monkeypatch):
    """Choose the form, so that the plain one cannot pass in place of the kernels."""
    monkeypatch.setattr(crf._GUARD, "allows", lambda device: request.param == "kernels")


@pytest.mark.usefixtures("form")
@pytest.mark.parametrize(("order", "units", "blank"), [(2, 4, 0), (3, 3, 2), (4, 3, 1)])
def test_the_loss_and_its_gradient_are_those_of_all_paths(order, units, blank):
    ngram = random_ngram(units, order)
    a, b = [unit for unit in range(units) if unit != blank][-2:]
    texts = [[a, b, b], [a, a]]  # the last does not fit its clip
    lengths = [4, 2]
    logits = (2 * torch.randn(2, 5, units)).requires_grad_()
    clips = zip(logits.log_softmax(dim=2), lengths, texts, strict=True)
    wanted = sum(brute_force_loss(x[:n], text, ngram, order, blank, 0.3) for x, n, text in clips)

    graph = DenominatorGraph.from_ngram(ngram, order, blank, GPU)
    targets = pad_targets([{"text": text} for text in texts], GPU)["text"]
    inputs = logits.detach().to(GPU).requires_grad_()
    frames = torch.tensor(lengths).to(GPU)
    with torch.autocast("cuda", torch.float16):
        total = 2 * crf.ctc_crf_loss(inputs.log_softmax(dim=2), frames, targets, graph, 0.3)
    torch.testing.assert_close(total.cpu(), wanted.float(), atol=1e-4, rtol=1e-4)
    (gradient,) = torch.autograd.grad(total, inputs)
    (wanted_gradient,) = torch.autograd.grad(wanted, logits)
    torch.testing.assert_close(gradient.cpu(), wanted_gradient, atol=1e-4, rtol=1e-4)


@pytest.mark.usefixtures("form")
@pytest.mark.parametrize(
    ("units", "lengths"),
    [(6, [5, 3]), pytest.param(80, [500, 320, 1], marks=needs_real_gpu)],
)
def test_several_blocks_of_histories_give_the_cpu_s_results(monkeypatch, units, lengths):
    if units < 10:
        monkeypatch.setattr("asrlab.nn.kernels.crf._LARGEST_BLOCK", 32)
    log_probs = (8 * torch.randn(len(lengths), max(lengths), units)).log_softmax(dim=2)
    results = []
    for device in (GPU, torch.device("cpu")):
        graph = DenominatorGraph.from_ngram(random_ngram(units, 3), 3, 0, device)
        inputs = log_probs.detach().to(device).requires_grad_()
        frames = torch.tensor(lengths).to(device)
        totals = crf.log_denominators(inputs, frames, graph)
        (gradient,) = torch.autograd.grad(
            totals, inputs, torch.arange(1, len(lengths) + 1).to(totals)
        )
        path = crf.viterbi_path(inputs, frames, graph)
        results.append([tensor.cpu() for tensor in (totals, gradient, path)])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
