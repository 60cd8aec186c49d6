"""A GPU gives a batch the augmentation that a CPU gives it, and does that work itself."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from asrlab.data.source import SourcePosition
from asrlab.training.device_effects import finish_on_device
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import TrainLoader
from noisy_rooms import generated_sounds, noisy_rooms, request_of  # noqa: F401
from trainers import RATE, NoiseReader, make_trainer

pytestmark = pytest.mark.usefixtures("generated_sounds")

GPU = torch.device("cuda")
LENGTHS = [1, 40, 127, 4001, 16000, *range(7000, 7025)]


def assert_same_as_on_a_cpu(augment, workers=0):
    reader = NoiseReader(Path(), RATE, workers)
    request = request_of(LENGTHS)
    wanted = reader.read_batch(request, augment)
    (audio,) = reader.prefetch([request], GPU, augment)
    samples, lengths = finish_on_device(audio, RATE, GPU)
    assert samples.is_cuda
    assert lengths.tolist() == audio.lengths.tolist() == wanted.lengths.tolist()
    torch.testing.assert_close(samples.cpu(), wanted.samples, atol=1e-5, rtol=0)
    for row, length in zip(samples.cpu(), wanted.lengths, strict=True):
        assert not row[length:].any()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"speeds": [1.0], "chances": {"gain": 0}},
        {"speeds": [0.5, 0.97, 1.37, 2]},
        {"speeds": [0.9137, 1.1]},  # the first is left to the host
        {"shift_ms": [-5, 5], "chances": {"shift": 0.5}},
        {"resample_rates": [8000], "level_db": -20, "chances": {"level": 0.3}},
        {"chances": {"noise": 0, "impulse": 0}},
    ],
    ids=str,
)
def test_the_samples_are_those_of_a_cpu(settings):
    assert_same_as_on_a_cpu(noisy_rooms(**settings))


def test_a_worker_process_and_tf32_change_no_sample():
    matmul = torch.backends.cuda.matmul
    usual_precision = matmul.fp32_precision
    matmul.fp32_precision = "tf32"
    try:
        assert_same_as_on_a_cpu(noisy_rooms(), workers=1)
    finally:
        matmul.fp32_precision = usual_precision


def test_the_host_only_reads_and_pads():
    reader = NoiseReader(Path(), RATE)
    request = request_of(LENGTHS)
    (audio,) = reader.prefetch([request], GPU, noisy_rooms())
    assert audio.samples.equal(reader.read_batch(request).samples)
    assert 0 < len(audio.deferred.rooms.rows) < len(request)
    assert 0 < len(audio.deferred.noises.rows) < len(request)


def test_a_loader_that_starts_in_mid_epoch_gives_the_same_bytes(tmp_path):
    distributed = DistributedContext(GPU)
    trainer = make_trainer(tmp_path, "conformer_ctc", distributed=distributed)
    source = trainer.data.source
    settings = replace(trainer.settings, augment=noisy_rooms())
    loader = TrainLoader(source.reader, trainer.data.preparer, settings, distributed)

    def features_from(step):
        steps = loader.read(source.steps(SourcePosition(batch=step)), step)
        return [work.batches[0][0].features.cpu() for work in steps]

    torch.testing.assert_close(features_from(1), features_from(0)[1:], atol=0, rtol=0)
