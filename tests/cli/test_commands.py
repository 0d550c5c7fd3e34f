import json
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

from gamblerlab_cli.main import app
from support import (
    TINY,
    as_options,
    awkward_case,
    coco,
    detector,
    perfect,
    read,
    run_command,
    scattered,
    write,
)


def modules_after(*arguments):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from gamblerlab_cli.main import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_help_imports_nothing_heavy_and_scoring_no_torch(tiny_run):
    assert not modules_after("train", "--help") & {"torch", "numpy", "pandas", "matplotlib"}
    assert modules_after("evaluate", tiny_run) & {"torch", "numpy", "pandas"} == {"numpy"}


def test_help_groups_the_commands_and_each_ones_example_runs(stored_runs, tmp_path, monkeypatch):
    listed = CliRunner().invoke(app, "--help").stdout
    assert listed.index("Judge any") < listed.index("evaluate") < listed.index("Train, and study")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(stored_runs / "scenes", "my-dataset")
    truth = scattered(0, images=30)
    write(tmp_path / "val.json", truth)
    for seed, name in enumerate(("old", "new", "old-1", "old-2", "new-1", "new-2")):
        write(tmp_path / f"{name}.json", detector(truth, seed))
    learned = stored_runs / "gambler"
    quick = f" --config={learned}/config.toml --init={learned} --steps=2 --set=schedule.rate=1e-4"
    for run in ("runs/gambler", "runs/plain --no-gambler"):
        assert CliRunner().invoke(app, f"train my-dataset --out {run}{quick}").exit_code == 0
    monkeypatch.setattr("gamblerlab.studies.sections.Sections.all", lambda self: [])
    shortened = {
        "train": quick,
        "demo": " --steps 1 --jobs 1",
        "study": " " + " ".join(as_options(TINY)),
    }
    for command in app.registered_commands:
        name = command.callback.__name__.replace("_", "-")
        assert f"\n  {name} " in listed
        [line] = re.findall(f"Example: gamblerlab ({name} .*)", command.callback.__doc__)
        shutil.rmtree("figures", ignore_errors=True)
        if name == "fix-labels":
            pd.read_csv("errors/findings.csv").assign(accept="yes").to_csv("errors/findings.csv")
        done = CliRunner().invoke(app, line + shortened.get(name, ""))
        assert done.exit_code == 0, (line, done.exception)


def test_train_predict_evaluate(scenes, tmp_path):
    run, found = tmp_path / "run", tmp_path / "found.json"
    chosen = {key: value for key, value in TINY.items() if key != "schedule.steps"}
    trained = run_command(
        "train", scenes, "--out", run, "--steps", 2, "--no-gambler", *as_options(chosen)
    )
    assert "AP75" in trained.stdout, trained.stderr
    assert (run / "metrics.jsonl").read_text().count("\n") == 2
    assert run_command("predict", run, scenes, "--out", found, "--device", "cpu").returncode == 0
    printed = json.loads(run_command("evaluate", scenes, found, "--json").stdout)
    assert printed == read(run / "evaluation.json")
    assert {"id", "name", "AP"} <= set(printed["classes"][0])
    assert printed["APl"] is None


def test_class_names_stay_text_in_the_terminal(tmp_path, monkeypatch):
    names = dict(enumerate(["[bold]x[/]", "猫", "a$b$", "\x1b[2Jwipe"]))
    truth = coco([(1, id_, (5, 5, 20, 20)) for id_ in names], names=names)
    paths = write(tmp_path / "t.json", truth), write(tmp_path / "r.json", perfect(truth))
    lines = run_command("evaluate", *paths).stdout.splitlines()
    assert [line.split()[0] for line in lines[2:6]] == ["[bold]x[/]", "猫", "a$b$", "\\x1b[2Jwipe"]
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "\\u732b" in run_command("evaluate", *paths).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "nowhere", "r.json"], "does not exist"),
        (["train", "nowhere", "--out", "run", "--set", "gambler.lamda=2"], "gambler.lambda"),
        (["train", "nowhere", "--out", "run", "--config", "gone.toml"], "gone.toml: No such file"),
    ],
)
def test_a_mistake_is_one_line_on_stderr(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run_command(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


def test_the_demo_trains_both_arms_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "no-cache"))
    done = run_command("demo", "--out", tmp_path / "demo", "--steps", 2)
    assert "3 + 3" in done.stdout, done.stderr
    assert (done.returncode, "withheld" in (tmp_path / "demo/report.html").read_text()) == (0, True)
    assert "is not a study" in run_command("demo", "--out", tmp_path).stderr


