"""The page on which findings are accepted or rejected. It needs no other file."""

import base64
import hashlib
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from gamblerlab.columns import SIDES
from gamblerlab.cores import usable_cores
from gamblerlab.data.dataset import Floats, Ints, Objects, xywh_to_xyxy, xyxy_to_xywh
from gamblerlab.data.images import ImageFile, read_image
from gamblerlab.tables import csv_lines

MOST_FINDINGS, MOST_NEARBY = 5000, 40
CONTEXT, LEAST_SIDE, PIXELS = 1.7, 64, 240


def _window(boxes: Floats, size: tuple[int, int] | None) -> list[int]:
    """The corners of a square about a finding's two boxes, less what lies outside the image."""
    low, high = np.nanmin(boxes[:, :2], axis=0), np.nanmax(boxes[:, 2:], axis=0)
    half = max(CONTEXT * (high - low).max(), LEAST_SIDE) / 2
    limit = np.array(size or (np.inf, np.inf))
    start = ((low + high) / 2 - half).clip(0, limit - 1).round()
    return [*map(int, start), *map(int, ((low + high) / 2 + half).clip(start + 1, limit))]


def _crops(file: ImageFile, windows: list[list[int]]) -> list[str]:
    whole, crops = read_image(file), []
    for left, top, right, bottom in windows:
        crop, stream = whole.crop((left, top, right, bottom)), io.BytesIO()
        crop.thumbnail((PIXELS, PIXELS))
        crop.save(stream, "JPEG", quality=72)
        crops.append(base64.b64encode(stream.getvalue()).decode())
    return crops


def _nearby(labels: Objects, rows: Ints, window: list[int]) -> list[list[float]]:
    """Whether a box is missing or repeated shows only beside the other labels."""
    boxes = labels.boxes[rows]
    seen = ((boxes[:, :2] < window[2:]) & (boxes[:, 2:] > window[:2])).all(axis=1)
    return xyxy_to_xywh(boxes[seen][:MOST_NEARBY]).round(1).tolist()


def render(
    findings: pd.DataFrame, labels: Objects, files: Sequence[ImageFile], sentences: list[str]
) -> str:
    """`findings` have their `accept` column first."""
    shown = findings[:MOST_FINDINGS]
    sides = [
        shown[[prefix + side for side in SIDES]].to_numpy(np.float64) for prefix in ("", "new_")
    ]
    corners = np.stack([xywh_to_xyxy(each) for each in sides], axis=1)
    cards: list[dict[str, Any]] = [
        {
            "kind": row["kind"],
            "probability": row["probability"],
            "file": row["file_name"],
            "name": row["name"],
            "newName": row["new_name"],
            "boxes": [None if np.isnan(each[at, 0]) else each[at].tolist() for each in sides],
            "window": _window(corners[at], files[row["image"]].size if files else None),
        }
        for at, row in enumerate(shown.to_dict("records"))
    ]
    held: dict[Any, Any] = pd.DataFrame({"image": labels.image}).groupby("image").indices
    for card, image, own in zip(cards, shown["image"], shown["row"], strict=True):
        rows = held.get(image, labels.image[:0])
        card["nearby"] = _nearby(labels, rows[rows != own], card["window"])
    by_image: dict[Any, Any] = shown.groupby("image").indices if files else {}
    with ThreadPoolExecutor(usable_cores()) as pool:
        windows = ([cards[at]["window"] for at in rows] for rows in by_image.values())
        crops = pool.map(_crops, (files[image] for image in by_image), windows)
        for rows, own in zip(by_image.values(), crops, strict=True):
            for at, crop in zip(rows, own, strict=True):
                cards[at]["crop"] = crop
    header, *lines = (line.decode() for line in csv_lines(findings))
    key = hashlib.sha256("".join(lines).encode()).hexdigest()[:16]
    if len(findings) > len(shown):
        sentences = [*sentences, f"Only the {len(shown):,} likeliest are shown; the CSV has all."]
    source = Path(__file__).with_name("review.html").read_text("utf-8")
    data = {"key": key, "cards": cards, "header": header, "lines": lines}
    return jinja2.Template(source, autoescape=True).render(sentences=sentences, data=data)
