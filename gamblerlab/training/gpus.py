"""Whether torch can drive this machine's GPU, and if not, why."""

import os
import shutil
import subprocess

import torch

from gamblerlab.errors import InputError

_ON_CPU = "To use the CPU instead, choose it: --set runtime.device=cpu, or --device cpu."


def gpu_at_hand() -> bool:
    """Whether there is one for this process, be it one that torch cannot drive."""
    return torch.cuda.is_available() or _named_by_driver() is not None


def require_gpu(device: torch.device) -> None:
    if not torch.cuda.is_available():
        name = _named_by_driver()
        found = f"This machine has a GPU ({name}), but torch cannot use it" if name else None
        raise InputError(f"{found or f'This needs {device}'}: {_why_unavailable()} {_ON_CPU}")
    if (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"This needs {device}, but torch finds {torch.cuda.device_count()} GPUs.")
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        cause = _first_line(error)
        if "no kernel image" in cause:
            major, minor = torch.cuda.get_device_capability(device)
            cause = (
                f"it is sm_{major}{minor}, and this build has code only for "
                f"{', '.join(torch.cuda.get_arch_list())}. Install a build of torch for it"
            )
        raise InputError(
            f"torch {torch.__version__} cannot run on {device} "
            f"({torch.cuda.get_device_name(device)}): {cause}. {_ON_CPU}"
        ) from error


def _why_unavailable() -> str:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA. Install a build that has it."
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return (
            f"torch {torch.__version__}, for CUDA {torch.version.cuda}, says: {_first_line(error)}."
        )
    return "torch finds no GPU."


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].removesuffix(".")


def _named_by_driver() -> str | None:
    """NVIDIA's tool lists only the GPUs that a container or a job has been given."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    if hidden or not (tool := shutil.which("nvidia-smi")):
        return None
    try:
        listed = subprocess.run([tool, "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    if "version mismatch" in listed:  # the driver was upgraded under a running machine
        return listed.strip().splitlines()[0]
    names = [line.partition(": ")[2] for line in listed.splitlines() if line.startswith("GPU ")]
    return names[0].partition(" (UUID")[0] if names else None
