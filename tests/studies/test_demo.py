import sys

import pytest
import torch

from gamblerlab.studies.demo import demo


@pytest.mark.parametrize(
    ("given", "cores", "gpus", "jobs"),
    [
        ({}, 8, 0, 1),
        ({"jobs": None}, 2, 0, 2),
        ({"jobs": None}, 64, 0, 3),
        ({"jobs": None}, 8, 1, None),
    ],
)
def test_runs_take_one_thread_each_and_the_caller_gets_its_own_back(
    given, cores, gpus, jobs, tmp_path, monkeypatch
):
    module, before = sys.modules[demo.__module__], torch.get_num_threads()
    monkeypatch.setattr(module, "usable_cores", lambda: cores)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(module, "write_scenes", lambda *_, **__: None)
    monkeypatch.setattr(module, "study", lambda *_, jobs, **__: (jobs, torch.get_num_threads()))
    torch.set_num_threads(2)
    try:
        assert demo(tmp_path, **given) == (jobs, 1)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
