"""The processes that share one job under torchrun. A single process needs no process group."""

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
    """This process's device and rank, and the collective operations.

    All ranks must call the collectives, which are all methods but `share`, in the same order.
    """

    device: torch.device
    rank: int = 0
    size: int = 1  # the world size

    @property
    def is_rank_zero(self) -> bool:
        """Whether this is the one process that writes files."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Return this rank's items: every `size`-th one, from index `rank` on."""
        return items[self.rank :: self.size]

    def collect(self, results: Sequence[T]) -> list[T]:
        """Gather each rank's results for its `share`, and return all in the order of the items."""
        if self.size == 1:
            return list(results)
        by_rank: list[Any] = [None] * self.size
        dist.all_gather_object(by_rank, results)
        count = sum(map(len, by_rank))
        return [by_rank[index % self.size][index // self.size] for index in range(count)]

    def all_reduce_sum(self, values: Tensor) -> Tensor:
        """Replace `values` by their sum over the ranks, and return them."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def all_reduce_max(self, *numbers: int) -> list[int]:
        """Return each number's maximum over the ranks. It uses the CPUs and waits for no GPU."""
        if self.size == 1:
            return list(numbers)
        values = torch.tensor(numbers, dtype=torch.int64)
        dist.all_reduce(values, dist.ReduceOp.MAX)
        return values.tolist()

    def barrier(self) -> None:
        """Wait until every rank has come here."""
        self.all_reduce_max(0)

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with those of rank 0."""
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0)


def init_distributed(device_name: str, timeout_minutes: float) -> DistributedContext:
    """Choose the device, and join the process group if torchrun started this process.

    A rank that is silent for `timeout_minutes` makes the others fail.
    """
    device = choose_device(device_name)
    if WORKER_VARIABLE not in os.environ:
        return DistributedContext(device)
    backend = "gloo"
    if device.type == "cuda":
        device = choose_device(device_name, int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        backend = "cpu:gloo,cuda:nccl"
    dist.init_process_group(backend, timeout=timedelta(minutes=timeout_minutes))
    return DistributedContext(device, dist.get_rank(), dist.get_world_size())
