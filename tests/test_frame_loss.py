"""The frame loss of `training.frame_weight`, in every family."""

import numpy as np
import pytest
import torch

from asrlab import AsrlabError
from asrlab.data.alignments import Alignment
from asrlab.training.config import TrainingConfig
from asrlab.training.loss_checks import check_losses
from forms import FAMILIES, SIZES, build, configure
from trainers import finish, first_micro_batches, make_trainer, stop_at

# Each clip's states rise from 0 to 199, which is more than `frame_classes` has by default.
ALIGNMENTS = {str(clip): Alignment([], np.arange(200, dtype=np.int16)) for clip in range(7)}
FROZEN = {"freeze_front": True, "frozen_layers": 1, "cached_variants": 2}


def frame_trainer(folder, form, changes=None):
    training = {"frame_weight": 0.5}
    return make_trainer(folder, form, changes, alignments=ALIGNMENTS, training=training)


@pytest.mark.parametrize(
    ("form", "changes"), [*((family, None) for family in FAMILIES), ("pretrained", FROZEN)]
)
def test_each_frame_learns_the_state_at_its_own_time(tmp_path, form, changes):
    trainer = frame_trainer(tmp_path, form, changes)
    model = trainer.model.eval()
    batch, _ = first_micro_batches(trainer).batches[0]
    outputs = []

    def keep_logits(layer, inputs, logits):
        logits.retain_grad()
        outputs.append(logits)

    model.frame_loss.output.register_forward_hook(keep_logits)
    losses = model(batch)
    losses.total.backward()
    (logits,) = outputs
    assert logits.shape[2] == 200
    # The gradient of a cross-entropy is lowest at the target, and 0 where there is none.
    for gradient, length in zip(logits.grad, model.encode_batch(batch).lengths, strict=True):
        assert not gradient[length:].any()
        targets = gradient[: length - 1].argmin(dim=1)
        times = (torch.arange(length - 1) + 0.5) / length
        assert (targets / 200 - times).abs().max() < 1.5 / length
    model.frame_loss = None
    torch.testing.assert_close(losses.total, model(batch).total + 0.5 * losses.parts["frame"])


def test_its_layer_is_in_checkpoints_and_not_in_the_model(tmp_path):
    whole, _ = finish(frame_trainer(tmp_path / "whole", "jasper")).chosen_weights()
    stop_at(frame_trainer(tmp_path / "stopped", "jasper"), 2)
    resumed, _ = finish(frame_trainer(tmp_path / "stopped", "jasper")).chosen_weights()
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert whole.keys() == build("jasper", SIZES).state_dict().keys()


def test_it_needs_alignments_and_excludes_the_family_s_own():
    training = TrainingConfig(frame_weight=0.1)
    with pytest.raises(AsrlabError, match="set align to true"):
        check_losses(training, configure("u2"), align=False)
    with pytest.raises(AsrlabError, match="own frame_weight is set too"):
        check_losses(training, configure("conformer_ctc", {"frame_weight": 0.1}), align=True)
