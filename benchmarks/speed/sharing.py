"""The speed of training on all cores beside one busy process, as a share of its speed alone."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from asrlab.models.base import build_model
from asrlab.models.config import family_config
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import MicroBatches
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep
from speed.networks import CPU, MELS, random_batch, spread_out
from speed.timing import Row, seconds

_FAMILY = "conformer_ctc"
_STEPS = 10
_ROUNDS = 3
_BUSY_PROGRAM = "print(flush=True)\nwhile True: pass"


def sharing_rows() -> Iterator[Row]:
    """Yield the share of its speed that a training step at the default size keeps."""
    model = build_model(_FAMILY, family_config(_FAMILY, {}), MELS, {"text": 100})
    train_step = TrainStep(model, TrainingSettings(1, 1e-4, 1), DistributedContext(CPU))
    durations = spread_out(6)
    work = MicroBatches([(random_batch(durations, 100), 1.0)], len(durations), sum(durations))

    def measure_rate() -> float:
        elapsed = seconds(lambda: [train_step.step(work, 1.0) for _ in range(_STEPS)])
        return _STEPS * work.seconds / elapsed

    measure_rate()  # to warm up
    alone = []
    beside = []
    for _ in range(_ROUNDS):
        alone.append(measure_rate())
        with _busy_process():
            beside.append(measure_rate())
    shares = [shared / full for shared, full in zip(beside, alone, strict=True)]
    yield Row(
        "Training beside one busy process",
        "its speed alone",
        statistics.median(shares),
        target=0.4,
        spread=(min(shares), max(shares)),
        details={
            "audio_seconds_per_second": statistics.median(beside),
            "alone_audio_seconds_per_second": statistics.median(alone),
        },
    )


@contextmanager
def _busy_process() -> Iterator[None]:
    """Keep one process computing during the block."""
    with subprocess.Popen([sys.executable, "-c", _BUSY_PROGRAM], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            process.stdout.readline()  # it has started
            yield
        finally:
            process.kill()
