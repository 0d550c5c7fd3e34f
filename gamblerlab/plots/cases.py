"""Crops of single errors, a row for each cause."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gamblerlab.columns import CORNERS
from gamblerlab.data.dataset import ImageId
from gamblerlab.data.images import ImageFile, read_image
from gamblerlab.plots import images, style

TRUE, FOUND = "#56E0FF", "#FF4D4D"
CONTEXT, LEAST_SIDE, PIXELS = 1.6, 64, 320


def crops(cases: pd.DataFrame, files: Mapping[ImageId, ImageFile]) -> Figure:
    """From an explanation's `cases` of one side, and its `files`."""
    causes = list(cases.groupby("cause", sort=False))
    columns = max(5, *(len(own) for _, own in causes))
    figure = style.new_figure(style.PAGE, 0.3 + (0.35 + 6.7 / columns) * len(causes))
    for row, (cause, own) in enumerate(causes):
        for column, case in enumerate(own.to_dict("records")):
            ax = figure.add_subplot(len(causes), columns, row * columns + column + 1)
            _crop(ax, case, files[case["image_id"]])
            if column == 0:
                ax.set_ylabel(str(cause).capitalize())
    keys = {
        "True box": Line2D([], [], color=TRUE, linestyle="dashed"),
        "Detection": Line2D([], [], color=FOUND),
    }
    style.legend(figure, keys, loc="outside lower center")
    return figure


def _crop(ax: Axes, case: Mapping[Any, Any], file: ImageFile) -> None:
    boxes = np.array([[case[prefix + name] for name in CORNERS] for prefix in ("true_", "")])
    size = np.array(file.size)
    low = np.nanmin(boxes[:, :2], axis=0).clip(0, size)
    high = np.nanmax(boxes[:, 2:], axis=0).clip(0, size)
    side = min(max(CONTEXT * (high - low).max(), LEAST_SIDE), size.max())
    # A square about the boxes, moved inside the image where it fits.
    centre = np.where(side < size, ((low + high) / 2).clip(side / 2, size - side / 2), size / 2)
    left, top, right, bottom = np.concatenate([centre - side / 2, centre + side / 2])
    inside = np.round([left, top, right, bottom]).clip(0, np.tile(size, 2)).astype(int).tolist()
    pixels = read_image(file).crop(inside)
    pixels.thumbnail((PIXELS, PIXELS))
    ax.imshow(pixels, extent=(inside[0], inside[2], inside[3], inside[1]))
    ax.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    for box, colour, dashes in zip(boxes[::-1], (FOUND, TRUE), ("solid", "dashed"), strict=True):
        if not np.isnan(box).any():
            images.draw_boxes(ax, box[None], colour, 1.0, linestyles=dashes)

    true, predicted = (
        None if pd.isna(case[key]) else style.shortened(case[key], 18)
        for key in ("true", "predicted")
    )
    said = f"{predicted} {case['score']:.2f}" if predicted else true
    said = f"{true} as {said}" if true and predicted and true != predicted else said
    images.title(ax, f"{said}\n{case['cost']:.2g} points")
