import runpy
import sys
from pathlib import Path

import nbformat
import pytest
import torch
from matplotlib.figure import Figure
from nbclient import NotebookClient
from torchvision.models import detection

import gamblerlab
from support import coco, write, write_image

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_notebook_runs_and_shows_tables_and_figures():
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", 4)
    NotebookClient(notebook, timeout=300).execute()
    shown = [
        each["data"]
        for cell in notebook.cells
        for each in cell.get("outputs", [])
        if "data" in each
    ]
    assert ["image/png" in each for each in shown] == [False, False, True, False, True]
    assert "The method is better than the baseline" in shown[1]["text/html"]
    assert "<table" in shown[0]["text/html"]


def test_torchvisions_output_reaches_a_verdict_in_ten_lines(tmp_path, monkeypatch, capsys):
    """The real networks' weights need a download, so their outputs are stood in for."""

    class Finds(torch.nn.Module):
        def __init__(self, right):
            super().__init__()
            self.box = torch.tensor([[10.0, 10, right, 50]])

        def forward(self, images):
            assert images[0].shape == (3, 80, 100)
            return [{"boxes": self.box, "scores": torch.ones(1), "labels": torch.tensor([2])}]

    monkeypatch.setattr(detection, "retinanet_resnet50_fpn", lambda weights: Finds(39))
    monkeypatch.setattr(detection, "fcos_resnet50_fpn", lambda weights: Finds(50))
    truth = coco([(image, 2, (10, 10, 40, 40)) for image in range(12)], range(12))
    for image in range(12):
        write_image(tmp_path / f"{image}.jpg")
    script = EXAMPLES / "torchvision_verdict.py"
    monkeypatch.setattr(sys, "argv", ["", str(write(tmp_path / "val.json", truth)), str(tmp_path)])
    runpy.run_path(script)
    assert "better than the baseline checkpoint: +50.00 AP" in capsys.readouterr().out
    assert len([line for line in script.read_text().splitlines()[1:] if line]) <= 10


@pytest.mark.parametrize(
    "analysis",
    [
        lambda data, one, other: gamblerlab.evaluate(data, one),
        lambda data, one, other: gamblerlab.compare(data, one, other, resamples=20),
        lambda data, one, other: gamblerlab.correlate(data, one, other, resamples=20),
        lambda data, one, other: gamblerlab.leaderboard(data, {"a": one, "b": other}, resamples=20),
        lambda data, one, other: gamblerlab.guesses(data, [one, other]),
        lambda data, one, other: gamblerlab.viz_detections(data, one, other, count=0),
        lambda data, one, other: gamblerlab.inspect(data),
        lambda data, one, other: gamblerlab.difficulty(data, clutter=False),
        lambda data, one, other: gamblerlab.diagnose(one, data, batches=1),
        lambda data, one, other: gamblerlab.viz_bets(one, data=data, hardest=1),
    ],
)
def test_every_result_has_a_short_repr_html_tables_and_a_plot(stored_runs, analysis):
    result = analysis(*(stored_runs / name for name in ("scenes", "gambler", "tipster")))
    assert len(repr(result)) < 250
    assert result._repr_html_().count("<table") == len(result.tables()) > 0
    assert isinstance(result.plot(), Figure)
