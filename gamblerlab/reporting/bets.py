"""A diagnosis of a Gambler in sentences."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from gamblerlab.analysis.betting import Diagnosis

WEAK, SLIGHT_PULL = 0.2, 5.0  # a correlation, and a share of the gradient, too small to matter
SLIGHT_EDGE = 0.05  # over or under a uniform bet's winnings: the printed figure is still 1.0


def sentences(diagnosis: "Diagnosis") -> list[str]:
    return [
        *_on_winnings(diagnosis.winnings.set_index("name")),
        *_on_correlations(diagnosis.correlations.set_index("name")),
        *_on_budget(diagnosis.budget),
        *_on_gradient(diagnosis.gradient.set_index("name")),
    ]


def _on_winnings(won: Any) -> list[str]:
    own, mask, best = won["value"]
    figures = (
        f"The Gambler wins {own:.1f} times a uniform bet; a bet on the foreground mask wins "
        f"{mask:.1f} times, and the best possible bet {best:.1f} times."
    )
    if won["high"]["gambler"] < 1 and own < 1 - SLIGHT_EDGE:
        return [figures, "It clearly does worse than betting blindly."]
    if own < 1 + SLIGHT_EDGE or not won["low"]["gambler"] > 1:
        return [figures, "It has not clearly learned to do better than betting blindly."]
    if won["low"]["gambler"] > won["high"]["foreground"]:
        return [figures, "It beats the mask, so it knows more than where the objects are."]
    if won["high"]["gambler"] < won["low"]["foreground"]:
        return [figures, "It falls short of the mask, which only knows where the objects are."]
    return [figures, "It does not clearly beat the mask: knowing where the objects are is enough."]


def _on_correlations(follows: Any) -> list[str]:
    objects, loss, within = follows["value"]
    if np.isnan(objects) or np.isnan(loss):
        return ["Its bets are too even, or objects too few, to correlate with anything."]
    lead = "objects more than the loss" if objects > loss else "loss more than the objects"
    if max(objects, loss) < WEAK:
        lead = "objects and the loss only weakly"
    said = [
        f"Its bets follow the {lead} "
        f"(correlation {objects:.2f} with foreground, {loss:.2f} with loss)."
    ]
    if within >= WEAK:
        said.append(f"Among foreground anchors it favours those with more loss ({within:.2f}).")
    elif within <= -WEAK:
        said.append(f"Among foreground anchors it favours the easy ones ({within:.2f}).")
    elif not np.isnan(within):
        said.append(f"Among foreground anchors it barely tells hard from easy ({within:.2f}).")
    return said


def _on_budget(budget: pd.DataFrame) -> list[str]:
    row = budget.iloc[0]
    return [
        f"Foreground is {row['anchors']:.1f}% of the anchors and {row['loss']:.0f}% of the loss, "
        f"and gets {row['value']:.1f}% of the budget."
    ]


def _on_gradient(pull: Any) -> list[str]:
    share = pull["value"]["both"]
    effect = "too little to change training much" if share < SLIGHT_PULL else "enough to matter"
    return [f"The adversarial term is {share:.1f}% of the detector's gradient: {effect}."]
