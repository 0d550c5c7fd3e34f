"""Which images a YOLO split has, and which label file goes with each."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from gamblerlab.data.dataset import Split
from gamblerlab.data.paths import (
    ROLES,
    NameIndex,
    base_name,
    before_upload,
    first_bytes,
    from_url,
    is_image,
    names_in,
    relocate,
    split_path,
    stem_of,
    walk,
)
from gamblerlab.data.problems import Problems
from gamblerlab.errors import InputError
from gamblerlab.files import read_text

_ROW = re.compile(rb"\d([ \t,]+-?[\d.][\d.e-]*){4}")
_NOT_LABELS = {"classes", "labels", "readme", "license", "labelmap", *ROLES}


def _swapped(path: Path, old: str, new: str) -> Path | None:
    """With `new` where it last says `old`."""
    parts = path.parts
    found = [at for at, part in enumerate(parts) if part.lower() == old]
    return Path(*parts[: found[-1]], new, *parts[found[-1] + 1 :]) if found else None


def label_folders(images: Path) -> list[Path]:
    """Beside the images; or, with priority, under `labels` where their path last says `images`."""
    mirrors = [_swapped(images, "images", name) for name in ("Labels", "labels")]
    if images.name == "JPEGImages":  # Darknet's layout for VOC
        mirrors.append(images.with_name("labels"))
    return [images, *filter(None, mirrors)]


def _is_label(name: str) -> bool:
    return (
        name[-4:].lower() == ".txt" and base_name(name).partition(".")[0].lower() not in _NOT_LABELS
    )


def _label_files(folder: Path) -> Iterator[str]:
    """The text files under a folder that may be labels, by their paths from it."""
    return filter(_is_label, walk(folder))


def holds_rows(file: Path) -> bool:
    """Whether it starts as a label file does, and not as a list of images or classes."""
    return file.is_file() and bool(_ROW.search(first_bytes(file, 200)))


def has_labels(folder: Path) -> bool:
    return any(holds_rows(folder / name) for name in _label_files(folder))


def labelled_place(recorded: str, roots: Sequence[Path]) -> Path:
    """A recorded folder or list; or, if it is gone and its labels are not, where it would lie."""
    place = relocate(recorded, roots)
    mirror = _swapped(Path(*split_path(recorded)), "images", "labels")
    if not place.exists() and mirror and (labels := relocate(str(mirror), roots)).is_dir():
        return _swapped(labels, "labels", "images") or place
    return place


def pair_files(split: Split, problems: Problems) -> tuple[list[str], list[str | None]]:
    """The images, and each one's label file. Those not in place are sought in `split.images`."""
    labels_in = cache(_labels_in)
    pairs: dict[str, str | None] = {}  # by the image
    orphans: list[str] = []
    for member in split.members:
        if member.is_file():
            images = _listed(member, [member.parent, split.labels.parent])
        elif not any(map(Path.is_dir, label_folders(member))):
            raise InputError(f"{split.labels} puts {split.name} at {member}, which is not there.")
        else:
            start = member.as_posix()
            images = [f"{start}/{name}" for name in walk(member) if is_image(name)]
            if not images:
                pairs |= _labels_alone(member)
        for image in images:
            folder, _, name = image.rpartition("/")
            index = labels_in(folder)
            pairs[image] = index.files.get(index.find(stem_of(name) or name) or "")

    if all(not member.is_file() for member in split.members):
        used = set(pairs.values())
        for folder in {image.rpartition("/")[0] for image in pairs if is_image(image)}:
            spare = set(labels_in(folder).files.values()) - used
            orphans += [
                each for each in spare if _is_label(each) and not each.startswith(f"{folder}/")
            ]
    problems.add(
        "missing-image", "Label files have no image.", sorted(orphans), base_name, severity="error"
    )
    problems.add(
        "missing-labels",
        "Images have no label file, which YOLO takes to mean that they hold no objects: any "
        "detection in them lowers AP.",
        [image for image, label in pairs.items() if label is None],
        base_name,
    )
    images = list(pairs)
    return _found_in(split.images, images) if split.images else images, list(pairs.values())


def _labels_in(images: str) -> NameIndex:
    files = {}
    for folder in map(Path.as_posix, label_folders(Path(images))):
        for name in names_in(folder):
            if name[-4:].lower() == ".txt":
                files[name[:-4]] = f"{folder}/{name}"
    # Label Studio may escape a label file's name, and not its image's.
    return NameIndex({from_url(stem): file for stem, file in files.items() if "%" in stem} | files)


def _labels_alone(member: Path) -> dict[str, str]:
    """For a folder with no images: where each label file's image would lie, less its extension."""
    return {
        f"{member.as_posix()}/{name[:-4]}.*": f"{folder}/{name}"
        for folder in label_folders(member)
        for name in _label_files(folder)
    }


def _listed(file: Path, roots: list[Path]) -> list[str]:
    """Lines under one folder are found together: by their images, or else by their labels."""
    lines = [line.replace("\\", "/") for line in map(str.strip, read_text(file).splitlines())]
    lines = [line for line in lines if line and line[0] != "#"]
    stems_in = cache(_stems_in)
    folders: dict[str, str] = {}
    images = []
    for line in lines:
        prefix, _, name = line.rpartition("/")
        if prefix not in folders or stem_of(name) not in stems_in(folders[prefix]):
            folders[prefix] = _folder_of(line, roots).as_posix()
        images.append(f"{folders[prefix]}/{name}")
    return images


def _stems_in(images: str) -> set[str]:
    return {stem_of(name) for folder in label_folders(Path(images)) for name in names_in(folder)}


def _folder_of(line: str, roots: list[Path]) -> Path:
    image = relocate(line, roots)
    if image.exists():
        return image.parent
    label = Path(f"{stem_of(line) or line}.txt")
    if (beside := relocate(str(label), roots)).exists():
        return beside.parent
    mirror = _swapped(label, "images", "labels")
    if mirror and (apart := relocate(str(mirror), roots)).exists():
        return (_swapped(apart, "labels", "images") or apart).parent
    return image.parent


def _found_in(folder: Path, images: list[str]) -> list[str]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    start = folder.resolve().as_posix()
    index = NameIndex({stem_of(name): f"{start}/{name}" for name in walk(folder) if is_image(name)})

    @cache
    def as_uploaded() -> NameIndex:
        return NameIndex({key.replace(" ", "_"): file for key, file in index.files.items()})

    def found(image: str) -> str:
        if Path(image).exists():
            return image
        stem = stem_of(image)
        if key := index.find_ending(stem) or index.find_ending(from_url(stem)):
            return index.files[key]
        original = before_upload(from_url(base_name(stem))) or ""
        key = as_uploaded().find_ending(original.replace(" ", "_"))
        return as_uploaded().files[key] if key else f"{start}/{base_name(image)}"

    return list(map(found, images))
