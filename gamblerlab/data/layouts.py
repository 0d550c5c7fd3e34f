"""Recognising a dataset's layout and its splits."""

import gzip
import re
import zlib
from pathlib import Path

from gamblerlab.data.dataset import Role, Split
from gamblerlab.data.paths import (
    ROLES,
    as_named,
    first_bytes,
    is_image,
    listing,
    names_in,
    relocate,
    role_of,
    stem_of,
    subfolders,
    walk,
)
from gamblerlab.data.yolo import YAML_SUFFIXES, read_description
from gamblerlab.data.yolo_files import has_labels, holds_rows, label_folders, labelled_place
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.files import read_bytes, read_text

NOT_BOXES = re.compile("captions|keypoints|stuff|panoptic|image_info|results|predictions")
CLASS_LISTS = ("classes.txt", "obj.names", "labels/classes.txt")
# Where LabelImg, Roboflow and Darknet's users put one: from a dataset's top, or a split's.
OTHER_CLASS_LISTS = ("*.names", "_darknet.labels", "images/classes.txt")
_DARKNET = re.compile(rb"(classes|names)\s*=")
_BUILT = re.compile(rb'"gamblerlab"\s*:\s*\{(?:.{0,9000}?"split"\s*:\s*"([^"]*))?', re.DOTALL)


class NoDatasetError(InputError):
    """A folder holds no labels in any known layout."""


def find_splits(data: Path) -> list[Split]:
    """Every split of a dataset folder, or the one that a file is."""
    data = as_named(data)
    if data.is_file():
        if data.suffix.lower() in YAML_SUFFIXES:
            return _described_splits(data)
        if data.suffix.lower() == ".data":
            return _darknet_splits(data) or find_splits(data.parent)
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
    if splits := _coco_splits(data, built=True):
        return splits
    raise NoDatasetError(
        f"No dataset found in {data}. Expected COCO or LVIS JSON files, VOC XML files, "
        "or YOLO labels with a data.yaml or classes.txt."
    )


def folder_splits(folder: Path) -> list[Split]:
    """The folder's splits. Labels in a standard place win over JSON files that lie about."""
    if splits := _declared_yolo_splits(folder):
        return splits
    # VOC and COCO folders have lists of classes too.
    classes = next((folder / name for name in CLASS_LISTS if (folder / name).is_file()), None)
    if any((folder / name).is_dir() for name in ("Annotations", "annotations")):
        classes = None
    if classes and has_labels(folder):
        return _undescribed_splits(folder, classes)
    splits = _voc_splits(folder) or _coco_splits(folder)
    if splits or not classes:
        return splits or _scattered_yolo_splits(folder)
    return _undescribed_splits(folder, classes)


def sibling_splits(split: Split) -> list[Split]:
    """For a training file named on its own, the files whose paths differ only in the split."""
    if split.format != "coco" or split.role != "train":
        return []
    others = ("val", "valid", "test")
    for file in (split.labels, split.labels.resolve()):
        tail = f"{file.parent.name}/{file.name}"
        paths = [file.parent.parent / tail.replace("train", name) for name in others]
        paths += [file.with_name(file.name.replace("train", name)) for name in others]
        paths = [path for path in dict.fromkeys(paths) if path != file and path.is_file()]
        if splits := [_coco_split(path) for path in paths if not is_built(path)]:
            return splits
    return []


def listed(splits: list[Split]) -> bool:
    """Whether lists of images make the splits."""
    return all(split.members and split.members[0].is_file() for split in splits)


def choose_split(splits: list[Split], name: str | None, default: Role) -> Split:
    """The split called `name`. With no name: the only one, or the one in the `default` role."""
    if name is None and len(splits) == 1:
        return splits[0]
    first = splits[0]
    if name == "all" and listed(splits):  # the whole folder, whatever its lists say
        whole = () if first.format == "voc" else (_image_home(first.labels.parent),)
        return Split("all", None, first.format, first.labels, whole)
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
    if role_of(stem) is None and file.is_symlink() and role_of(file.resolve().name):
        stem = _coco_split(file.resolve()).name
    return Split(stem, role_of(stem), "coco", file)


