"""Where and in what precision the networks run."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar

import torch
from llvmlite import binding as llvm
from torch import nn

from gamblerlab.errors import InputError
from gamblerlab.runs.settings import RuntimeSettings
from gamblerlab.training.distributed import World

Network = TypeVar("Network", bound=nn.Module)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool
    workers: int  # processes that load images
    world: World

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def own_randomness(self) -> AbstractContextManager[None]:
        """Within this, torch's generators may be seeded; the caller then gets its own back."""
        return torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else [])

    def place(self, network: Network) -> Network:
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __str__(self) -> str:
        several = f"{self.world.size} x " if self.world.size > 1 else ""
        return f"{several}{self.device.type} in {'bfloat16' if self.bfloat16 else 'float32'}"


def choose_hardware(settings: RuntimeSettings, world: World | None = None) -> Hardware:
    world = world or World()
    automatic = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(automatic if settings.device == "auto" else settings.device)
    if device.type == "cuda" and world.size > 1:
        device = torch.device("cuda", world.local_rank)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"This needs {device}, but torch finds {torch.cuda.device_count()} GPUs.")
    if device.type == "cpu":
        _reuse_freed_memory()
    bfloat16 = settings.precision == "bfloat16" or (
        settings.precision == "auto" and _native_bfloat16(device)
    )
    # On a CPU the cores are better spent on the network than on loading ahead of it.
    workers = (
        min(8, max(1, (os.cpu_count() or 1) // world.local_size - 1))
        if device.type == "cuda"
        else 0
    )
    return Hardware(device, bfloat16, workers if settings.workers < 0 else settings.workers, world)


def _reuse_freed_memory() -> None:
    """glibc returns large tensors' pages at once, and each update then faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(llvm.get_host_cpu_features().get("avx512bf16"))
