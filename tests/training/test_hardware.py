"""Choosing a device, with stand-ins for the GPU's driver and for torch's view of it."""

import pytest
import torch

from gamblerlab import InputError
from gamblerlab.runs.settings import RuntimeSettings
from gamblerlab.training import hardware
from gamblerlab.training.distributed import World
from gamblerlab.training.hardware import choose_hardware
from support import write

AUTO = RuntimeSettings()


def raising(message):
    def fail(*given, **named):
        raise RuntimeError(message)

    return fail


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """The driver lists a V100, and torch sees none."""
    tool = write(tmp_path / "nvidia-smi", "#!/bin/sh\necho 'GPU 0: Tesla V100 (UUID: GPU-1)'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return tool


@pytest.fixture
def v100s(monkeypatch):
    """torch sees two, and can run on them."""
    answers = {"is_available": True, "device_count": 2, "get_device_capability": (7, 0)}
    answers |= {"get_device_name": "Tesla V100", "get_arch_list": ["sm_75", "sm_80"]}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *given, answer=answer: answer)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)


@pytest.mark.parametrize(("built", "cause"), [(False, "without CUDA"), (True, "driver is too old")])
def test_a_gpu_that_torch_does_not_see_is_no_reason_to_use_the_cpu(
    driver, monkeypatch, built, cause
):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "init", raising("The driver is too old.\nMore."))
    with pytest.raises(InputError, match=rf"has a GPU \(Tesla V100\).*{cause}.*device=cpu"):
        choose_hardware(AUTO)
    assert choose_hardware(RuntimeSettings("cpu")).device.type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_hardware(AUTO).device.type == "cpu"


def test_a_job_that_was_given_no_gpu_uses_the_cpu_unless_it_needs_one(driver):
    write(driver, "#!/bin/sh\necho 'No devices were found'; exit 6")
    assert choose_hardware(AUTO).device.type == "cpu"
    with pytest.raises(InputError, match="This needs cuda"):
        choose_hardware(RuntimeSettings("cuda"))


def test_a_gpu_that_the_build_has_no_code_for(v100s, monkeypatch):
    error = "CUDA error: no kernel image is available for execution on the device\nMore."
    monkeypatch.setattr(torch, "ones", raising(error))
    with pytest.raises(InputError, match=r"Tesla V100\): it is sm_70, .* only for sm_75, sm_80"):
        choose_hardware(AUTO)


def test_an_older_gpu_gets_true_float32_unless_float16_is_chosen(v100s):
    assert choose_hardware(AUTO).precision == torch.float32
    assert not torch.backends.cudnn.allow_tf32
    assert str(choose_hardware(RuntimeSettings(precision="float16"))) == "cuda in float16"


@pytest.mark.parametrize(
    ("cores", "ranks", "workers"), [(1, 1, 1), (4, 1, 3), (8, 2, 3), (96, 2, 8)]
)
def test_workers_follow_the_usable_cores(v100s, monkeypatch, cores, ranks, workers):
    monkeypatch.setattr(hardware, "usable_cores", lambda: cores)
    assert choose_hardware(AUTO, World(0, ranks, 0, ranks)).workers == workers