def _may_hold_labels(file: Path) -> bool:
    if NOT_BOXES.search(file.name) or file.is_dir():
        return False
    with file.open("rb") as stream:
        return not stream.read(64).lstrip().startswith(b"[")  # a list is some detector's results


def is_built(file: Path) -> bool:
    return _built_from(file) is not None


def _built_from(file: Path, reach: int = 1 << 18) -> str | None:
    """The split that a builder made it from. `info` is first, or last if the keys were sorted."""
    if file.suffix.lower() == ".gz":
        try:
            with gzip.open(file) as packed:
                ends = packed.read(reach)
        except (OSError, EOFError, zlib.error):
            return None  # its reader will say what is wrong
    else:
        with file.open("rb") as stream:
            ends = stream.read(reach)
            stream.seek(max(len(ends), stream.seek(0, 2) - reach))
            ends += stream.read()
    found = _BUILT.search(ends)
    return (found[1] or b"").decode(errors="replace") if found else None


def _without_copies(files: list[Path]) -> list[Path]:
    """Less built copies, unless one stands in for a training set that the folder lacks."""
    origins = {file: _built_from(file) for file in files}
    own = [file for file, origin in origins.items() if origin is None]
    if not own or any(_coco_split(file).role in (None, "train") for file in own):
        return own
    return [
        file
        for file, origin in origins.items()
        if origin is None or role_of(origin) == _coco_split(file).role == "train"
    ]


def _coco_splits(folder: Path, *, built: bool = False) -> list[Split]:
    """Copies that builders wrote are passed over, unless `built`."""
    places = [folder] + [
        child
        for child in subfolders(folder)
        if child.name.lower() == "annotations" or role_of(child.name)
    ]
    files = [file for place in places for file in listing(place, (".json", ".json.gz"))]
    files = [file for file in files if _may_hold_labels(file)]
    files = files if built else _without_copies(files)
    # Files that follow a naming convention win over whatever else was saved beside them.
    for pattern in (r"instances_[a-z]+\d*\.json", r"_annotations\.coco\.json"):
        files = [file for file in files if re.match(pattern, file.name)] or files
    splits = [_coco_split(file) for file in files]
    return [split for split in splits if split.role] or splits


def _list_role(name: str) -> Role | None:
    """Of a list such as `val.txt`, `val2017.txt` or `val_list.txt`, but not VOC's `cat_val.txt`."""
    return ROLES.get(re.sub(r"(_list|_?\d+)$", "", stem_of(name).lower()))


def _split_lists(folder: Path) -> list[Path]:
    names = names_in(folder)
    lists = [folder / name for name in names if name[-4:].lower() == ".txt" and _list_role(name)]
    # `test.txt` may be the labels of `test.jpg`.
    images = {stem_of(name) for name in names if is_image(name)} if lists else set()
    lists = [file for file in lists if file.stem not in images and not holds_rows(file)]
    return [file for file in lists if file.stem.lower() in ROLES] or lists


def _has_xml(place: Path, *, within: bool = False) -> bool:
    return any(name[-4:].lower() == ".xml" for name in (walk if within else names_in)(place))


def _voc_splits(folder: Path) -> list[Split]:
    children = {child.name.lower(): child for child in subfolders(folder)}
    labels = children.get("annotations", folder)
    if not _has_xml(labels, within=labels != folder):
        return _voc_folders(folder)
    sets = children.get("imagesets", folder)
    lists = _split_lists(sets / "Main" if (sets / "Main").is_dir() else sets)
    if lists:
        return [Split(file.stem, _list_role(file.name), "voc", labels, (file,)) for file in lists]
    inner = [] if _has_xml(labels) else _voc_folders(labels)
    return inner or [Split("all", None, "voc", labels)]


def _voc_folders(folder: Path) -> list[Split]:
    """A split for each subfolder that is named for one."""
    splits = []
    for child in subfolders(folder):
        if role_of(child.name) and _has_xml(child, within=True):
            inner = [place for place in subfolders(child) if _has_xml(place, within=True)]
            place = inner[0] if len(inner) == 1 and not _has_xml(child) else child
            splits.append(Split(child.name, role_of(child.name), "voc", place))
    return splits


