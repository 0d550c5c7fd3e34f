import html
import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import submitit
from typer.testing import CliRunner

from gamblerlab import InputError, compare, diagnose, make_long_tail, report, study, train
from gamblerlab.data.results.fit import Sample
from gamblerlab.errors import Interrupted
from gamblerlab.runs.folder import RunFolder
from gamblerlab.studies import executors
from gamblerlab.studies import report as reporting
from gamblerlab.studies.design import built_in
from gamblerlab.training import loop
from gamblerlab_cli.main import app
from support import TINY, as_options, read, read_lines, write, write_image

SHORT = TINY | {"schedule.steps": 3}
PAIR = "seeds = [0]\n[arms.baseline]\ngambler.enabled = false\n[arms.gambler]\n"


@pytest.fixture(autouse=True)
def judged_though_untrained(monkeypatch):
    """These runs take three steps. That such runs get no verdict is tested with the evaluation."""
    monkeypatch.setattr(Sample, "has_learned", True)


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(reporting, "render", lambda *parts: "")
    monkeypatch.setattr(reporting.Sections, "all", lambda self: [])


@pytest.fixture
def trained(monkeypatch, no_pictures):
    """The names of the runs that get trained, in order."""
    names, train = [], executors.train

    def counting(data, out, **options):
        names.append(out.name)
        return train(data, out, **options)

    monkeypatch.setattr(executors, "train", counting)
    return names


def test_every_built_in_study_plans_its_runs_and_shares_the_baseline(scenes, tmp_path):
    counts = {}
    for name in built_in():
        runs = study(name, scenes, tmp_path / name, settings=SHORT, dry_run=True).runs
        counts[name] = runs["run"].nunique()
        assert (runs["minutes"] > 0).sum() == counts[name]
    per_seed = {
        "benchmark": 2,
        "image-mode": 4,
        "lambda": 6,
        "long-tail": 4,
        "methods": 8,
        "noise": 8,
        "recipe": 2,
        "smoothing": 7,
        "subsets": 10,
    }
    assert counts == {name: 3 * runs for name, runs in per_seed.items()} | {"remedies": 5 * 10}
    assert not list(tmp_path.iterdir())


def test_only_what_changed_is_trained_again(scenes, tmp_path, trained):
    data, design = shutil.copytree(scenes, tmp_path / "data"), write(tmp_path / "s.toml", PAIR)

    def newly_trained(data, **changes):
        trained.clear()
        study(design, data, tmp_path / "out", settings=SHORT | changes)
        return [name.split("-")[0] for name in trained]

    assert newly_trained(data) == ["baseline", "gambler"]
    moved = data.rename(tmp_path / "moved")
    assert newly_trained(moved, **{"runtime.save_every": 1}) == []
    assert newly_trained(moved, **{"gambler.beta": 1}) == ["gambler"]
    write_image(moved / "train/00001.jpg", (64, 64))
    assert newly_trained(moved) == ["baseline", "gambler"]
    labels = read(moved / "annotations/instances_val.json")
    labels["annotations"].pop()
    write(moved / "annotations/instances_val.json", labels)
    assert newly_trained(moved) == ["baseline", "gambler"]


def test_an_own_weighting_is_an_arm_that_is_trained_again_when_its_code_changes(
    scenes, tmp_path, trained
):
    design = write(tmp_path / "s.toml", PAIR.replace("[0]", "[7]"))
    code = (Path(__file__).parents[2] / "examples/own_weighting.py").read_text()

    def run(code, **options):
        trained.clear()
        own = [f"{write(tmp_path / 'own.py', code)}:FavourTheSure"]
        return study(design, scenes, tmp_path / "out", settings=SHORT, weightings=own, **options)

    table = run(code).findings.table
    assert table["arm"].tolist() == ["gambler", "FavourTheSure"]
    runs = [RunFolder(tmp_path / "out/runs" / name) for name in trained]
    assert [run.record.own_parts.get("weighting") for run in runs] == [None, None, "FavourTheSure"]
    minutes = [sum(line["seconds"] for line in read_lines(run.metrics)) / 60 for run in runs]
    assert [table["baseline_minutes"][0], *table["minutes"]] == pytest.approx(minutes)
    run(code + "# edited")
    assert [name[:19] for name in trained] == ["FavourTheSure-seed7"]
    left = run(code, seeds=3, dry_run=True).runs.query("status == 'to do'")
    assert left["seed"].tolist() == [8, 8, 8, 9, 9, 9]


def test_several_designs_train_a_shared_run_once_and_each_stands_alone(scenes, tmp_path, trained):
    sweep = '[sweep]\nover = "noise"\nvalues = [0, 0.5]'
    designs = [
        write(tmp_path / f"{name}.toml", PAIR + more)
        for name, more in (("a", ""), ("b", sweep), ("c", sweep))
    ]
    studies = study(designs, scenes, tmp_path / "out", settings=SHORT)
    assert len(trained) == 4
    alone = (tmp_path / "out/c").rename(tmp_path / "alone")
    shutil.rmtree(tmp_path / "out")
    again = study(designs[2], scenes, alone, settings=SHORT)
    assert len(trained) == 4
    pd.testing.assert_frame_equal(again.findings.table, studies[1].findings.table)
    assert again.findings.contrasts[1].correlation.source.startswith("the training set (noise-")


