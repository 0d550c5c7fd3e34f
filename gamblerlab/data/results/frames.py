"""Results as a table: a CSV file or a DataFrame."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gamblerlab.data.dataset import Floats, xyxy_to_xywh
from gamblerlab.data.results.coco import read_records
from gamblerlab.data.results.detections import RawDetections, interned
from gamblerlab.errors import InputError
from gamblerlab.files import map_json

# Headers are compared in lower case, without spaces, dashes or underscores.
_IMAGES = ("imageid", "image", "img")
_FILES = ("filename", "file", "imagename", "imagepath", "path")
_NUMBERS = ("categoryid", "classid", "category", "class", "cls", "label", "labels")
_NAMES = ("categoryname", "classname", "labelname", "name")
_SCORES = ("score", "scores", "confidence", "conf")
_CORNERS = ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom")
_CENTRES = ("xcenter ycenter", "xcentre ycentre", "centerx centery", "cx cy", "xc yc")
_STARTS = ("x y", "left top", "xmin ymin", "x1 y1", "bboxx bboxy")
_SIDES = ("width height", "w h", "bboxwidth bboxheight", "bboxw bboxh")


def read_csv(path: Path) -> RawDetections:
    content = bytes(map_json(path))
    delimiter = max(",;\t", key=lambda each: content[:10_000].count(each.encode()))
    try:
        frame = pd.read_csv(io.BytesIO(content), sep=delimiter, dtype=str, keep_default_na=False)
    except (ValueError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a UTF-8 CSV table: {str(error).strip()}.") from error
    return read_frame(str(path), frame[(frame != "").any(axis=1)])


def read_frame(origin: str, given: pd.DataFrame, *, masks: bool = False) -> RawDetections:
    if masks or given.columns.empty:
        return read_records(origin, given.to_dict("records"), masks=masks)
    frame = given.rename(columns=lambda name: re.sub(r"[\s_-]", "", str(name)).lower())

    def first(what: str, *headers: str) -> Any:
        if found := [header for header in headers if header in frame]:
            return frame[found[0]]
        if not what:
            return None
        raise InputError(
            f"{origin} has no column for {what}. It needs image_id, category_id or name, score, "
            f"and x, y, width, height or xmin, ymin, xmax, ymax. It has: "
            f"{', '.join(map(str, given.columns))}."
        )

    keys = [_key(each) for each in first("the image", *_IMAGES, *_FILES).tolist()]
    labels = [_label(each) for each in first("the class", *_NUMBERS, *_NAMES).tolist()]
    score = _numeric(origin, first("the score", *_SCORES))
    xywh = _boxes(origin, frame)
    if xywh is None:
        xywh = first("the box")
    (images, image), (categories, category) = interned(keys), interned(labels)
    raw = RawDetections(origin, images, categories, image, category, xywh, score)
    if (files := first("", *_FILES)) is not None:
        raw = replace(raw, files=dict(zip(keys, map(str, files), strict=True)))
    if (names := first("", *_NAMES)) is not None:
        raw = replace(raw, names=dict(zip(labels, map(_text, names), strict=True)))
    return raw


def _text(value: Any) -> str:
    """Less the mark that keeps a spreadsheet from running it as a formula."""
    return re.sub(r"^'(?=[=+@-])", "", str(value).strip())


def _key(value: Any) -> int | str:
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    return _text(value)


def _label(value: Any) -> int | str:
    key = _key(value)
    return int(float(key)) if re.fullmatch(r"\d{1,15}(\.0*)?", str(key)) else key


def _numeric(origin: str, cells: "pd.Series[Any]") -> Floats:
    try:
        return cells.to_numpy().astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin}, column {cells.name}: {error}.") from error


def _boxes(origin: str, frame: pd.DataFrame) -> Floats | None:
    def columns(sets: tuple[str, ...]) -> Floats | None:
        headers = next((each.split() for each in sets if set(each.split()) <= set(frame)), [])
        return (
            np.column_stack([_numeric(origin, frame[each]) for each in headers])
            if headers
            else None
        )

    if "bbox" in frame:
        try:
            boxes = [json.loads(each) if isinstance(each, str) else each for each in frame["bbox"]]
            return np.array(boxes, np.float64).reshape(len(frame), 4)
        except (TypeError, ValueError) as error:
            raise InputError(f"{origin}: each bbox must be [x, y, width, height].") from error
    if (corners := columns(_CORNERS)) is not None:
        return xyxy_to_xywh(corners)
    if (sides := columns(_SIDES)) is None:
        return None
    if (centres := columns(_CENTRES)) is not None:
        return np.hstack([centres - sides / 2, sides])
    return None if (starts := columns(_STARTS)) is None else np.hstack([starts, sides])