def _declared_yolo_splits(folder: Path) -> list[Split]:
    descriptions = [
        file
        for file in listing(folder, YAML_SUFFIXES)
        if file.stem.lower() in ("data", "dataset") or b"names:" in read_bytes(file)
    ]
    descriptions = [file for file in descriptions if file.stem.lower() == "data"] or descriptions
    if not descriptions:  # other programs' `.data` files are large, or no text
        files = [file for file in listing(folder, ".data") if file.is_file()]
        files = [file for file in files if _DARKNET.search(first_bytes(file, 1024))]
        descriptions = [file for file in files if _darknet_splits(file)]
    if len(descriptions) > 1:
        names = ", ".join(file.name for file in descriptions)
        raise InputError(f"{folder} has several dataset descriptions. Name one: {names}.")
    return find_splits(descriptions[0]) if descriptions else []


def _darknet_splits(file: Path) -> list[Split]:
    """From lines such as `valid = data/test.txt`, whose paths start wherever Darknet was run."""
    lines = (line.partition("=") for line in read_text(file).splitlines())
    roots = [file.parent, file.parent.parent]
    paths = {key.strip().lower(): relocate(value.strip(), roots) for key, _, value in lines}
    named = [paths["names"]] if "names" in paths else []
    lists = [*named, *listing(file.parent, ".names"), file.with_name("classes.txt")]
    classes = next((path for path in lists if path.is_file()), None)
    # CVAT names a validation list whether or not the export has one.
    return [
        Split(key, ROLES[key], "yolo", classes, (path,))
        for key, path in paths.items()
        if classes and key in ROLES and path.is_file()
    ]


def _scattered_yolo_splits(folder: Path) -> list[Split]:
    """A list of classes under another name, or one in each split's folder."""

    def class_list(*places: Path) -> Path | None:
        patterns = (*CLASS_LISTS, *OTHER_CLASS_LISTS)
        found = (file for place in places for each in patterns for file in sorted(place.glob(each)))
        return next((file for file in found if not file.name.startswith(".")), None)

    if classes := class_list(folder):
        return _undescribed_splits(folder, classes) if has_labels(folder) else []
    return [
        Split(child.name, role_of(child.name), "yolo", classes, (child,))
        for child in _split_folders(folder)
        if (classes := class_list(child, *label_folders(child)))
    ]


def _described_splits(file: Path) -> list[Split]:
    description = read_description(file)
    roots = [relocate(description.path, [file.parent]), file.parent, file.resolve().parent]
    splits = []
    for name in ("train", "val", "valid", "validation", "test"):
        places = getattr(description, name)
        places = [places] if isinstance(places, str) else places
        places = [each for each in places if each not in ("", "null", "~")]
        members = tuple(labelled_place(each, roots) for each in places)
        # Roboflow names a test split whether or not the export has one.
        if members and (name != "test" or any(map(Path.exists, label_folders(members[0])))):
            splits.append(Split(name, ROLES[name], "yolo", file, members))
    return splits or _undescribed_splits(file.parent, file)


def _image_home(folder: Path) -> Path:
    """`images`, though it may be missing where `labels` is not; or else the folder itself."""
    images, labels = folder / "images", folder / "labels"
    apart = labels.is_dir() and not any(map(is_image, names_in(labels) + names_in(folder)))
    return images if images.is_dir() or apart else folder


def _split_folders(folder: Path) -> list[Path]:
    images = folder / "images"
    children = subfolders(images) or subfolders(folder)
    mirrored = [images / child.name for child in subfolders(folder / "labels")]
    named = [child for child in children if role_of(child.name)]
    return named or [child for child in mirrored if role_of(child.name)]


def _undescribed_splits(folder: Path, classes: Path) -> list[Split]:
    """Splits by their folders, or else by their lists."""
    places, lists = _split_folders(folder), _split_lists(folder)
    if places:
        return [Split(each.name, role_of(each.name), "yolo", classes, (each,)) for each in places]
    splits = [Split(file.stem, _list_role(file.name), "yolo", classes, (file,)) for file in lists]
    return splits or [Split("all", None, "yolo", classes, (_image_home(folder),))]
