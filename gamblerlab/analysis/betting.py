"""What a Gambler's bets follow, and what they are worth."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from gamblerlab.data.dataset import Dataset, Floats, Ints
from gamblerlab.evaluation.bootstrap import draw_counts
from gamblerlab.evaluation.clusters import ClusterBy, Clusters, effective_count, find_clusters
from gamblerlab.reporting import bets
from gamblerlab.reporting.basis import Basis
from gamblerlab.reporting.outputs import Output, Saveable

KINDS = ("foreground", "ignored", "background")
RESAMPLES = 1000
MIN_FOREGROUND = 3  # anchors that an image needs for a correlation among them


@dataclass(frozen=True)
class ImageBets:
    """One image's `R` anchors. Each of the three bets sums to 1."""

    level: Ints  # 3 to 7
    labels: Ints  # a class, -1 for background or -2 for ignored
    losses: Floats
    bets: Floats
    foreground_bets: Floats
    best_bets: Floats


@dataclass(frozen=True, repr=False)
class Diagnosis(Saveable):
    """Every table has a `name`, a `value`, and a 95% interval from `low` to `high`."""

    images: int
    winnings: pd.DataFrame  # as multiples of a uniform bet's: gambler, foreground, best
    correlations: pd.DataFrame  # of bets with foreground, loss, and loss among foreground
    budget: pd.DataFrame  # in points, `by` kind, level or class, beside `anchors` and `loss`
    gradient: pd.DataFrame  # the adversarial term's norm in points of the whole gradient's
    basis: Basis

    @property
    def sentences(self) -> list[str]:
        return bets.sentences(self)

    def outputs(self) -> list[Output]:
        from gamblerlab.plots import forest

        others = [
            Output(name, getattr(self, name)) for name in ("correlations", "budget", "gradient")
        ]
        draw = partial(forest.values, label="Winnings, as a multiple of a uniform bet's")
        return [Output("winnings", self.winnings, draw), *others]

    def to_json(self) -> dict[str, Any]:
        tables = {
            "winnings": self.winnings,
            "correlations": self.correlations,
            "gradient": self.gradient,
        }
        return {
            **self.basis.to_json(),
            **{name: table.set_index("name").to_dict("index") for name, table in tables.items()},
            "budget": {
                by: rows.drop(columns="by").to_dict("records")
                for by, rows in self.budget.groupby("by", sort=False)
            },
            "summary": self.sentences,
        }


def _dot(x: Floats, y: Floats) -> float:
    """Without BLAS, whose threads go on spinning and starve the networks of the next image."""
    return float((x * y).sum())


def _correlation(x: Floats, y: Floats) -> float:
    if len(x) < MIN_FOREGROUND or any(np.ptp(v) <= 1e-6 * abs(v).max() for v in (x, y)):
        return np.nan
    x, y = x - x.mean(), y - y.mean()
    return _dot(x, y) / np.sqrt(_dot(x, x) * _dot(y, y))


def _ratios(
    names: Iterable[str], top: Floats, bottom: Floats, seed: int, clusters: Clusters | None = None
) -> pd.DataFrame:
    """Sums over rows of `top` `(N, F)` over those of `bottom`, with the rows resampled."""
    clusters = clusters or Clusters(np.arange(len(top)))
    count = clusters.count
    drawn_units = draw_counts(count, RESAMPLES, np.random.default_rng(seed))
    blocks = (block[clusters.member] for block in drawn_units)
    with np.errstate(invalid="ignore", divide="ignore"):
        drawn = np.vstack([(block.T @ top) / (block.T @ bottom) for block in blocks])
    ends = pd.DataFrame(drawn[1:]).quantile([0.025, 0.975]).to_numpy()
    if 1 < count < len(top):  # percentiles of a few clusters are too close together
        freedom = max(effective_count(np.bincount(clusters.member)) - 1, 1)
        stretch = (
            stdtrit(freedom, 0.975) / ndtri(0.975) * np.sqrt(clusters.widening * (1 + 1 / freedom))
        )
        ends = drawn[0] + stretch * (ends - drawn[0])
    low, high = ends if count > 1 else np.full_like(ends, np.nan)
    return pd.DataFrame({"name": list(names), "value": drawn[0], "low": low, "high": high})


