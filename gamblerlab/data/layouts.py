"""Recognising a dataset's layout and its splits."""

import re
from pathlib import Path

from gamblerlab.data.dataset import Role, Split
from gamblerlab.data.paths import ROLES, listing, relocate, role_of, subfolders
from gamblerlab.data.yolo import YAML_SUFFIXES, read_description
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.files import read_bytes

NOT_BOXES = re.compile("captions|keypoints|stuff|panoptic|image_info|results|predictions")
CLASS_LISTS = ("classes.txt", "obj.names", "labels/classes.txt")


class NoDatasetError(InputError):
    """A folder holds no labels in any known layout."""


def find_splits(data: Path) -> list[Split]:
    """Every split of a dataset folder, or the one that a file is."""
    data = data.expanduser().resolve()
    if data.is_file():
        if data.suffix.lower() in YAML_SUFFIXES:
            return _described_splits(data)
        return [_coco_split(data)]
    if not data.is_dir():
        raise InputError(f"{data} does not exist.")
    if splits := folder_splits(data):
        return splits
    # Archives unpack into a wrapper or two, such as VOCdevkit/VOC2012.
    children = subfolders(data)
    if len(children) == 1:
        children += subfolders(children[0])
    inner = {child: splits for child in children if (splits := folder_splits(child))}
    if len(inner) == 1 or (inner and children[0] in inner and len(subfolders(data)) == 1):
        return next(iter(inner.values()))
    if inner:
        raise InputError(f"{data} holds several datasets. Name one: {', '.join(map(str, inner))}.")
    raise NoDatasetError(
        f"No dataset found in {data}. Expected COCO or LVIS JSON files, VOC XML files, "
        "or YOLO labels with a data.yaml or classes.txt."
    )


def folder_splits(folder: Path) -> list[Split]:
    """The folder's splits. Labels in a standard place win over JSON files that lie about."""
    return _yolo_splits(folder) or _voc_splits(folder) or _coco_splits(folder)


def sibling_splits(split: Split) -> list[Split]:
    """For a training file named on its own, the files whose paths differ only in the split."""
    file = split.labels
    if split.format != "coco" or split.role != "train":
        return []
    tail = f"{file.parent.name}/{file.name}"
    paths = [file.parent.parent / tail.replace("train", name) for name in ("val", "valid", "test")]
    paths += [file.with_name(file.name.replace("train", name)) for name in ("val", "valid", "test")]
    return [_coco_split(path) for path in dict.fromkeys(paths) if path != file and path.is_file()]


def choose_split(splits: list[Split], name: str | None, default: Role) -> Split:
    """The split called `name`. With no name: the only one, or the one in the `default` role."""
    if name is None and len(splits) == 1:
        return splits[0]
    role = default if name is None else ROLES.get(name.lower())
    found = [split for split in splits if split.name == (name or default)]
    found = found or [split for split in splits if role and split.role == role]
    if name is None and default == "val":
        found = found or [split for split in splits if split.role == "test"]
    names = ", ".join(split.name for split in found or splits)
    if len(found) == 1:
        return found[0]
    if found or name is None:
        raise InputError(f"Cannot tell which split to use. Pass --split, or a file: {names}.")
    raise unknown_name("split", name, [split.name for split in splits])


def _coco_split(file: Path) -> Split:
    stem = re.sub(r"\.json(\.gz)?$", "", file.name, flags=re.IGNORECASE)
    if role_of(stem) is None and file.parent.name.lower().rstrip("0123456789") in ROLES:
        stem = file.parent.name
    return Split(stem, role_of(stem), "coco", file)


def _may_hold_labels(file: Path) -> bool:
    if not file.name.lower().endswith((".json", ".json.gz")) or NOT_BOXES.search(file.name):
        return False
    with file.open("rb") as stream:
        return not stream.read(64).lstrip().startswith(b"[")  # a list is some detector's results


def _coco_splits(folder: Path) -> list[Split]:
    places = [folder] + [
        child
        for child in subfolders(folder)
        if child.name.lower() == "annotations" or role_of(child.name)
    ]
    files = [file for place in places for file in listing(place) if _may_hold_labels(file)]
    # Files that follow a naming convention win over whatever else was saved beside them.
    for pattern in (r"instances_[a-z]+\d*\.json", r"_annotations\.coco\.json"):
        files = [file for file in files if re.match(pattern, file.name)] or files
    splits = [_coco_split(file) for file in files]
    return [split for split in splits if split.role] or splits


def _voc_splits(folder: Path) -> list[Split]:
    def has_xml(place: Path) -> bool:
        return any(file.suffix.lower() == ".xml" for file in listing(place))

    children = {child.name.lower(): child for child in subfolders(folder)}
    labels = children.get("annotations", folder)
    if has_xml(labels):
        sets = children.get("imagesets", folder)
        lists = [
            Split(file.stem, ROLES[file.stem.lower()], "voc", labels, (file,))
            for file in listing(sets / "Main") or listing(sets)
            if file.suffix.lower() == ".txt" and file.stem.lower() in ROLES
        ]
        return lists or [Split("all", None, "voc", labels)]
    return [
        Split(child.name, role_of(child.name), "voc", place)
        for child in children.values()
        if role_of(child.name)
        for place in (child, *subfolders(child))
        if has_xml(place)
    ]


def _yolo_splits(folder: Path) -> list[Split]:
    descriptions = [
        file
        for file in listing(folder)
        if file.suffix.lower() in YAML_SUFFIXES
        and (file.stem.lower() in ("data", "dataset") or b"names:" in read_bytes(file))
    ]
    descriptions = [file for file in descriptions if file.stem.lower() == "data"] or descriptions
    if len(descriptions) > 1:
        names = ", ".join(file.name for file in descriptions)
        raise InputError(f"{folder} has several dataset descriptions. Name one: {names}.")
    if descriptions:
        return _described_splits(descriptions[0])
    classes = next((folder / name for name in CLASS_LISTS if (folder / name).is_file()), None)
    if classes is None or (folder / "Annotations").is_dir() or (folder / "annotations").is_dir():
        return []
    return _undescribed_splits(folder, classes)


def _described_splits(file: Path) -> list[Split]:
    description = read_description(file)
    roots = [relocate(description.path, [file.parent]), file.parent]
    splits = []
    for name in ("train", "val", "valid", "validation", "test"):
        places = getattr(description, name)
        places = [places] if isinstance(places, str) else places
        members = tuple(relocate(each, roots) for each in places if each not in ("", "null", "~"))
        # Roboflow names a test split whether or not the export has one.
        if members and (name != "test" or members[0].exists()):
            splits.append(Split(name, ROLES[name], "yolo", file, members))
    return splits or _undescribed_splits(file.parent, file)


def _undescribed_splits(folder: Path, classes: Path) -> list[Split]:
    images = folder / "images"
    splits = [
        Split(child.name, role_of(child.name), "yolo", classes, (child,))
        for child in subfolders(images) or subfolders(folder)
        if role_of(child.name)
    ]
    return splits or [Split("all", None, "yolo", classes, (images if images.is_dir() else folder,))]
