"""The warning that a global batch is too small for the processes that split it."""

import math
import statistics
from collections.abc import Sequence

from asrlab.core.console import log
from asrlab.data.batching import plan_epoch
from asrlab.training.distributed import DistributedContext
from asrlab.training.settings import TrainingSettings

_MAX_IDLE_SHARE = 0.1  # of the ranks, on average, that may have no clip in a step
# Seconds of audio for each GPU in a step. Both are estimates: launching a step's operations takes
# some tens of milliseconds, in which a large GPU can train on some hundreds of seconds.
_MIN_GPU_SECONDS = 100
_ADVISED_GPU_SECONDS = 200


def warn_of_idle_ranks(
    durations: Sequence[float], settings: TrainingSettings, distributed: DistributedContext
) -> None:
    """Warn, with the `batching.size` to use, if ranks get no clip, or GPUs too little audio.

    `durations` are those of the training clips, in seconds.
    """
    ranks = distributed.size
    if ranks == 1 or not distributed.is_rank_zero:
        return
    batching = settings.batching
    on_gpus = distributed.device.type == "cuda"
    advised = _advised_size(durations, settings, ranks, on_gpus)
    if advised <= batching.size:
        return
    batches = plan_epoch(durations, batching, settings.seed, epoch=1)  # SortaGrad has ended
    idle_share = statistics.fmean(max(0, ranks - len(batch)) for batch in batches) / ranks
    global_seconds = statistics.fmean(sum(durations[clip] for clip in batch) for batch in batches)
    rank_seconds = global_seconds / ranks
    if idle_share > _MAX_IDLE_SHARE:
        problem = f"{idle_share:.0%} of them have no clip in an average step"
    elif on_gpus and rank_seconds < _MIN_GPU_SECONDS:
        problem = f"each GPU gets {rank_seconds:.0f} s of audio in a step, and will mostly wait"
    else:
        return
    message = (
        f"{ranks} processes split batching.size ({batching.size:g} {batching.unit}), so {problem}. "
        f"Use fewer processes, or batching.size={advised}, which takes fewer steps and may need "
        "another lr."
    )
    if on_gpus:
        message += " `asrlab bench --fit` finds the largest size that the GPUs hold."
    log.warning("%s", message)


def _advised_size(
    durations: Sequence[float], settings: TrainingSettings, ranks: int, on_gpus: bool
) -> int:
    """Return a `batching.size` that gives every rank a clip, and every GPU enough audio."""
    rank_seconds = _ADVISED_GPU_SECONDS if on_gpus else 0
    if settings.batching.unit == "utterances":
        rank_clips = math.ceil(rank_seconds / statistics.fmean(durations))
        return ranks * max(1, rank_clips)
    longest = max(durations) / min(settings.augment.config.speeds)
    return ranks * math.ceil(max(longest, rank_seconds))