def test_the_dataset_commands(scenes, tmp_path):
    noisy = run_command("make-noisy-dataset", scenes, "--rate", 0.5, "--out", tmp_path / "n.json")
    changed = (tmp_path / "n.changes.csv").read_text().count("\n") - 1
    assert "Asked for 50%" in noisy.stdout, noisy.stderr
    assert f": {changed} of " in noisy.stdout
    subset = run_command("make-subset", scenes, "--fraction", 0.04, "--out", tmp_path / "s.json")
    assert "Kept 1 of 24 images" in subset.stdout
    assert "vanished" in subset.stdout
    tail = run_command("make-long-tail", scenes, "--classes", 2, "--out", tmp_path / "t.json")
    assert "The other classes lost" in tail.stdout, tail.stderr
    assert (tmp_path / "t.counts.png").read_bytes().startswith(b"\x89PNG")

    report = run_command("inspect", tmp_path / "s.json", "--json", "--out", tmp_path / "figures")
    assert json.loads(report.stdout)["images"] == 1
    assert len(list((tmp_path / "figures").iterdir())) == 4
    assert "--overwrite" in run_command("inspect", scenes, "--out", tmp_path / "figures").stderr
    assert "disc" in run_command("inspect", scenes).stdout


def test_compare_and_correlate(tmp_path):
    truth, results = awkward_case(0, images=20)
    files = [
        write(tmp_path / f"{at}.json", each)
        for at, each in enumerate((truth, results[::2], results[1::2], results))
    ]
    sides = [files[0], "--baseline", files[1], "--baseline", files[2], "--method", files[3]]
    done = run_command(
        "compare", *sides, "--group", "two=a,b", "--json", "--out", tmp_path / "tables"
    )
    printed = json.loads(done.stdout)
    assert printed["AP"]["low"] < printed["AP"]["difference"] < printed["AP"]["high"]
    assert [printed["classes"][2][key] for key in ("id", "difference", "low", "high", "q")] == [
        5,
        *[None] * 4,
    ]
    assert "\ntwo," in (tmp_path / "tables/summary.csv").read_text()
    assert printed["verdict"] in (tmp_path / "tables/comparison.md").read_text()
    assert printed["verdict"] in run_command("compare", *sides).stdout

    done = run_command("correlate", *sides, "--out", tmp_path / "figures")
    assert "held-out baseline run" in done.stdout, done.stderr
    pictures = list((tmp_path / "figures").glob("*.png"))
    assert len(pictures) == 7
    assert all(picture.with_suffix(".csv").exists() for picture in pictures)


def test_the_commands_that_look_at_runs(tiny_run, tmp_path):
    first = tiny_run / "checkpoints/step-000003.safetensors"
    done = run_command(
        "viz-bets", tiny_run, first, "--image", 25, "--level", 4, "--out", tmp_path / "bets"
    )
    assert {path.stem for path in (tmp_path / "bets").glob("*.png")} == {
        "1-25-heat",
        "1-25-levels-1-run_step_6",
        "1-25-levels-2-run_step_3",
        "1-25-P4",
        "smoothing",
    }, done.stderr
    assert "times a uniform bet" in run_command("diagnose", tiny_run, "--batches", 1).stdout
    sides = ["--baseline", write(tmp_path / "none.json", []), "--method", tiny_run]
    done = run_command(
        "viz-detections", *sides, "--min-score", 0, "--count", 1, "--out", tmp_path / "boxes"
    )
    assert len(list((tmp_path / "boxes").glob("worse-1-*"))) == 2, done.stderr


def test_difficulty_and_guesses(tiny_run, scenes, tmp_path):
    sets = [scenes, scenes / "annotations/instances_train.json"]
    done = run_command(
        "difficulty", *sets, "--no-clutter", "--top", 2, "--by", "cpl", "--json", "--out", tmp_path
    )
    datasets = json.loads(done.stdout)["datasets"]
    assert [
        (each["images"], len(each["classes"]), each["mean"]["clutter"]) for each in datasets
    ] == [(6, 2, None), (24, 2, None)]
    assert len(read(tmp_path / "instances_train-top-2.json")["categories"]) == 2
    assert "disc" in run_command("difficulty", scenes, "--no-clutter").stdout
    done = run_command("guesses", tiny_run, write(tmp_path / "none.json", []), "--out", tmp_path)
    assert "upper bound" in done.stdout, done.stderr
    assert {path.stem for path in tmp_path.glob("*.png")} == {
        "distributions",
        "guesses",
        "cumulative",
    }


def test_inspect_fails_on_an_error(tmp_path):
    labels = write(tmp_path / "val.json", coco([(1, 1, (5, 5, 20, 20))]))
    write(tmp_path / "1.jpg", b"not an image")
    done = CliRunner().invoke(app, ["inspect", str(labels)])
    assert (done.exit_code, "Error: " in done.stdout) == (1, True)
