"""What a released version stored still opens, scores the same, resumes and is not retrained.

The fixtures were made in a folder that does not exist here, so every test also moves their data.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import gamblerlab
from gamblerlab import InputError
from gamblerlab.runs import formats, resolve
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.settings import Settings
from gamblerlab.studies import executors
from gamblerlab.studies import report as reporting
from gamblerlab_cli.main import app
from support import TINY, read, read_lines, write

STORED = Path(__file__).parents[1] / "stored" / "ed85208"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(executors, "train", lambda *given, **named: pytest.fail("It retrained."))
    monkeypatch.setattr(reporting, "render", lambda *parts: "")


@pytest.mark.parametrize("name", ["gambler", "tipster"])
def test_a_run_scores_the_same_from_its_results_and_from_its_weights(stored, name):
    run, scenes = stored / name, stored / "scenes"
    expected = read(run / "evaluation.json")["AP"]
    assert expected > 5
    assert gamblerlab.evaluate(scenes, run).summary["AP"] == expected
    gamblerlab.predict(run, scenes, stored / "again.json")
    again = gamblerlab.evaluate(scenes, stored / "again.json", max_detections=20)
    assert again.summary["AP"] == pytest.approx(expected, abs=0.05)


def test_a_half_finished_run_goes_on_as_its_finished_twin_did(stored):
    gamblerlab.train(stored / "scenes", stored / "half-finished", resume=True)
    ours, twin = (
        read_lines(stored / name / "metrics.jsonl") for name in ("half-finished", "gambler")
    )
    assert [line["phase"] for line in ours] == [line["phase"] for line in twin]
    # It stopped after update 45. Another processor rounds differently, and that soon grows.
    assert [line["loss"] for line in ours[:49]] == pytest.approx(
        [line["loss"] for line in twin[:49]], rel=2e-3
    )


def test_a_study_is_not_retrained_though_it_its_data_and_its_preset_have_moved(
    stored, no_training, tmp_path, monkeypatch
):
    presets = shutil.copytree(resolve.PRESETS, tmp_path / "presets")
    write(presets / "small.toml", 'preset = "thesis-small"\nloss.gamma = 1\nschedule.warmup = 3')
    monkeypatch.setattr(resolve, "PRESETS", presets)
    before = pd.read_csv(stored / "study/results.csv")
    for _ in range(2):  # from the old format, and from the one that this writes
        done = gamblerlab.study(stored / "design.toml", stored / "scenes", stored / "study")
        for column in ("baseline", "method"):
            assert done.findings.table[column].tolist() == pytest.approx(before[column].tolist())
    assert read(stored / "study/study.json")["format_version"] == formats.STUDY.version


def test_a_setting_at_its_default_is_no_part_of_a_runs_identity():
    assert resolve.effective(Settings()) == {}
    chosen = {"preset": "thesis-small", "loss.gamma": 2, "runtime.keep": 1, "seed": 4}
    own = resolve.effective(resolve.resolve(chosen))
    assert (own["seed"], own["loss.alpha"]) == (4, 0.5)
    assert not {"preset", "loss.gamma", "runtime.keep"} & own.keys()


def test_a_stored_runs_config_repeats_that_run_and_not_todays_preset(stored, tmp_path):
    run, chosen = RunFolder(stored / "gambler"), {"schedule.steps": 1}
    gamblerlab.train(stored / "scenes", tmp_path / "again", config=run.config, settings=chosen)
    again = RunFolder(tmp_path / "again").settings
    assert resolve.flatten(again) == resolve.flatten(run.settings) | chosen
    assert formats.completed({"seed": 3}) == {"seed": 3}


def test_the_defaults_have_not_changed():
    pinned = resolve.read_toml(STORED.parent / "defaults.toml")
    assert resolve.build(pinned) == Settings()


@pytest.mark.parametrize(
    "command",
    [
        "evaluate gambler",
        "compare --baseline gambler --method tipster --resamples 20",
        "correlate --baseline gambler --method tipster --resamples 20 --out out",
        "viz-detections --baseline gambler --method tipster --count 1 --min-score 0.1 --out out",
        "guesses gambler tipster",
        "viz-bets gambler --hardest 1 --out out",
        "diagnose gambler --batches 1",
        "report study",
        "report out --baseline tipster --method gambler",
    ],
)
def test_every_command_asks_for_moved_data_and_takes_it(stored, monkeypatch, command):
    monkeypatch.chdir(stored)
    monkeypatch.setattr(reporting, "render", lambda *parts: "")
    assert "with --data" in str(CliRunner().invoke(app, command).exception)
    done = CliRunner().invoke(app, f"{command} --data scenes")
    assert done.exit_code == 0, done.exception


def test_a_moved_study_still_finds_the_datasets_that_it_built(stored, no_training):
    noisy = gamblerlab.report(stored / "study", data=stored / "scenes").contrasts[1]
    assert noisy.correlation.source.startswith("the training set (noise-")


def test_a_held_out_run_finds_its_own_fifth_in_moved_data(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    (data / "annotations/instances_val.json").unlink()
    expected = gamblerlab.train(data, tmp_path / "run", settings=TINY).summary
    moved = data.rename(tmp_path / "moved")
    for place in (moved, moved / "annotations/instances_train.json"):
        assert gamblerlab.evaluate(place, tmp_path / "run").summary == expected
    assert gamblerlab.diagnose(tmp_path / "run", moved, batches=1).images == 5


def test_the_version_is_read_before_any_setting(stored, monkeypatch):
    run = stored / "gambler"
    write(run / "config.toml", "renamed_seed = 7")
    with pytest.raises(InputError, match="Unknown setting"):
        assert RunFolder(run).settings

    def rename(old):
        return old | {"settings": {"seed": old["settings"]["renamed_seed"]}}

    monkeypatch.setattr(formats, "RUN", formats.Format("run", (*formats.RUN.upgrades, rename)))
    assert RunFolder(run).settings.seed == 7
    write(run / "run.json", {"format_version": 99})
    with pytest.raises(InputError, match="Upgrade gamblerlab"):
        assert RunFolder(run).settings
