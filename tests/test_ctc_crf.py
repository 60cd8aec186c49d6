"""CTC-CRF: its n-gram, loss and best path against brute force, and runs that train with it."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch

from asrlab import AsrlabError
from asrlab.models.batch import pad_targets
from asrlab.models.greedy import ctc_greedy
from asrlab.nn.crf_graph import DenominatorGraph, estimate_ngram
from asrlab.nn.losses.crf import _plain_denominators, ctc_crf_loss, log_denominators, viterbi_path
from asrlab.training.config import CtcCrfConfig, TrainingConfig
from asrlab.training.loss_checks import check_losses, require_few_units
from crf_oracle import all_paths, brute_force_loss, collapse, random_ngram
from forms import CPU, FAMILIES, configure
from trainers import finish, first_micro_batches, make_trainer, stop_at

SHAPES = [(2, 4, 0), (3, 4, 0), (3, 3, 2), (4, 3, 1), (3, 6, 0)]  # order, units and the blank's id


def with_crf(**settings):
    return {"ctc_crf": CtcCrfConfig(enabled=True, **settings)}


@pytest.mark.parametrize("order", [2, 3, 4])
def test_the_ngram_is_witten_bell(order):
    texts = [[1, 2, 3, 1, 2], [2, 2], [], [3, 1, 2, 1]]
    padded = [[0] * (order - 1) + text + [0] for text in texts]
    ngrams = [tuple(text[i : i + order]) for text in padded for i in range(len(text) - order + 1)]

    def probability(history, token):
        lower = probability(history[1:], token) if history else 1 / 5
        seen = Counter(n[-1] for n in ngrams if n[order - 1 - len(history) : -1] == history)
        return (seen[token] + len(seen) * lower) / (seen.total() + len(seen)) if seen else lower

    wanted = [probability(n[:-1], n[-1]) for n in product(range(5), repeat=order)]
    np.testing.assert_allclose(estimate_ngram(texts, 5, order, 0).flatten(), wanted)


@pytest.mark.parametrize("sharpness", [1, 6])  # at 6, the recursions drop many states
@pytest.mark.parametrize(("order", "units", "blank"), SHAPES)
def test_the_loss_and_its_gradient_are_those_of_all_paths(order, units, blank, sharpness):
    torch.manual_seed(0)
    ngram = random_ngram(units, order)
    a, b = [unit for unit in range(units) if unit != blank][-2:]
    texts = [[a, b, a], [b, b], [], [a, a]]  # the last does not fit its clip
    lengths = [4 if units > 4 else 5, 4, 1, 2]
    logits = (sharpness * torch.randn(4, 6, units)).requires_grad_()
    log_probs = logits.log_softmax(dim=2)
    clips = zip(log_probs, lengths, texts, strict=True)
    wanted = (
        sum(brute_force_loss(x[:n], text, ngram, order, blank, 0.3) for x, n, text in clips) / 4
    )
    graph = DenominatorGraph.from_ngram(ngram, order, blank, CPU)
    targets = pad_targets([{"text": text} for text in texts], CPU)["text"]
    loss = ctc_crf_loss(logits.log_softmax(dim=2), torch.tensor(lengths), targets, graph, 0.3)
    torch.testing.assert_close(loss, wanted.float(), atol=1e-5, rtol=1e-5)
    gradients = [torch.autograd.grad(value, logits)[0] for value in (loss, wanted)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("order", "units", "blank"), SHAPES[:-1])
def test_viterbi_finds_the_best_of_all_paths(order, units, blank):
    torch.manual_seed(1)
    ngram = random_ngram(units, order)
    lengths = [5, 5, 5, 4, 4, 4, 3, 1]
    log_probs = (2 * torch.randn(8, 6, units)).log_softmax(dim=2)
    graph = DenominatorGraph.from_ngram(ngram, order, blank, CPU)
    found = viterbi_path(log_probs, torch.tensor(lengths), graph).tolist()
    for path, clip, length in zip(found, log_probs, lengths, strict=True):
        paths, scores = all_paths(clip[:length], ngram, order, blank)
        assert path == [*paths[scores.argmax()], *[blank] * (6 - length)]


def test_long_clips_and_wide_rows_give_the_results_of_the_plain_form():
    torch.manual_seed(0)
    graph = DenominatorGraph.from_ngram(random_ngram(35, 3), 3, 0, CPU)
    log_probs = (5 * torch.randn(2, 200, 35)).log_softmax(dim=2).requires_grad_()
    results = []
    for compute in (log_denominators, _plain_denominators):
        totals = compute(log_probs, torch.tensor([200, 90]), graph)
        results.append([totals, *torch.autograd.grad(totals.sum(), log_probs)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-5)


def test_scores_that_are_not_finite_give_such_a_loss():
    graph = DenominatorGraph.from_ngram(random_ngram(4, 3), 3, 0, CPU)
    log_probs = torch.full((1, 3, 4), torch.nan, requires_grad=True)
    targets = pad_targets([{"text": [1]}], CPU)["text"]
    assert ctc_crf_loss(log_probs, torch.tensor([3]), targets, graph, 0).isnan()
    assert viterbi_path(log_probs, torch.tensor([3]), graph).shape == (1, 3)


@pytest.mark.parametrize("form", [*FAMILIES, "conformer_ctc-phones"])
def test_it_replaces_the_last_block_s_ctc_in_every_family(tmp_path, form):
    trainer = make_trainer(tmp_path, form, training=with_crf(ctc_weight=0.2))
    model = trainer.model.eval()
    crf = trainer._ctc_crf
    batch, _ = first_micro_batches(trainer).batches[0]
    part = "phone_ctc" if form == "chunk_conformer" else "ctc"
    plain = model(batch).parts[part]
    model.ctc_crf = crf
    encoded = model.encode_batch(batch)
    log_probs = model.ctc_log_probs(encoded, crf.head)
    lengths = encoded.of(crf.head).lengths
    targets = batch.targets[crf.head]
    ctc = torch.nn.functional.ctc_loss(
        log_probs.transpose(0, 1), targets.ids, lengths, targets.lengths, reduction="none"
    )
    share = 1 - model.config.encoder.middle_weight if hasattr(model.config, "encoder") else 1
    change = share * (crf.loss(log_probs, lengths, targets) - ctc.mean())
    torch.testing.assert_close(model(batch).parts[part], plain + change, atol=1e-4, rtol=1e-4)

    found = [hypothesis.tokens for hypothesis in ctc_greedy(model, encoded, crf.head)]
    assert found == [collapse(path, 0) for path in crf.best_path(log_probs, lengths).tolist()]


def test_it_starts_on_time_and_runs_resume_and_continue_to_the_same_bytes(tmp_path):
    def trainer(name, **training):
        local = {"keep_last": 2}
        return make_trainer(tmp_path / name, "conformer_ctc", local=local, training=training)

    def weights(run):
        return [weight.numpy().tobytes() for weight in run.chosen_weights()[0].values()]

    crf = with_crf(start=0.5)
    whole = finish(trainer("whole", **crf))
    plain = finish(trainer("plain"))
    assert whole.state.curves[0] == plain.state.curves[0]
    assert weights(whole) != weights(plain)
    stop_at(trainer("stopped", **crf), 4)
    assert weights(finish(trainer("stopped", **crf))) == weights(whole)
    continued = trainer("continued", **crf)
    continued.continue_from(plain.checkpoints.path("step", 3))
    continued.run()
    assert weights(continued) == weights(whole)
    assert continued.state.curves == whole.state.curves


def test_models_that_it_does_not_suit_are_refused():
    def check(form, **settings):
        check_losses(TrainingConfig(**with_crf(**settings)), configure(form), align=False)

    with pytest.raises(AsrlabError, match=r"no CTC head\. Give its family a ctc_weight"):
        check("u2-attention")
    with pytest.raises(AsrlabError, match="no CTC head named text"):
        check("conformer_ctc-phones", head="text")
    with pytest.raises(AsrlabError, match=r"200 units, and order 3 allows 128\. Set .*order to 2"):
        require_few_units(CtcCrfConfig(), "text", 200)
    with pytest.raises(AsrlabError, match=r"5000 units.*phones or characters"):
        require_few_units(CtcCrfConfig(), "text", 5000)
