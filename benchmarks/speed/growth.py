"""Time and memory at ten times the usual size, over those at the usual size."""

import statistics
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

from asrlab.models.base import build_model
from asrlab.models.config import family_config
from asrlab.scoring.errors import score
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import MicroBatches as Step
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep
from speed.basics import text_pairs
from speed.networks import CPU, MELS, random_batch, spread_out
from speed.searches import generated_task, our_search
from speed.timing import MicroBatches, Row, in_turns, peak_megabytes

_LEAST_MEGABYTES = 5  # smaller rises are the allocator's noise


def growth_rows() -> Iterator[Row]:
    for name in ("conformer_ctc", "transducer"):
        model = build_model(name, family_config(name, {}), MELS, {"text": 100})
        step = TrainStep(model, TrainingSettings(1, 1e-4, 1), DistributedContext(CPU)).step
        batches = (random_batch(spread_out(6) * times, 100) for times in (1, 10))
        steps = [partial(step, Step([(batch, 1.0)], 1, 0), 1) for batch in batches]
        yield from _rows(f"{name} step, 10x the batch", steps)
    with tempfile.TemporaryDirectory() as folder:
        task = generated_task(Path(folder), 100)
        search = our_search(task)
    clips = [torch.cat(list(task.log_probs[:count])) for count in (10, 100)]
    yield from _rows("CTC beam, 10x the frames", [partial(search, clip) for clip in clips])
    pairs = text_pairs(50_000)
    sets = [
        [{str(i): p[side] for i, p in enumerate(pairs[:n])} for side in (0, 1)]
        for n in (5000, None)
    ]
    yield from _rows("Scoring, 10x the pairs", [partial(score, *texts) for texts in sets])


def _rows(name: str, works: Sequence[MicroBatches]) -> Iterator[Row]:
    times = [statistics.median(own) for own in in_turns(works, 3)]
    memory = [max(_LEAST_MEGABYTES, peak_megabytes(work)) for work in works]
    for kind, (usual, large) in {"time": times, "memory": memory}.items():
        details = {"usual": usual, "large": large}
        yield Row(f"{name}: {kind}", "usual size", large / usual, 10, True, None, details)
