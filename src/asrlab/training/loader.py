"""From a source's planned steps to the micro-batches that the model is run on.

Every random draw derives from the run's seed and the step's number, so neither resuming nor the
number of loader workers changes a result.
"""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import torch

from asrlab.core.seeds import derive_seed
from asrlab.data.dataset import AudioReader, AudioRequest, FetchedRequest
from asrlab.data.examples import TrainingItem, lattice_size
from asrlab.data.source import PlannedStep
from asrlab.models.batch import Batch
from asrlab.models.preparation import AudioBatch, BatchPreparer
from asrlab.training.device_effects import finish_on_device
from asrlab.training.distributed import DistributedContext
from asrlab.training.settings import TrainingSettings


class MicroBatches(NamedTuple):
    """One rank's work in an optimiser step."""

    batches: list[tuple[Batch, float]]  # each with the weight of its mean loss in the step's loss
    clips: int  # in the global batch
    seconds: float  # of audio in the global batch
    waited: float = 0.0  # seconds that the loop waited for the audio
    cursor: Any = None  # where the source stands after this step
    earlier_steps: int = 0  # of the run, skipped ones included


class _MicroBatchPlan(NamedTuple):
    """A micro-batch whose audio is still to be read."""

    views: list[TrainingItem]  # one for each row
    global_rows: list[int]  # for each view, its item's row in the global batch
    weight: float  # of its mean loss in the step's loss


def seed_torch(device: torch.device, *names: object) -> None:
    """Seed torch's generators for the CPU and for `device` from `names`."""
    seed = derive_seed(*names)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def split_into_micro_batches(
    items: Sequence[TrainingItem], count: int, max_lattice: float | None
) -> list[range]:
    """Deal the indices of `items` into `count` micro-batches, or more if `max_lattice` needs it.

    No micro-batch is empty, so there are fewer if the items run out.
    """
    if max_lattice:
        lattice_per_item = max(1, lattice_size(items) / len(items))
        items_per_batch = max(1, max_lattice // lattice_per_item)
        count = max(count, math.ceil(len(items) / items_per_batch))
    return [range(first, len(items), count) for first in range(min(count, len(items)))]


def _request_audio(views: Sequence[TrainingItem], step: PlannedStep) -> AudioRequest:
    """Return the request for a micro-batch of `step`, with any audio that has been fetched."""
    request = FetchedRequest(([part.audio for part in view.parts], view.seed) for view in views)
    if step.fetched:
        ids = (part.utterance.id for view in views for part in view.parts)
        request.members = [step.fetched[clip_id] for clip_id in ids if clip_id in step.fetched]
    return request


class TrainLoader:
    """Reads the audio of planned steps ahead of the loop, and has the family prepare it."""

    def __init__(
        self,
        reader: AudioReader,
        preparer: BatchPreparer,
        settings: TrainingSettings,
        distributed: DistributedContext,
    ) -> None:
        self._reader = reader
        self._preparer = preparer
        self._settings = settings
        self._distributed = distributed

    def read(self, steps: Iterable[PlannedStep], first_step: int) -> Iterator[MicroBatches]:
        """Yield the micro-batches of each step. `first_step` is the count of earlier steps.

        Before each step it also seeds torch, which decides dither and dropout.
        """
        device = self._distributed.device
        # The reader runs ahead. These are the steps that it has begun and the loop has not.
        begun: deque[tuple[PlannedStep, list[_MicroBatchPlan]]] = deque()

        def requests() -> Iterator[AudioRequest]:
            for step in steps:
                plans = self._plan_micro_batches(step)
                begun.append((step, plans))
                for plan in plans:
                    yield _request_audio(plan.views, step)

        audio = self._reader.prefetch(requests(), device, self._settings.augment)
        wait_start = time.monotonic()
        for number, first_audio in enumerate(audio, first_step):
            step, plans = begun.popleft()
            step_audio = [first_audio, *islice(audio, len(plans) - 1)]
            waited = time.monotonic() - wait_start

            seed_torch(device, self._settings.seed, "step", number, self._distributed.rank)
            shared_seed = derive_seed(self._settings.seed, "text", number)
            batches = []
            for plan, host_audio in zip(plans, step_audio, strict=True):
                samples, lengths = finish_on_device(host_audio, self._reader.rate, device)
                inputs = AudioBatch(
                    plan.views,
                    samples,
                    lengths,
                    shared_seed,
                    plan.global_rows,
                    step.global_items,
                    host_audio.lengths,
                )
                batches.append((self._prepare(inputs, number + 1), plan.weight))
            yield MicroBatches(
                batches, step.global_items, step.global_seconds, waited, step.cursor, number
            )
            wait_start = time.monotonic()

    def _prepare(self, audio: AudioBatch, step: int) -> Batch:
        """Return a micro-batch of optimiser `step`, with each row twice if consistency applies."""
        consistency = self._settings.training.consistency
        if not consistency.weight:
            return self._preparer.training_batch(audio)
        batch = self._preparer.training_batch(audio.with_second_views())
        return replace(batch, consistency_weight=consistency.weight_at(step))

    def _plan_micro_batches(self, step: PlannedStep) -> list[_MicroBatchPlan]:
        """Deal a step's items into micro-batches, and expand each item into its views."""
        config = self._settings.training
        plans = []
        for indices in split_into_micro_batches(step.items, config.accumulate, config.max_lattice):
            plan = _MicroBatchPlan([], [], step.item_weight * len(indices))
            for index in indices:
                for view in self._preparer.views(step.items[index]):
                    plan.views.append(view)
                    plan.global_rows.append(step.rows[index])
            plans.append(plan)
        return plans
