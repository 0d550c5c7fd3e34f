"""Where and in what precision the networks run."""

import ctypes
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar

import torch
from llvmlite import binding as llvm
from torch import nn

from gamblerlab.cores import usable_cores, usable_memory
from gamblerlab.runs.settings import RuntimeSettings
from gamblerlab.training.distributed import World
from gamblerlab.training.gpus import gpu_at_hand, require_gpu

Network = TypeVar("Network", bound=nn.Module)
MAX_WORKERS = 8
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: torch.dtype  # of the networks' activations
    workers: int  # threads that load images
    world: World

    def autocast(self) -> torch.autocast:
        if self.precision == torch.float32:
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, self.precision)

    def grad_scaler(self) -> torch.amp.GradScaler:
        """In any precision but float16, it does nothing."""
        return torch.amp.GradScaler(self.device.type, enabled=self.precision == torch.float16)

    def own_randomness(self) -> AbstractContextManager[None]:
        """Within this, torch's generators may be seeded; the caller then gets its own back."""
        return torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else [])

    def place(self, network: Network) -> Network:
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __str__(self) -> str:
        several = f"{self.world.size} x " if self.world.size > 1 else ""
        return f"{several}{self.device.type} in {str(self.precision).removeprefix('torch.')}"


def choose_hardware(settings: RuntimeSettings, world: World | None = None) -> Hardware:
    world = world or World()
    if settings.device == "auto":
        device = torch.device("cuda" if gpu_at_hand() else "cpu")
    else:
        device = torch.device(settings.device)
    if device.type == "cuda":
        if world.size > 1:
            device = torch.device("cuda", world.local_rank)
        require_gpu(device)
        # TF32 keeps 10 bits, no more than float16 does. The layers that stay in float32 under
        # autocast do so because they need all 23.
        torch.backends.cudnn.allow_tf32 = False
        workers = min(MAX_WORKERS, max(1, usable_cores() // world.local_size - 1))
    else:
        _reuse_freed_memory()
        workers = 0  # the cores are better spent on the network than on loading ahead of it
    precision = settings.precision
    if precision == "auto":
        precision = "bfloat16" if _native_bfloat16(device) else "float32"
    if settings.workers >= 0:
        workers = settings.workers
    return Hardware(device, getattr(torch, precision), workers, world)


def room_for_images() -> int:
    """A quarter of the memory, shared as the cores are, since other runs may have the rest."""
    return int(usable_memory() / 4 * min(1, torch.get_num_threads() / usable_cores()))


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
