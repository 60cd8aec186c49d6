"""Every form's training step, from the audio to the new weights: its waits and its operations."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import trainers
from asrlab.data.alignments import Alignment
from asrlab.models.preparation import PreparationContext
from asrlab.training.distributed import DistributedContext
from forms import FORMS_WITH_SLOW_VARIANTS, SMALL_ZIPFORMER
from step_counts import count_a_step
from trainers import make_trainer

GPU = DistributedContext(torch.device("cuda"))
AUGMENT = {"time_warp_frames": 5, "substitutions": 2}
# The most operations in a step, at the sizes of `forms.py`: about 5% above the count.
MAX_OPERATIONS = {
    "chunk_conformer": 1670,
    "chunk_conformer-published": 1880,
    "conformer_ctc": 800,
    "conformer_ctc-blocks": 1000,
    "conformer_ctc-phones": 1560,
    "conformer_ctc-zipformer": 2020,
    "deepspeech2": 1230,
    "deepspeech2-forward": 1160,
    "deepspeech2-lstm": 420,
    "deepspeech2-rnn": 840,
    "deepspeech2-standard": 460,
    "jasper": 1120,
    "jasper-dense": 1400,
    "pretrained": 620,
    "pretrained-wavlm": 770,
    "transducer": 1060,
    "transducer-causal": 1070,
    "transducer-lstm": 910,
    "u2": 1180,
    "u2-attention": 880,
    "u2-published": 1340,
    "u2-transformer": 850,
    "u2-zipformer": 2290,
}


def gpu_trainer(folder, form, changes=None, **settings):
    settings = {"precision": "bf16", "augment": AUGMENT} | settings
    return make_trainer(folder, form, changes, GPU, **settings)


@pytest.mark.parametrize("form", FORMS_WITH_SLOW_VARIANTS)
def test_a_step_keeps_to_its_waits_and_operations(tmp_path, form):
    counts = count_a_step(gpu_trainer(tmp_path, form))
    picks_frames = form.startswith("chunk_conformer")
    assert counts.waits.total() == picks_frames, counts.waits
    assert set(counts.attention) <= {"efficient"}
    assert counts.operations.total() <= MAX_OPERATIONS[form]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["muon", "novograd", "adam", "adamw", "sgd"])
def test_no_setting_of_the_loop_adds_a_wait(tmp_path, name):
    settings = {
        "optimizer": {"name": name},
        "selection": {"ema": 0.9},
        "training": {"accumulate": 2},
        "precision": "fp16",
    }
    assert not count_a_step(gpu_trainer(tmp_path, "conformer_ctc", **settings)).waits


@pytest.mark.slow
def test_the_published_way_to_train_a_zipformer_adds_no_wait(tmp_path):
    settings = {"optimizer": {"name": "scaled_adam"}, "training": {"consistency": {"weight": 0.2}}}
    changes = {"encoder": SMALL_ZIPFORMER | {"skip_steps": 10}}
    counts = count_a_step(gpu_trainer(tmp_path, "conformer_ctc", changes, **settings))
    assert not counts.waits
    assert counts.operations.total() <= 1460


def test_the_frame_loss_adds_no_wait(tmp_path, monkeypatch):
    states = np.arange(60, dtype=np.int16) // 10
    alignments = {str(number): Alignment([], states) for number in range(len(trainers.TEXTS))}

    def aligned_context(*args, **kwargs):
        return replace(PreparationContext(*args, **kwargs), read_alignments=lambda: alignments)

    monkeypatch.setattr(trainers, "PreparationContext", aligned_context)
    counts = count_a_step(gpu_trainer(tmp_path, "conformer_ctc", {"frame_weight": 1}))
    assert counts.operations["nll_loss_forward"] == 1
    assert not counts.waits


def test_a_frozen_encoder_adds_no_wait_and_keeps_its_variants(tmp_path):
    frozen = {"freeze_front": True, "frozen_layers": 1, "cached_variants": 2}
    run = gpu_trainer(tmp_path, "pretrained", frozen)
    assert not count_a_step(run).waits
    assert run.data.preparer.augmentation_variants == 2
