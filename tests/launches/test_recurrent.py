"""What a forward and backward pass through a recurrent layer costs, by the length of its input."""

from typing import get_args

import pytest
import torch

from asrlab.models.transducer.predictors import LstmPredictor
from asrlab.nn.config import Cell
from asrlab.nn.recurrent import build_recurrent_layer
from forms import configure
from simulated_gpu import counting

OPERATIONS_PER_FRAME = {"lstm": 0, "standard_gru": 0, "rnn": 4, "gru": 12}
WIDTH = 96


def count_pass(run, dtype):
    with counting() as counts:
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            outputs = run()
        outputs.sum().backward()
    assert not counts.waits
    return counts


def count_layer(cell, frames, dtype):
    """Count a pass of a bidirectional layer, whose input has the type that autocast gives it."""
    layer = build_recurrent_layer(cell, WIDTH, WIDTH, bidirectional=True).cuda()
    x = torch.randn(2, frames, WIDTH, dtype=dtype, device="cuda", requires_grad=True)
    lengths = torch.tensor([frames, 2], device="cuda")
    return count_pass(lambda: layer(x, lengths), dtype)


@pytest.mark.parametrize("cell", get_args(Cell))
def test_operations_for_each_frame(cell):
    short = count_layer(cell, 3, torch.bfloat16).operations.total()
    long = count_layer(cell, 13, torch.bfloat16).operations.total()
    assert long - short == 10 * OPERATIONS_PER_FRAME[cell]


@pytest.mark.parametrize("cell", get_args(Cell))
def test_autocast_needs_no_more_memory_than_fp32(cell):
    """The recurrent weights outweigh a frame here 48 times, as a cast for each frame would show."""
    limit = count_layer(cell, 30, torch.float32).peak_bytes
    assert count_layer(cell, 30, torch.bfloat16).peak_bytes <= limit
    assert count_layer(cell, 30, torch.float16).peak_bytes <= limit


def test_the_lstm_predictor_is_one_call_for_any_text():
    config = configure("transducer-lstm")
    totals = []
    for tokens in (2, 20):
        predictor = LstmPredictor(config).cuda()
        embedded = torch.randn(2, tokens, config.embedding, device="cuda")
        counts = count_pass(lambda: predictor(embedded, None)[0], torch.bfloat16)  # noqa: B023
        assert counts.operations["cudnn_rnn"] == 1
        totals.append(counts.operations.total())
    assert totals[0] == totals[1]