def summarize_bets(
    images: Iterable[tuple[int, ImageBets]],
    dataset: Dataset,
    names: list[str],
    gradient_norms: Floats,
    seed: int = 0,
    cluster_by: ClusterBy = "auto",
) -> Diagnosis:
    """`images` come with their positions in `dataset`, in any order.

    `gradient_norms` is `(batches, 4)`: through the loss, the bets, both, and the whole.
    """
    levels = range(3, 8)
    groups = [("kind", kind) for kind in KINDS] + [("level", f"P{level}") for level in levels]
    groups += [("class", name) for name in names]
    order, won, related, shares = [], [], [], []
    anchor_shares, loss_totals = np.zeros((2, len(groups)))
    for index, image in images:
        order.append(index)
        foreground = image.labels >= 0
        kind = np.where(foreground, 0, image.labels + len(KINDS))

        def split(weights: Floats, image: ImageBets = image, kind: Ints = kind) -> Floats:
            by_class = np.bincount(image.labels[kind == 0], weights[kind == 0], len(names))
            by_level = np.bincount(image.level - levels[0], weights, len(levels))
            return np.concatenate([np.bincount(kind, weights, len(KINDS)), by_level, by_class])

        uniform = np.full(len(kind), 1 / len(kind))
        placed = image.bets, image.foreground_bets, image.best_bets, uniform
        won.append([_dot(bet, image.losses) for bet in placed])
        related.append(
            [
                _correlation(image.bets, foreground.astype(np.float64)),
                _correlation(image.bets, image.losses),
                _correlation(image.bets[foreground], image.losses[foreground]),
            ]
        )
        shares.append(100 * split(image.bets))
        anchor_shares += split(uniform)
        loss_totals += split(image.losses)

    winnings, correlations = np.array(won), np.array(related)
    excess = winnings[:, 0] * winnings[:, 3].sum() - winnings[:, 3] * winnings[:, 0].sum()
    found = find_clusters(dataset, cluster_by, [excess[np.argsort(order)][None]])
    over_images = partial(_ratios, seed=seed, clusters=replace(found, member=found.member[order]))
    budget = over_images((name for _, name in groups), np.array(shares), np.ones((len(won), 1)))
    budget[["low", "high"]] = budget[["low", "high"]].clip(0, 100)
    budget.insert(0, "by", [by for by, _ in groups])
    budget["anchors"] = 100 * anchor_shares / len(won)
    budget["loss"] = 100 * loss_totals / (loss_totals[: len(KINDS)].sum() or np.nan)
    flows = ("through_loss", "through_bets", "both")
    return Diagnosis(
        len(won),
        over_images(("gambler", "foreground", "best"), winnings[:, :3], winnings[:, 3:]),
        over_images(
            ("foreground", "loss", "loss_in_foreground"),
            np.nan_to_num(correlations),
            (~np.isnan(correlations)).astype(np.float64),
        ),
        budget[(budget["by"] != "class") | (budget["anchors"] > 0)].reset_index(drop=True),
        _ratios(flows, 100 * gradient_norms[:, :3], gradient_norms[:, 3:], seed),
        Basis(
            dataset.split.name,
            len(won),
            len(dataset.objects),
            RESAMPLES,
            found.kind,
            found.count,
            found.looked,
        ),
    )


def bet_limits(anchors: int) -> pd.DataFrame:
    """The most and the least of the budget that one of `anchors` can get, against beta."""
    beta = np.logspace(-6, 1, 57)
    return pd.DataFrame(
        {
            "beta": beta,
            "anchors": anchors,
            "largest": (1 + beta) / (1 + anchors * beta),
            "smallest": beta / (anchors - 1 + anchors * beta),
        }
    )
