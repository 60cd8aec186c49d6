"""Whisper's training step on the simulated GPU, from the audio to the new weights."""

import pytest
import torch

from step_counts import count_a_step
from tiny_whisper import write_tiny_whisper
from whisper_trainers import whisper_trainer


@pytest.mark.parametrize("changes", [{"lora": {"rank": 4}}, {"language": None}])
def test_a_step_never_waits(tmp_path, changes):
    checkpoint = write_tiny_whisper(tmp_path / "whisper", seconds=3)
    run = whisper_trainer(tmp_path, checkpoint, changes, 30, torch.device("cuda"), precision="bf16")
    counts = count_a_step(run)
    assert not counts.waits
