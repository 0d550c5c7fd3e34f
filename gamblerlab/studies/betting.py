"""The section of a report on a run's Gambler."""

from functools import partial
from pathlib import Path

import numpy as np

from gamblerlab.errors import InputError
from gamblerlab.evaluation.inputs import load_truth
from gamblerlab.inference.bet_maps import viz_bets
from gamblerlab.inference.diagnose import diagnose
from gamblerlab.plots import bets
from gamblerlab.reporting.page import Plot, Section
from gamblerlab.runs.folder import RunFolder
from gamblerlab.training.method import has_gambler

HEADING = "What the Gambler learned"


def betting_sections(at: int, run: RunFolder, data: Path | None) -> list[Section]:
    if not has_gambler(run.settings) or "weighting" in run.record.own_parts:
        return []
    try:
        diagnosis = diagnose(run.path, data)
        val = load_truth(data, None, [run])
        busiest = val.image_ids[np.bincount(val.objects.image).argmax()]
        [own] = viz_bets(run.path, data=data, chosen=[busiest])
    except InputError as error:
        return [Section(HEADING, sentences=[f"Its bets cannot be shown: {error}"])]
    seed = f"seed {run.settings.seed}"
    plots = [
        Plot(f"{at}-{name}", caption, partial(draw, image=own.image), own.anchors.assign(run=seed))
        for name, caption, draw in (
            ("heat", "Bets over the validation image with the most objects.", bets.heat_maps),
            ("levels", "Its labels, loss and bets at each level.", bets.level_grids),
        )
    ]
    said = [
        f"{seed.capitalize()}, on {diagnosis.images:,} validation images.",
        *diagnosis.sentences,
    ]
    return [Section(HEADING, sentences=said, plots=plots)]