def test_the_seven_studies_share_29_runs_a_seed(scenes, tmp_path):
    names = [name for name in built_in() if name not in ("remedies", "methods", "recipe")]
    studies = study(names, scenes, tmp_path, settings=SHORT, seeds=1, dry_run=True)
    runs = pd.concat([each.runs for each in studies])
    assert runs["run"].nunique() == (runs["minutes"] > 0).sum() == 29


def test_a_run_that_was_lengthened_is_neither_reported_nor_reused(scenes, tmp_path, trained):
    design, out = write(tmp_path / "s.toml", PAIR), tmp_path / "out"
    first = study(design, scenes, out, settings=SHORT)
    longer = out / "runs" / first.runs["run"][1]
    train(scenes, longer, settings={"schedule.steps": 5}, resume=True)
    assert "lengthened" in report(out).failures[0]
    second = study(design, scenes, out, settings=SHORT)
    assert len(trained) == 3
    assert second.findings.table["method"][0] == first.findings.table["method"][0]
    assert RunFolder(longer).saved_step == 5


def test_it_resumes_after_an_interruption(scenes, tmp_path, trained, monkeypatch):
    design, update, calls = write(tmp_path / "s.toml", PAIR), loop.update, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 6:
            signal.raise_signal(signal.SIGINT)
        return update(*arguments)

    monkeypatch.setattr(loop, "update", interrupted)
    with pytest.raises(Interrupted):
        study(design, scenes, tmp_path / "out", settings=SHORT)
    assert "has not finished" in report(tmp_path / "out").failures[0]
    assert (
        study(design, scenes, tmp_path / "out", settings=SHORT).runs["status"].tolist()
        == ["finished"] * 2
    )
    assert len(calls) == 3 + 5


def test_a_failed_run_is_reported_and_the_others_stand(scenes, tmp_path):
    design = write(
        tmp_path / "s.toml", f'{PAIR}[sweep]\nover = "gambler.lambda"\nvalues = [1e30, 1]'
    )
    result = study(design, scenes, tmp_path / "out", settings=SHORT)
    assert [each[:8] for each in result.runs["status"]] == [
        "finished",
        "failed: ",
        "finished",
        "finished",
    ]
    runs = tmp_path / "out/runs"
    expected = compare(None, *(runs / name for name in result.runs["run"][2:])).summary.iloc[0]
    [row] = pd.read_csv(tmp_path / "out/results.csv").to_dict("records")
    assert [row[key] for key in ("difference", "low", "high")] == pytest.approx(
        expected[["difference", "low", "high"]].tolist()
    )
    assert "seed 0: Training diverged" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(("over", "value"), [("noise", 0.5), ("subset", 0.5), ("long-tail", 0.5)])
def test_sweeps_over_datasets_keep_the_schedule_and_the_clean_validation_set(
    scenes, tmp_path, no_pictures, over, value
):
    neutral = 0 if over == "noise" else 1
    design = write(
        tmp_path / "s.toml", f'{PAIR}[sweep]\nover = "{over}"\nvalues = [{neutral}, {value}]'
    )
    result = study(design, scenes, tmp_path / "out", settings=SHORT)
    runs = [RunFolder(tmp_path / "out/runs" / name) for name in result.runs["run"]]
    assert [len(run.record.history) for run in runs] == [0, 0, 1, 1]
    assert value in runs[2].record.history[0].values()
    assert len({(run.record.sources.val, run.settings.schedule) for run in runs}) == 1
    last = result.findings.contrasts[-1]
    assert ("against all data" in last.label) == (over == "long-tail")
    assert ("long tail" in last.comparison.summary["name"].tolist()) == (over == "long-tail")


@pytest.mark.parametrize("where", [{"jobs": 2}, {"executor": "local"}], ids=str)
def test_other_executors_finish_the_same_runs(scenes, tmp_path, no_pictures, where):
    design = write(tmp_path / "s.toml", f"{PAIR}[arms.wild]\ngambler.lambda = 1e30")
    runs = study(design, scenes, tmp_path / "out", settings=SHORT, **where).runs
    assert [each[:25] for each in runs["status"]] == [
        "finished",
        "finished",
        "failed: Training diverged",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="finds the job through /proc")
