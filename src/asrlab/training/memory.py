"""Running out of memory: recognising it, explaining it, and the dev batches that risk it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from asrlab.core.errors import AsrlabError
from asrlab.data.batching import sorted_batches
from asrlab.data.config import BatchConfig
from asrlab.data.examples import Example, TrainingItem, lattice_size, padded_seconds
from asrlab.training.settings import TrainingSettings

# What allocations outside torch's GPU allocator raise: on the host, in CUDA or Triton, and in
# cuBLAS, cuDNN or cuFFT.
_OUT_OF_MEMORY_TEXTS = ("can't allocate memory", "out of memory", "_ALLOC_FAILED")


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a lack of memory, on the device or the host."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return any(text in str(error) for text in _OUT_OF_MEMORY_TEXTS)


@contextmanager
def explaining_out_of_memory(
    settings: TrainingSettings, dev: Sequence[Example] = ()
) -> Iterator[None]:
    """Turn a lack of memory into an error that names the remedies.

    Pass `dev` if the block validates on those clips, since the remedies then differ.
    """
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        size = f"batching.size (now {settings.batching.size:g})"
        accumulate = f"training.accumulate (now {settings.training.accumulate})"
        if dev:
            longest = max((clip.utterance for clip in dev), key=lambda clip: clip.duration)
            raise AsrlabError(
                f"out of memory in validation, which runs in fp32. Lower {size}, or raise "
                f"{accumulate}. For a transducer, set training.max_lattice. No filter applies to "
                f"dev clips, and {longest.id} lasts {longest.duration:.1f} s."
            ) from None
        raise AsrlabError(
            f"out of memory. Lower {size} or filters.max_seconds; or keep the batch, and raise "
            f"{accumulate} or set training.recompute. For a transducer, set "
            "training.max_lattice. On a GPU, `asrlab bench --fit` finds the largest size."
        ) from None


def largest_dev_batches(dev: Sequence[Example], batching: BatchConfig) -> list[list[Example]]:
    """Return the global batches of validation that need the most memory, each once.

    They have the most padded audio, the largest lattice, and the largest attention matrices.
    """
    durations = [clip.utterance.duration for clip in dev]
    batches = [
        [TrainingItem([dev[index]], 0, durations[index]) for index in indices]
        for indices in sorted_batches(durations, batching)
    ]
    largest = []
    for measure in (padded_seconds, lattice_size, _attention_size):
        clips = [item.parts[0] for item in max(batches, key=measure)]
        if clips not in largest:
            largest.append(clips)
    return largest


def _attention_size(items: Sequence[TrainingItem]) -> float:
    """Return a batch's clips times the square of its longest duration."""
    return padded_seconds(items) * max(item.seconds for item in items)
