"""What CTC-CRF and the frame loss cost on a GPU."""

import numpy as np
import pytest
import torch

from asrlab.data.alignments import Alignment
from asrlab.models.batch import pad_targets
from asrlab.nn.crf_graph import DenominatorGraph
from asrlab.nn.kernels import guard
from asrlab.nn.losses import crf
from asrlab.training.config import CtcCrfConfig
from asrlab.training.distributed import DistributedContext
from crf_oracle import random_ngram
from simulated_gpu import counting
from step_counts import count_a_step
from trainers import make_trainer

GPU = torch.device("cuda")


def count_the_loss(frames):
    graph = DenominatorGraph.from_ngram(random_ngram(4, 3), 3, 0, GPU)
    logits = torch.randn(1, frames, 4).to(GPU).requires_grad_()
    lengths = torch.tensor([frames]).to(GPU)
    targets = pad_targets([{"text": [1, 2, 1][: frames // 2]}], GPU)["text"]
    with counting() as counts:
        crf.ctc_crf_loss(logits.log_softmax(dim=2), lengths, targets, graph, 0.1).backward()
    return counts


def test_the_loss_never_waits_and_its_operations_do_not_grow_with_length():
    count_the_loss(2)  # the kernels check themselves
    short = count_the_loss(4)
    long = count_the_loss(7)
    assert not long.waits
    assert long.operations == short.operations
    assert long.operations["forward_kernel"] == long.operations["backward_kernel"] == 1
    assert long.operations.total() <= 70


def test_faulty_kernels_give_way_to_the_plain_form_which_does_not_wait(monkeypatch, caplog):
    def wrong(graph, probs, lengths, needs_gradient):
        return probs.sum(dim=(1, 2)), probs

    monkeypatch.setattr("asrlab.nn.kernels.crf.forward_backward", wrong)
    monkeypatch.setattr(crf, "_GUARD", guard.KernelGuard("tested", crf._example))
    count_the_loss(2)
    counts = count_the_loss(4)
    assert counts.operations["bmm"]
    assert not counts.waits
    (warning,) = caplog.messages
    assert "its results differ" in warning


@pytest.mark.slow
def test_a_step_with_both_losses_does_not_wait(tmp_path):
    alignments = {str(clip): Alignment([], np.arange(60, dtype=np.int16)) for clip in range(7)}
    run = make_trainer(
        tmp_path,
        "conformer_ctc",
        distributed=DistributedContext(GPU),
        alignments=alignments,
        precision="bf16",
        training={"frame_weight": 0.1, "ctc_crf": CtcCrfConfig(enabled=True, order=2)},
    )
    run.model.ctc_crf = run._ctc_crf
    counts = count_a_step(run)
    assert not counts.waits
    assert counts.operations["backward_kernel"] == counts.operations["nll_loss_forward"] == 1
    assert counts.operations.total() <= 870
