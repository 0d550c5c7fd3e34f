"""The processes that train one run together. On its own, a process is a world of size 1."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

T = TypeVar("T")
# The longest that one process keeps the others waiting: while it scores, or writes a checkpoint.
TIMEOUT = timedelta(minutes=30)


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # among the processes of this machine
    local_size: int = 1
    init_method: str = "env://"

    @classmethod
    def from_environment(cls) -> "World":
        """The world that `torchrun` started, if it did."""
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        rank, size, local_rank, local_size = (int(os.environ[name]) for name in names)
        return cls(rank, size, local_rank, local_size)

    @property
    def is_main(self) -> bool:
        """Only the main process writes files and prints."""
        return self.rank == 0

    @contextmanager
    def process_group(self, device: torch.device) -> Iterator[None]:
        """Entering waits for every process, and so does leaving, unless this one has failed.

        NCCL ends a group only together with the others, who may be waiting in an all-reduce. So a
        process that has failed just exits, and its launcher ends the rest.
        """
        if self.size == 1:
            yield
            return
        backend = "nccl" if device.type == "cuda" else "gloo"
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group(backend, self.init_method, TIMEOUT, self.size, self.rank)
        self.all_gather(None)
        yield
        self.leave()

    def leave(self) -> None:
        """End the group. Every process must do so at the same point."""
        if self.size > 1:
            self.all_gather(None)
            distributed.destroy_process_group()

    def shard(self, items: list[T]) -> list[T]:
        """This process's part. Every item goes to exactly one."""
        return items[self.rank :: self.size]

    def all_reduce(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def all_gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def share(self, news: list[T], device: torch.device) -> list[T]:
        """Every process's `news`, at little cost while none has any."""
        if self.size > 1 and self.all_reduce(torch.tensor(len(news), device=device)):
            return [each for own in self.all_gather(news) for each in own]
        return news

    def broadcast_buffers(self, network: nn.Module) -> None:
        """Take the main process's running statistics, which are the ones that get saved."""
        for buffer in network.buffers() if self.size > 1 else ():
            distributed.broadcast(buffer, 0)

    def data_parallel(self, network: nn.Module) -> nn.Module:
        """The network, with its gradients averaged over the processes in each backward pass."""
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network)
