"""What a run deletes, and what it makes of files that are damaged or gone."""

import shutil
import sys

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gamblerlab import InputError, train
from gamblerlab.runs.folder import RunFolder
from gamblerlab.training.checkpoints import open_checkpoint
from gamblerlab.training.logs import RunLog
from support import TINY, read_lines, write


@pytest.fixture
def run(tiny_run, tmp_path):
    """A finished run with checkpoints at steps 3 and 6."""
    return RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))


def assert_same(run, tiny_run):
    ours, theirs = (open_checkpoint(each).tensors("") for each in (run.path, tiny_run))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    logs = (read_lines(each / "metrics.jsonl") for each in (run.path, tiny_run))
    for one, other in zip(*logs, strict=True):
        assert one | {"seconds": 0} == other | {"seconds": 0}


def test_pruning_deletes_only_what_the_run_wrote(run, scenes, tmp_path):
    train(scenes, tmp_path / "other", settings=TINY | {"seed": 1, "schedule.steps": 2})
    folder = run.checkpoint(0).parent
    names = ["step-000004-best", "step-000003-best", "step-900000-best", "step-5", "step-000001"]
    mine = [shutil.copy(run.checkpoint(3), folder / f"{name}.safetensors") for name in names]
    mine.append(
        shutil.copy(tmp_path / "other/checkpoints/step-000002.safetensors", run.checkpoint(2))
    )
    mine.append(write(folder / ".download.partial", "mine"))
    write(folder / ".step-000007.safetensors.4321.partial", "ours, cut short by a kill")
    train(scenes, run.path, settings={"schedule.steps": 7, "runtime.keep": 1}, resume=True)
    assert set(folder.iterdir()) == {*mine, run.checkpoint(7)}
    assert run.saved_step == 7


TEARS = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[:-100],
    "zeros at the end": lambda content: content[:-40_000] + bytes(40_000),
}


@pytest.mark.parametrize("tear", TEARS)
def test_a_torn_checkpoint_gives_way_to_the_one_before(run, tiny_run, scenes, tear, caplog):
    torn = TEARS[tear](run.checkpoint(6).read_bytes())
    run.checkpoint(6).write_bytes(torn)
    run.evaluation.unlink()
    with run.metrics.open("ab") as log:
        log.write(bytes(50) + b'ep": 7}\n')
    caplog.set_level("INFO")
    train(scenes, run.path, resume=True)
    assert "step-000006.safetensors is cut short or damaged" in caplog.text
    assert "Resuming after step 3." in caplog.text
    assert run.checkpoint(6).with_suffix(".torn").read_bytes() == torn
    assert_same(run, tiny_run)


def test_only_resuming_falls_back_unasked(run):
    run.checkpoint(6).write_bytes(b"torn")
    with pytest.raises(InputError, match=r"not a whole .* name it: .*step-000003"):
        open_checkpoint(run.path)


def test_a_checkpoint_from_a_later_version_is_not_taken_for_torn(run, scenes):
    content = run.checkpoint(6).read_bytes()
    run.checkpoint(6).write_bytes(content.replace(b'"format_version":"1"', b'"format_version":"9"'))
    run.evaluation.unlink()
    with pytest.raises(InputError, match="format version 9"):
        train(scenes, run.path, resume=True)


@pytest.mark.parametrize("torn", [False, True])
def test_a_finished_run_without_checkpoints_is_not_lengthened_from_nothing(run, scenes, torn):
    for path in run.checkpoints():
        path.unlink()
    if torn:
        run.checkpoint(6).write_bytes(b"torn")
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match="no whole checkpoint is left"):
        train(scenes, run.path, settings={"schedule.steps": 9}, resume=True)
    assert {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()} == before


def test_lengthening_keeps_the_results_so_far(run, tiny_run, scenes):
    train(scenes, run.path, settings={"schedule.steps": 7}, resume=True)
    for name in ("results", "evaluation"):
        kept = run.path / f"{name}-step-000006.json"
        assert kept.read_bytes() == (tiny_run / f"{name}.json").read_bytes()
    assert run.results.read_bytes() != (tiny_run / "results.json").read_bytes()


def test_replaying_the_curves_opens_one_file_once(run):
    opened, listening = [], [True]  # a hook cannot be removed
    sys.addaudithook(lambda event, given: event == "open" and listening and opened.append(given[0]))
    RunLog(run, updates=8, last_validation=3).close()
    listening.clear()
    assert sum("tfevents" in str(path) for path in opened) == 1
    curves = EventAccumulator(str(run.curves)).Reload()
    logged = [line for line in read_lines(run.metrics) if line["phase"] == "detector"]
    drawn = curves.Tensors("detector/loss")
    assert [event.step for event in drawn] == [1, 2, 3, 4]
    assert [event.tensor_proto.float_val[0] for event in drawn] == [line["loss"] for line in logged]
    assert [event.step for event in curves.Tensors("validation/AP")] == [3]
    assert "detector/loss" in curves.PluginTagToContent("scalars")
