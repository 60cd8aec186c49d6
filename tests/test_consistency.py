"""Consistency-regularised CTC: its two views, and its loss against a plain reference."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Categorical, kl_divergence

from asrlab import AsrlabError
from asrlab.models.batch import Batch, pad_targets
from asrlab.project.recipes import compose
from asrlab.stages.params import parse_entries, parse_params
from forms import FAMILIES, SMALL_ZIPFORMER, build
from trainers import first_epoch, first_micro_batches, make_trainer

CONSISTENCY = {"consistency": {"weight": 0.2, "warmup_steps": 2}}


def plain_cr_ctc(model, views, text):
    """Return the mean CTC loss and the mean divergence of one clip's two views, each run alone."""
    both = []
    for view in views:
        encoded = model.encode(view[None], torch.tensor([len(view)]))
        both.append(model.ctc_log_probs(encoded, "text")[0])
    ctc = divergence = 0
    for own, other in (both, both[::-1]):
        ctc += F.ctc_loss(own, torch.tensor(text), (len(own),), (len(text),), reduction="sum") / 2
        target = Categorical(logits=other.detach())
        divergence += kl_divergence(target, Categorical(logits=own)).sum() / 2
    return ctc, divergence


@pytest.mark.parametrize(
    ("form", "encoder", "ctc_weight"),
    [("conformer_ctc", {}, 1), ("conformer_ctc", SMALL_ZIPFORMER, 1), ("transducer", {}, 0.5)],
)
def test_the_loss_and_its_gradient_equal_a_plain_reference(form, encoder, ctc_weight):
    model = build(form, changes={"encoder": encoder | {"middle_weight": 0}}).eval()
    model.ctc.weight.data *= 4  # so that the views disagree
    texts = [[1, 2, 2], [3]]
    clips = [torch.randn(2, frames, 40) for frames in (70, 41)]
    rows = [clip[view] for view in (0, 1) for clip in clips]
    features = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    targets = pad_targets([{"text": text} for text in texts * 2], "cpu")
    batch = Batch(features, torch.tensor([70, 41] * 2), targets)
    found = model(replace(batch, consistency_weight=0.2))

    each = [plain_cr_ctc(model, views, text) for views, text in zip(clips, texts, strict=True)]
    ctc, divergence = (sum(values) / 2 for values in zip(*each, strict=True))
    without = model(batch)
    wanted = without.total + ctc_weight * (ctc - without.parts["ctc"]) + 0.2 * divergence
    assert divergence > 0.05
    torch.testing.assert_close(found.parts["consistency"], divergence, rtol=1e-4, atol=0)
    torch.testing.assert_close(found.parts["ctc"], ctc, rtol=1e-4, atol=0)
    torch.testing.assert_close(found.total, wanted, rtol=1e-4, atol=0)
    weights = list(model.parameters())
    gradients = (torch.autograd.grad(loss, weights) for loss in (found.total, wanted))
    ours, plain = (torch.cat([part.flatten() for part in parts]) for parts in gradients)
    assert (ours - plain).norm() < 1e-4 * plain.norm()


def test_the_views_of_a_clip_differ_only_in_their_masks(tmp_path):
    augment = {"speeds": [0.9, 1.1], "time_warp_frames": 10, "substitutions": 2}
    settings = {"dither": 0, "augment": augment}
    ((plain, _),) = first_micro_batches(make_trainer(tmp_path, **settings)).batches
    steps = first_epoch(make_trainer(tmp_path, training=CONSISTENCY, **settings))
    batches = [work.batches[0][0] for work in steps]
    assert [batch.consistency_weight for batch in batches] == [0.1, 0.2, 0.2]
    assert plain.consistency_weight == 0
    assert batches[0].lengths.tolist() == plain.lengths.tolist() * 2
    assert batches[0].targets["text"].ids.tolist() == plain.targets["text"].ids.tolist() * 2
    first, second = batches[0].features.chunk(2)
    torch.testing.assert_close(first, plain.features)
    in_both = (first != 0) & (second != 0)
    assert in_both.float().mean() > 0.3
    torch.testing.assert_close(first[in_both], second[in_both])
    assert ((first == 0) != (second == 0)).flatten(1).any(dim=1).all()


@pytest.mark.parametrize("form", [*FAMILIES, "conformer_ctc-phones"])
def test_every_family_takes_a_step_with_it(form, tmp_path):
    run = make_trainer(tmp_path, form, training=CONSISTENCY | {"accumulate": 2})
    values = run.train_step.step(first_micro_batches(run), 0.1)
    assert run.train_step.counters.steps == 1
    assert values["consistency"] > 0


def test_a_model_without_ctc_is_refused():
    overrides = ["training.consistency.weight=0.02", "model=transducer"]
    parse_entries(parse_params(compose("default", overrides)))
    with pytest.raises(AsrlabError, match=r"training\.consistency: the model has no CTC head"):
        parse_entries(parse_params(compose("librispeech_transducer", overrides)))
