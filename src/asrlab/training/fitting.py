"""`asrlab bench --fit`: finding the largest `batching.size` that a GPU holds, by trying sizes."""

import gc
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from asrlab.core.errors import AsrlabError
from asrlab.core.progress import progress
from asrlab.data.config import SamplerConfig
from asrlab.nn.devices import describe_device
from asrlab.training.distributed import DistributedContext
from asrlab.training.generated import Workload, generate_examples, read_steps
from asrlab.training.memory import is_out_of_memory
from asrlab.training.step import TrainStep

# Of audio for one process. The host holds it too, and with `training.max_lattice` or a small model
# the search would fill the host's memory before the GPU's.
_MAX_SECONDS = 10_000
_TRIAL_STEPS = 2  # the second runs beside the optimiser's state and the batch before it
_TOLERANCE = 0.02  # the search ends within this share of the largest size
_ADVISED_SHARE = 0.9  # the rest is for fragmentation, and for speech with more tokens
_TOO_MANY_ELEMENTS = ("32-bit index", "32BitIndexMath")  # in the errors of some CUDA kernels
# What a convolution raises if no plan of cuDNN's gets its workspace. A broken install does so too.
_NO_CUDNN_PLAN = "unable to find an engine"


def fit_batch_size(
    workload: Workload, distributed: DistributedContext, clip_seconds: float
) -> dict[str, Any]:
    """Return the largest global batch of clips of `clip_seconds` that trains and validates.

    The clips are played at the slowest of `augment.speeds`. Each rank tries sizes alone, since a
    rank that runs out of memory cannot finish a collective.
    """
    device = distributed.device
    distributed.all_reduce_sum(torch.zeros(1, device=device))  # NCCL now takes its buffers
    slowest = min(1.0, *workload.settings.augment.config.speeds)
    trials = _Trials(workload.at_speed(slowest), distributed, clip_seconds)
    played_seconds = clip_seconds / slowest
    limit = max(1, int(_MAX_SECONDS / played_seconds))
    with progress("trying batch sizes", None):
        own_clips = largest_that_fits(trials.fits, limit)
    (negated_clips,) = distributed.all_reduce_max(-own_clips)
    clips = -negated_clips
    if not clips:
        raise AsrlabError(
            f"the GPU does not hold one clip of {clip_seconds:.1f} s. Lower filters.max_seconds, "
            "set training.recompute, or use a smaller model."
        )
    unit = workload.settings.batching.unit
    clip_size = played_seconds if unit == "seconds" else 1
    advised_clips = max(1, int(_ADVISED_SHARE * clips))
    return {
        "device": describe_device(device),
        "precision": trials.train_step.precision,
        "processes": distributed.size,
        "clip_seconds": clip_seconds,
        "batching_unit": unit,
        "largest_batching_size": max(1, int(distributed.size * clips * clip_size)),
        "advised_batching_size": max(1, int(distributed.size * advised_clips * clip_size)),
        "limited_by": "the device" if clips < limit else "the end of the search",
        "peak_memory_mb": trials.peak_bytes // 10**6,
    }


def largest_that_fits(fits: Callable[[int], bool], limit: int) -> int:
    """Return the largest count up to `limit` that `fits`, within 2%, or 0 if none does.

    It doubles the count until one fails, and then bisects.
    """
    good = 0
    bad = limit + 1
    while bad - good > max(1, _TOLERANCE * good) or good < limit < bad:
        count = (good + bad) // 2
        if bad > limit:  # none has failed yet
            count = min(max(1, 2 * good), limit)
        if fits(count):
            good = count
        else:
            bad = count
    return good


class _Trials:
    """Tries batches on one rank's GPU. `peak_bytes` is the memory of the largest that fitted."""

    def __init__(
        self, workload: Workload, distributed: DistributedContext, clip_seconds: float
    ) -> None:
        self._workload = replace(workload, loader_workers=0)
        self._alone = DistributedContext(distributed.device)
        self._clip_seconds = clip_seconds
        self.train_step = TrainStep(workload.model, workload.settings, self._alone)
        self.peak_bytes = 0
        self._buckets = []  # in place of DDP's, which hold a copy of the gradients at all times
        if distributed.size > 1:
            weights = [weight for weight in workload.model.parameters() if weight.requires_grad]
            self._buckets = [torch.empty_like(weight) for weight in weights]

    def fits(self, count: int) -> bool:
        """Return whether a step on `count` clips, and validation on them, fit in memory."""
        gc.collect()  # a failed trial's traceback can hold its tensors
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        try:
            self._try(count)
        except RuntimeError as error:
            is_too_large = any(text in str(error) for text in _TOO_MANY_ELEMENTS)
            if _NO_CUDNN_PLAN in str(error) and self.peak_bytes:  # a smaller batch has fitted
                is_too_large = True
            if not is_too_large and not is_out_of_memory(error):
                raise
            self._workload.model.zero_grad()
            return False
        self.peak_bytes = max(self.peak_bytes, torch.cuda.max_memory_allocated())
        return True

    def _try(self, count: int) -> None:
        """Allocate all that training allocates for a batch of `count` clips."""
        batching = SamplerConfig(size=count, unit="utterances")
        settings = replace(self._workload.settings, batching=batching)
        workload = replace(self._workload, settings=settings)
        durations = (self._clip_seconds, self._clip_seconds)
        clips = generate_examples(_TRIAL_STEPS * count, durations, workload.vocab_sizes)
        for work in read_steps(workload, clips, self._alone, _TRIAL_STEPS):
            self.train_step.probe_memory(work)
        first_batch, _ = work.batches[0]  # no later micro-batch is larger
        with torch.no_grad(), self.train_step.evaluation_weights():
            workload.model.eval()(first_batch)  # in fp32, as validation runs
