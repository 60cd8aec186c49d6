"""What augmenting waveforms costs on a GPU: no wait, few operations and few plans of cuFFT."""

from pathlib import Path

import numpy as np
import pytest
import torch

from asrlab.training.device_effects import finish_on_device
from noisy_rooms import generated_sounds, noisy_rooms, request_of  # noqa: F401
from simulated_gpu import counting
from trainers import RATE, NoiseReader

pytestmark = pytest.mark.usefixtures("generated_sounds")

GPU = torch.device("cuda")


def cost(lengths, augment, first_seed=0):
    audio = NoiseReader(Path(), RATE).read_batch_deferring(request_of(lengths, first_seed), augment)
    with counting() as counts:
        finish_on_device(audio, RATE, GPU)
    return counts


def test_no_wait_and_no_more_operations_for_a_larger_batch():
    augment = noisy_rooms()
    assert not cost([2000] * 10, augment).waits  # this batch also sends the speeds' filters
    small = cost([2000] * 10, augment)
    large = cost([9000] * 40, augment)
    assert not large.waits
    assert large.operations.total() == small.operations.total() <= 100


def test_batches_of_many_shapes_have_few_shapes_of_fft(monkeypatch):
    shapes = set()
    irfft = torch.fft.irfft

    def recording_irfft(spectrum, n):
        shapes.add((len(spectrum), n))
        return irfft(spectrum, n=n)

    monkeypatch.setattr(torch.fft, "irfft", recording_irfft)
    augment = noisy_rooms(speeds=[1.0], chances={"impulse": 1, "noise": 0})
    for length in np.linspace(4000, 24000, 20, dtype=int):
        cost([length] * (96000 // length), augment)
    assert 1 <= len(shapes) <= 6
