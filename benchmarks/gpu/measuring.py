"""Measuring time, memory and arithmetic on a GPU, which works behind the host's back."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import torch
from torch.utils.flop_counter import FlopCounterMode

from asrlab.training.model_setup import DTYPES, choose_precision
from gpu import set_up
from gpu.runner import Figure

T = TypeVar("T")
Work = Callable[[], object]

GPU = torch.device("cuda")


def sized(real: T, toy: T) -> T:
    """Return `real`, or on the simulated device `toy`."""
    return toy if set_up.simulated else real


def training_dtype() -> torch.dtype:
    """Return the 16-bit type that `precision: auto` takes on this GPU."""
    return DTYPES[choose_precision("auto", GPU)]


def start_afresh() -> None:
    """Free what earlier work has left on the device, and forget its peak memory."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(0)


def median_seconds(works: Sequence[Work], rounds: int) -> list[float]:
    """Return the median seconds of each work, from an idle device to an idle device.

    An untimed round comes first, in which kernels are compiled and planned. The order is reversed
    at each round, so that a drift of the GPU's clock favours no work.
    """
    times: list[list[float]] = [[] for _ in works]
    order = list(range(len(works)))
    for _ in range(1 + sized(rounds, 1)):
        for index in order:
            torch.cuda.synchronize()
            started = time.perf_counter()
            works[index]()
            torch.cuda.synchronize()
            times[index].append(time.perf_counter() - started)
        order.reverse()
    return [statistics.median(with_warm_up[1:]) for with_warm_up in times]


def peak_megabytes(work: Work) -> float:
    """Return how far the memory of tensors on the device rises during `work`."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


@cache
def peak_flops_per_second() -> float:
    """Return the rate of a large matrix product of random numbers, in training's 16-bit type."""
    size = sized(8192, 128)
    products = sized(20, 1)
    matrix = torch.randn(size, size, device=GPU, dtype=training_dtype())

    def multiply() -> None:
        for _ in range(products):
            torch.mm(matrix, matrix)

    (seconds,) = median_seconds([multiply], rounds=5)
    flops: int = products * 2 * size**3
    return flops / seconds


def matmul_figures() -> Iterator[Figure]:
    """Yield the matmul peak, with the device and the version of torch."""
    details = {
        "device": torch.cuda.get_device_name(),
        "torch": str(torch.__version__),
        "dtype": str(training_dtype()),
    }
    yield Figure("matmul peak", peak_flops_per_second() / 1e12, "TFLOP/s", details=details)


def count_flops(work: Work) -> int:
    """Return the floating-point operations in the matrix products and convolutions of `work`."""
    formulas = {
        torch.ops.aten._cudnn_rnn: _recurrent_flops,
        torch.ops.aten.baddbmm_: _in_place_product_flops,
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        work()
    return int(counter.get_total_flops())


def _recurrent_flops(
    input_shape: torch.Size, weight_shapes: Sequence[torch.Size], *args: Any, **kwargs: Any
) -> int:
    """Count cuDNN's recurrent layers, in which each frame is multiplied by each matrix once."""
    frames = math.prod(input_shape[:-1])
    return 2 * frames * sum(math.prod(shape) for shape in weight_shapes if len(shape) == 2)


def _in_place_product_flops(
    sum_shape: torch.Size, left_shape: torch.Size, *args: Any, **kwargs: Any
) -> int:
    """Count `baddbmm_`, which DeepSpeech2's cells use and torch's counter does not know."""
    return 2 * math.prod(sum_shape) * left_shape[-1]
