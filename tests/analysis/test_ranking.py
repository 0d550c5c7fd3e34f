import json

import numpy as np
import pytest
from typer.testing import CliRunner

from gamblerlab import InputError, compare, evaluate, leaderboard
from gamblerlab.evaluation.uncertainty import family_wise
from gamblerlab_cli.main import app
from support import detector, scattered, write

TRUTH = scattered(0, images=150)
ERRORS = {"mid a": 0.06, "50% <best>": 0.02, "mid b": 0.06, "last": 0.12}
METHODS = {
    name: [detector(TRUTH, 10 * at + seed, error) for seed in range(3)]
    for at, (name, error) in enumerate(ERRORS.items())
}


@pytest.fixture(scope="module")
def board():
    return leaderboard(TRUTH, METHODS, resamples=127)


def test_ranks_and_pairs_agree_with_compare(board):
    ranks = board.methods[["best_rank", "worst_rank"]].to_numpy().tolist()
    assert ranks == [[1, 1], [2, 3], [2, 3], [4, 4]]
    assert board.methods["name"][0] == "50% <best>"
    own = np.mean([evaluate(TRUTH, each).summary["AP"] for each in METHODS["last"]])
    assert board.methods["AP"][3] == pytest.approx(own)
    pair = board.pairs.iloc[-1]
    alone = compare(
        TRUTH, METHODS[pair["baseline"]], METHODS[pair["method"]], resamples=127
    ).headline
    columns = ["difference", "low", "high", "p"]
    assert pair[columns].tolist() == pytest.approx(alone[columns].tolist())


def test_hochbergs_adjustment_by_hand():
    adjusted = family_wise(np.array([0.04, 0.001, np.nan, 0.03, 0.5]))
    assert adjusted == pytest.approx([0.08, 0.004, np.nan, 0.08, 0.5], nan_ok=True)


def test_only_what_is_not_beaten_is_bold_and_names_stay_text(board, tmp_path):
    board.save(tmp_path)
    lines = (tmp_path / "leaderboard.tex").read_text().splitlines()
    best, last = (
        next(line for line in lines if line.startswith(f" {name}")) for name in ("50", "last")
    )
    assert best.startswith(r" 50\% \textless{}best\textgreater{}")
    assert rf"\textbf{{{board.methods['AP'][0]:.2f}}}" in best
    assert "textbf" not in last
    assert [line for line in lines if "rule" in line] == [r"\toprule", r"\midrule", r"\bottomrule"]
    assert "<best>" not in (tmp_path / "leaderboard.md").read_text() + board._repr_html_()
    [dots, _] = board.plot().axes[0].lines
    assert dots.get_xdata().tolist() == board.methods["AP"].tolist()


def test_the_command_takes_globs_and_repeated_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "val.json", TRUTH)
    for name, key in (("a", "mid a"), ("z", "last")):
        for seed, each in enumerate(METHODS[key]):
            write(tmp_path / f"{name}{seed}.json", each)
    command = "leaderboard val.json --method A=a*.json --method Z=z0.json --method Z=z1.json --json"
    said = json.loads(CliRunner().invoke(app, f"{command} --metric ap75 --resamples 50").stdout)
    assert [(each["name"], each["runs"]) for each in said["methods"]] == [("A", 3), ("Z", 2)]
    assert said["methods"][0]["low"] < said["methods"][0]["AP75"] < said["methods"][0]["high"]
    assert "NAME=RESULTS" in str(
        CliRunner().invoke(app, "leaderboard val.json --method a0.json").exception
    )
    with pytest.raises(InputError, match="at least two"):
        leaderboard(TRUTH, {"one": "a0.json"})
