import numpy as np
import pytest

from gamblerlab import InputError, compare, correlate, evaluate, make_long_tail, train
from gamblerlab.reporting import tables
from support import TINY, awkward_case, coco, perfect, write

NAMES = {1: "a|b_<i>", 2: "50% $x$", 3: "rare", 4: "absent"}


def finding(truth, chance, random):
    """A detector that finds each object of class `k` with `chance[k]`."""
    return [each for each in perfect(truth) if random.random() < chance[each["category_id"]]]


@pytest.fixture
def case(tmp_path):
    """Labels, and a way to write results for them."""
    boxes = [(image, k, (5, 5, 40, 40)) for image in range(200) for k in (1, 2)]
    truth = coco(boxes + [(image, 3, (5, 5, 40, 40)) for image in range(3)], range(200), NAMES)
    random, files = np.random.default_rng(0), []

    def run(*chances):
        files.append(write(tmp_path / f"{len(files)}.json", finding(truth, [0, *chances], random)))
        return files[-1]

    return write(tmp_path / "truth.json", truth), run


def test_a_real_gain_is_found_and_a_rare_class_is_not_judged(case):
    truth, run = case
    baseline, method = run(0.5, 0.6, 0), run(0.9, 0.6, 1)
    result = compare(truth, baseline, method, groups={"common": ["a|b_<i>", 2]})
    classes = result.classes
    assert classes["verdict"].tolist() == ["better", "unclear", "too few", "no instances"]
    assert classes["difference"][2] == 100
    assert classes[["low", "high", "q"]][2:].isna().all(axis=None)
    # AP is the share found, so its interval is that of a difference of two proportions.
    shares = classes.loc[0, ["baseline", "method"]].to_numpy(float) / 100
    expected = 2 * 196 * np.sqrt((shares * (1 - shares)).sum() / 200)
    assert classes["high"][0] - classes["low"][0] == pytest.approx(expected, rel=0.12)

    summary = result.to_json()
    assert summary["AP"]["baseline"] == pytest.approx(evaluate(truth, baseline).summary["AP"])
    assert summary["groups"][0]["difference"] == pytest.approx(classes["difference"][:2].mean())
    assert "two checkpoints, not two methods" in result.scope


def test_a_run_against_itself_and_the_sides_swapped(case):
    truth, run = case
    one, other = run(0.5, 0.6, 0), run(0.8, 0.8, 0)
    same = compare(truth, one, one).to_json()
    assert [same["AP"][key] for key in ("difference", "low", "high", "p")] == [0, 0, 0, 1]
    assert same["verdict"].startswith("There is no clear difference")
    forth, back = (compare(truth, *pair).to_json() for pair in ((one, other), (other, one)))
    assert forth["AP"]["low"] == pytest.approx(-back["AP"]["high"])
    assert "is better than" in forth["verdict"]
    assert "is worse than" in back["verdict"]


def test_one_seed_gives_one_answer(case):
    truth, run = case
    pair = run(0.5, 0.6, 0), run(0.6, 0.6, 0)
    lows = [compare(truth, *pair, seed=seed, resamples=200).summary["low"][0] for seed in (0, 0, 1)]
    assert lows[0] == lows[1] != lows[2]


def test_seeds_that_disagree_undo_a_verdict_that_one_pair_would_give(case):
    truth, run = case
    baseline = [run(chance, chance, 0) for chance in (0.3, 0.55, 0.7)]
    method = [run(chance, chance, 0) for chance in (0.8, 0.45, 0.6)]
    assert compare(truth, baseline[0], method[0]).summary["verdict"][0] == "better"
    result = compare(truth, baseline, method)
    assert result.summary["verdict"][0] == "unclear"
    assert "3 baseline and 3 method runs" in result.scope


def test_mistakes(case, tmp_path):
    truth, run = case
    one, other = run(0.5, 0.5, 0), run(0.5, 0.5, 0)
    with pytest.raises(InputError, match="same detections"):
        compare(truth, [one, write(tmp_path / "copy.json", one.read_bytes())], other)
    with pytest.raises(InputError, match="Did you mean 'rare'"):
        compare(truth, one, other, groups={"mine": ["rar"]})
    with pytest.raises(InputError, match="--resamples"):
        compare(truth, one, other, resamples=1)


def test_lvis_gets_its_frequency_groups(tmp_path):
    truth, results = awkward_case(0, lvis=True, images=20)
    files = [
        write(tmp_path / f"{at}.json", each)
        for at, each in enumerate((truth, results, results[::2]))
    ]
    summary = compare(*files, resamples=50).to_json()
    for name, value in evaluate(files[0], files[2]).summary.items():
        assert summary[name]["method"] == pytest.approx(value)
    assert (
        sum(summary[name]["instances"] for name in ("APr", "APc", "APf"))
        == summary["AP"]["instances"]
    )


def test_runs_bring_their_data_their_rare_classes_and_their_training_set(stored_runs, tmp_path):
    scenes, learned = stored_runs / "scenes", stored_runs / "gambler"
    tail = make_long_tail(scenes, tmp_path / "tail.json", classes=2).classes
    train(
        tmp_path / "tail.json", tmp_path / "run", settings=TINY | {"validation.max_detections": 20}
    )
    for sides in ((tmp_path / "run", learned), (learned, tmp_path / "run")):
        summary = compare(scenes, *sides, resamples=20).to_json()
        assert [group["name"] for group in summary["groups"]] == ["long tail"]
    result = correlate(scenes, tmp_path / "run", learned, resamples=20)
    assert result.source == "the training set (tail)"
    assert (
        result.classes["frequency"].tolist()
        == tail.set_index("id")["after"][result.classes["id"]].tolist()
    )


def test_names_stay_text_in_markdown_and_latex(case):
    truth, run = case
    result = compare(truth, run(0.5, 0.6, 0), run(0.9, 0.6, 1), resamples=50)
    markdown, latex = (
        " ".join(write(result).split()) for write in (tables.to_markdown, tables.to_latex)
    )
    assert "| a\\|b\\_&lt;i&gt; | 200 |" in markdown
    assert "| 50% \\$x\\$ | 200 |" in markdown
    assert "a\\textbar{}b\\_\\textless{}i\\textgreater{} & 200 &" in latex
    assert "50\\% \\$x\\$ & 200 &" in latex
    assert "rare & 3 & 0.00 & 100.00 & $+100.00$ & - & - & too few \\\\" in latex


def test_the_two_real_voc_detectors(real):
    files = [real / f"voc/test2007{name}.json.gz" for name in ("", "_yolov3", "_yolov2")]
    overall = compare(*files).to_json()["AP"]
    assert overall["difference"] == pytest.approx(7.9356, abs=5e-5)
    assert 7 < overall["low"] < overall["high"] < 9
