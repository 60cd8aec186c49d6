"""The processes that share one job. A process on its own is a team of one, and talks to nobody."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from asrlab.core.machine import WORKER_VARIABLE
from asrlab.nn.devices import choose_device

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    """Every member must make the same calls, in the same order."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        """Whether this is the one member that writes."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.size]

    def collect(self, results: Sequence[T]) -> list[T]:
        """From each member's results for its `share`, those for all items, in their order."""
        if self.size == 1:
            return list(results)
        shares: list[Any] = [None] * self.size
        dist.all_gather_object(shares, results)
        return [shares[i % self.size][i // self.size] for i in range(sum(map(len, shares)))]

    def add_up(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def highest(self, *numbers: int) -> list[int]:
        """Each number's maximum over the members. It goes by the CPUs, so no GPU is waited for."""
        if self.size == 1:
            return list(numbers)
        values = torch.tensor(numbers, dtype=torch.int64)
        dist.all_reduce(values, dist.ReduceOp.MAX)
        return values.tolist()

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)


def init_distributed(device_name: str, timeout_minutes: float) -> DistributedContext:
    """A member that is silent for `timeout_minutes` makes the others fail."""
    device = choose_device(device_name)
    if WORKER_VARIABLE not in os.environ:
        return DistributedContext(device)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=timedelta(minutes=timeout_minutes))
    return DistributedContext(device, dist.get_rank(), dist.get_world_size())
