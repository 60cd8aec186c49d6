"""Whisper's training step on the simulated GPU, from the audio to the new weights."""

import pytest
import torch

from simulated_gpu import counting
from tiny_whisper import write_tiny_whisper
from trainers import first_epoch
from whisper_trainers import whisper_trainer


@pytest.mark.parametrize("changes", [{"lora": {"rank": 4}}, {"language": None}])
def test_a_step_never_waits(tmp_path, changes):
    checkpoint = write_tiny_whisper(tmp_path / "whisper", seconds=3)
    run = whisper_trainer(tmp_path, checkpoint, changes, 30, torch.device("cuda"), precision="bf16")
    steps = first_epoch(run)
    run.train_step.step(next(steps), 1)
    with counting() as counts:
        values = run.train_step.step(next(steps), 1)
    assert values["loss"].isfinite()
    assert not counts.waits