def test_a_submitted_run_saves_and_is_requeued_when_its_time_is_up(
    scenes, tmp_path, no_pictures, monkeypatch
):
    result = submitit.Job.result

    def warning_once(job):
        deadline = time.monotonic() + 240
        while not any(path.stat().st_size for path in tmp_path.glob("out/runs/*/metrics.jsonl")):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        [task] = Path(f"/proc/{job.job_id}/task/{job.job_id}/children").read_text().split()
        os.kill(int(task), signal.SIGUSR2)
        return result(job)

    monkeypatch.setattr(submitit.Job, "result", warning_once)
    design = write(tmp_path / "s.toml", "seeds = [0]\n[arms.one]\n[arms.same]\n")
    runs = study(
        design, scenes, tmp_path / "out", settings=TINY | {"schedule.steps": 60}, executor="local"
    ).runs
    run = RunFolder(tmp_path / "out/runs" / runs["run"][0])
    assert [line["update"] for line in read_lines(run.metrics)] == list(range(1, 101))
    assert len(run.checkpoints()) == 2  # the one at the warning, and the last


def test_published_values_stand_beside_ours_only_on_their_own_data(
    real, scenes, tmp_path, no_pictures
):
    chosen = SHORT | {"preset": "thesis-coco", "input.short_side": 0}
    table = study(
        "benchmark", real / "coco-sample", tmp_path / "a", settings=chosen, seeds=1
    ).findings.table
    assert table[["published_baseline", "published"]].to_numpy().tolist() == [[35.113, 35.245]]
    assert (
        "published"
        not in study("benchmark", scenes, tmp_path / "b", settings=chosen, seeds=1).findings.table
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"sedes = [1]\n{PAIR}", "Did you mean 'seeds'"),
        (f"{PAIR}gambler.lamda = 2", "Did you mean 'gambler.lambda'"),
        ("[arms.alone]", "length >= 2"),
        (PAIR.replace("[0]", "[0, 0]"), "twice"),
        (f'{PAIR}[sweep]\nover = "noise"\nvalues = [20]', "from 0 to 1"),
        (
            f'{PAIR}[sweep]\nover = "noise"\nvalues = [0.2]\noptions.kinds = "drop"',
            "Did you mean 'kind'",
        ),
        (f'{PAIR}[sweep]\nover = "schedule.steps"\nvalues = [2]', "varies schedule.steps"),
    ],
)
def test_mistakes_stop_it_before_anything_is_written(scenes, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        study(write(tmp_path / "s.toml", text), scenes, tmp_path / "out", settings=SHORT)
    assert not (tmp_path / "out").exists()


def test_the_page_for_a_pair_is_self_contained_and_keeps_names_as_text(scenes, tmp_path):
    names = ["<script>alert(1)</script>", "a$b$", "=1+1", "a/b", "猫", "&amp;"]
    data = shutil.copytree(scenes, tmp_path / "data")
    for path in (data / "annotations").iterdir():
        write(
            path,
            read(path)
            | {"categories": [{"id": at, "name": name} for at, name in enumerate(names, 1)]},
        )
    for arm in ("with", "without"):
        train(data, tmp_path / "pair" / arm, settings=SHORT | {"gambler.enabled": arm == "with"})
    findings = report(tmp_path / "pair")
    page = (tmp_path / "pair/report.html").read_text("utf-8")
    assert findings.title == "with against without"
    assert page.index(findings.verdict) < page.index("<table>")
    cells = {html.unescape(cell) for cell in re.findall("<td>(.*?)</td>", page)}
    present = findings.contrasts[0].comparison.classes.query("instances > 0")["name"]
    assert names[0] in set(present) <= cells
    assert page.count("<script") == 1
    assert str(tmp_path) not in page
    # The report's figures on the Gambler are those of `diagnose`, and from as many batches.
    assert all(each in html.unescape(page) for each in diagnose(tmp_path / "pair/with").sentences)
    assert set(re.findall(r'(?:src|href)="(\w+):?', page)) == {"data"}
    assert page.count("<img") == len(list((tmp_path / "pair/figures").glob("*.csv"))) >= 7
    with pytest.raises(InputError, match="--overwrite"):
        report(tmp_path / "pair")


def test_a_long_tail_whose_rare_classes_are_not_validated_still_gets_its_report(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    rare = make_long_tail(data, tmp_path / "tail.json", classes=2).table
    ids = {id_ for id_, target in zip(rare["id"], rare["target"], strict=True) if target}
    val = read(data / "annotations/instances_val.json")
    val["annotations"] = [each for each in val["annotations"] if each["category_id"] not in ids]
    write(data / "annotations/instances_val.json", val)
    design = write(tmp_path / "s.toml", f'{PAIR}[sweep]\nover = "long-tail"\nvalues = [0.5]')
    [contrast] = study(design, data, tmp_path / "out", settings=SHORT).findings.contrasts
    assert contrast.comparison.summary.set_index("name")["verdict"]["long tail"] == "no instances"


def test_the_command_fails_when_a_run_is_missing(scenes, tmp_path, no_pictures):
    design = write(tmp_path / "s.toml", f"{PAIR}[arms.wild]\ngambler.lambda = 1e30")
    line = ["study", str(design), "--data", str(scenes), "--out", str(tmp_path / "out")]
    done = CliRunner().invoke(app, line + as_options(SHORT))
    assert (done.exit_code, "Missing: wild" in done.stderr) == (1, True)
