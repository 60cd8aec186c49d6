"""Training speed, peak memory and share of the matmul peak of the published-size recipes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from asrlab.core.config import merge
from asrlab.project.bench import bench_job
from asrlab.project.recipes import compose
from asrlab.stages.bench import build_workload
from asrlab.stages.job import Job
from asrlab.training.distributed import DistributedContext
from asrlab.training.generated import Workload, read_steps
from asrlab.training.throughput import clips_for_steps, measure_throughput
from gpu import set_up
from gpu.measuring import (
    GPU,
    count_flops,
    peak_flops_per_second,
    sized,
    start_afresh,
    training_dtype,
)
from gpu.runner import Figure

_CLIP_SECONDS = {"librispeech": (8.0, 16.5), "aishell": (2.0, 7.0)}  # of most training clips
_TOY_CLIP_SECONDS = (0.3, 0.4)
_STEP_FLOPS_PER_FORWARD = 3  # the gradients of inputs and of weights each cost one forward pass

_TOY_CONFORMER = {"feed_forward": 16, "blocks": 1, "subsampling_channels": [4, 4]}
_TOY_ZIPFORMER = {"front_channels": [2, 2, 2], "stacks": [{"downsampling": 2}]}
_TOY_ENCODER = {"width": 16} | _TOY_CONFORMER | _TOY_ZIPFORMER  # a kind ignores the other's keys
_TOY_LAYER = {"kernel": 3, "channels": 8}
# Each replaces the value of that key, in the families that have it.
_TOY_SETTINGS = {
    "encoder": _TOY_ENCODER,
    "width": 8,
    "conv_channels": 2,
    "recurrent_layers": 1,
    "prologue": _TOY_LAYER,
    "body": [_TOY_LAYER],
    "epilogue": [_TOY_LAYER],
    "convolutions": 1,
    "decoder_blocks": 1,
    "embedding": 8,
    "predictor_width": 8,
    "joint_width": 8,
}


def recipe_job(recipe: str, *overrides: str) -> Job:
    """Return the job of `asrlab bench` for a recipe, shrunk if the device is simulated."""
    if not set_up.simulated:
        return bench_job([recipe, *overrides], {})
    job = bench_job([recipe, *overrides, "batching.size=2"], {})
    section = job.param(f"models.{job.param('model')}")
    toy = {key: value for key, value in _TOY_SETTINGS.items() if key in section}
    section.update(merge(section, toy))
    return job


def figures(recipe: str, target: float | None = None) -> Iterator[Figure]:
    """Yield the figures of one recipe, at its own batch size, on batches of varied lengths."""
    start_afresh()
    workload = build_workload(recipe_job(recipe), GPU)
    measured = _measure(recipe, workload)
    speed = measured["audio_seconds_per_second"]
    yield Figure("training speed", speed, "audio s/s", target, measured)
    yield Figure("peak memory", measured["peak_memory_mb"], "MB")
    flops_per_second = speed * _flops_per_audio_second(recipe, workload)
    share = 100 * flops_per_second / peak_flops_per_second()
    yield Figure("share of matmul peak", share, "%", details={"tflops": flops_per_second / 1e12})


def variant_figures(recipe: str, override: str) -> Iterator[Figure]:
    """Yield a recipe's speed with one param changed. The change may outlast it in this process."""
    start_afresh()
    measured = _measure(recipe, build_workload(recipe_job(recipe, override), GPU))
    speed = measured["audio_seconds_per_second"]
    yield Figure(f"{recipe} {override}", speed, "audio s/s", details=measured)


def _clip_seconds(recipe: str) -> tuple[float, float]:
    return sized(_CLIP_SECONDS[compose(recipe, [])["corpus"]], _TOY_CLIP_SECONDS)


def _measure(recipe: str, workload: Workload) -> dict[str, Any]:
    """Return what `asrlab bench` measures, with the batch size and the clips' durations."""
    clip_seconds = _clip_seconds(recipe)
    measured = measure_throughput(
        workload, DistributedContext(GPU), sized(20, 1), clip_seconds, warm_up_steps=sized(30, 1)
    )
    batching = workload.settings.batching
    return measured | {"batch": f"{batching.size:g} {batching.unit}", "clip_seconds": clip_seconds}


@torch.no_grad()
def _flops_per_audio_second(recipe: str, workload: Workload) -> float:
    """Estimate a step's arithmetic for each second of audio, from the forward pass of two batches.

    Padding counts, and the optimiser and the front end do not.
    """
    steps = sized(2, 1)
    clips = clips_for_steps(workload, steps, _clip_seconds(recipe))
    flops = 0
    audio_seconds = 0.0
    for work in read_steps(workload, clips, DistributedContext(GPU), steps):
        audio_seconds += work.seconds
        for batch, _ in work.batches:
            with torch.autocast("cuda", training_dtype()):
                flops += count_flops(partial(workload.model, batch))
    return _STEP_FLOPS_PER_FORWARD * flops / audio_seconds
