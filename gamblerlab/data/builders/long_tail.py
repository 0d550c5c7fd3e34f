"""`make-long-tail`: the thesis's COCO-LT, for any dataset."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize, sparse

from gamblerlab.data.builders.source import beside, open_source
from gamblerlab.data.builders.thinning import Thinning, thinning
from gamblerlab.data.builders.writer import Edit, write_dataset
from gamblerlab.data.dataset import Flags, Floats, Ints
from gamblerlab.errors import InputError
from gamblerlab.files import PathLike
from gamblerlab.tables import write_csv

log = logging.getLogger(__name__)

# A limit in nodes and not in seconds, so that the answer does not depend on the computer.
NODE_LIMIT = 2000


def make_long_tail(
    data: PathLike,
    out: PathLike,
    *,
    classes: int = 10,
    keep: float = 0.5,
    split: str | None = None,
    images: PathLike | None = None,
    overwrite: bool = False,
) -> Thinning:
    """Remove whole images until the rarest `classes` have the share `keep` of their instances.

    The other classes lose as little as they can. The counts are written beside `out`, with a
    `target` for each rare class.
    """
    if not 0 < keep <= 1:
        raise InputError(f"--keep must be above 0 and at most 1, such as 0.5, not {keep:g}.")
    table_file = beside(out, "counts.csv")
    source = open_source(data, split, [Path(out), table_file], overwrite, images)
    dataset, counts = source.dataset, source.dataset.instances
    present = np.flatnonzero(counts)
    if not 1 <= classes < len(present):
        raise InputError(
            f"{dataset.split.path} has {len(present)} classes with boxes, so {classes} cannot be "
            "the rare ones. Pass --classes with a number from 1 to one fewer than that."
        )
    rare = present[np.argsort(counts[present], kind="stable")][:classes]
    target = np.full(len(counts), None)
    target[rare] = np.floor(keep * counts[rare] + 0.5).clip(1).astype(np.int64).tolist()

    kept = ~images_to_remove(
        dataset.cells, len(dataset.image_ids), rare, target[rare].astype(np.int64)
    )
    step = {"command": "make-long-tail", "classes": classes, "keep": keep}
    edit = Edit(step | {"rare": [dataset.names[at] for at in rare]}, keep_images=kept)
    write_dataset(source, edit, Path(out))
    result = thinning(dataset, kept, target=target)
    write_csv(table_file, result.table)
    return result


def images_to_remove(
    cells: tuple[Ints, Ints, Ints], images: int, rare: Ints, target: Ints
) -> Flags:
    """Bring the `rare` classes as near their `target` as whole images allow, without emptying
    any; of the ways to do so, take the one that costs the others the least summed share.

    `cells` is image, category and count, as in `Dataset.cells`.
    """
    image, category, count = cells
    totals = np.bincount(category, count)
    is_rare = np.isin(category, rare)
    cost = np.bincount(image, ~is_rare * count / totals[category], minlength=images)
    candidates, column = np.unique(image[is_rare], return_inverse=True)
    row = np.argsort(rare)[np.searchsorted(np.sort(rare), category[is_rare])]
    holds = sparse.csr_array((count[is_rare], (row, column)), (len(rare), len(candidates)))

    # The variables: whether to remove each candidate, and each class's excess and shortfall.
    slack = sparse.eye_array(len(rare))
    surplus = totals[rare] - target
    balance = optimize.LinearConstraint(sparse.hstack([holds, slack, -slack]), surplus, surplus)
    upper: Floats = np.concatenate([np.ones(len(candidates)), surplus, target - 1])
    miss = (np.arange(len(upper)) >= len(candidates)).astype(np.float64)
    # Shares are scaled up to stand clear of the solver's tolerances.
    shares = np.concatenate([cost[candidates] * totals.sum(), np.zeros(2 * len(rare))])

    solution = _solve(shares, upper * (1 - miss), [balance])
    if solution is None:
        nearest = _solve(miss, upper, [balance])
        assert nearest is not None  # removing nothing is always a solution
        as_near = optimize.LinearConstraint(miss, ub=round(float(miss @ nearest)))
        cheapest = _solve(shares, upper, [balance, as_near])
        solution = nearest if cheapest is None else cheapest
    remove = np.zeros(images, bool)
    remove[candidates] = solution[: len(candidates)] > 0.5
    return remove


def _solve(cost: Floats, upper: Floats, constraints: list[Any]) -> Floats | None:
    found = optimize.milp(
        cost,
        integrality=np.ones(len(cost)),
        bounds=optimize.Bounds(0, upper),
        constraints=constraints,
        options={"node_limit": NODE_LIMIT, "presolve": False},
    )
    if found.x is not None and not found.success:
        log.warning("The search stopped within %.2f%% of the best choice.", 100 * found.mip_gap)
    return found.x
