"""Finding a dataset's images on this computer, and checking them against their records."""

from collections import defaultdict
from functools import cache
from pathlib import Path

from gamblerlab.data.dataset import Dataset
from gamblerlab.data.images import Header, ImageFile, read_headers
from gamblerlab.data.paths import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    base_name,
    fold,
    listing,
    role_of,
    split_path,
    subfolders,
)
from gamblerlab.data.problems import Problems, raise_fatal
from gamblerlab.errors import InputError


def find_images(dataset: Dataset, folder: Path | None = None) -> list[ImageFile]:
    """Every image of the dataset, or an `InputError` that lists the missing and the wrong."""
    files, problems = check_images(dataset, folder)
    raise_fatal(problems)
    return files


def check_images(dataset: Dataset, folder: Path | None = None) -> tuple[list[ImageFile], Problems]:
    """The images whose headers can be read, and what is wrong with any of them."""
    problems = Problems(dataset.split.path)
    paths = _resolve(dataset.files, [folder] if folder else image_folders(dataset))
    first: dict[Path, str] = {}
    problems.add(
        "shared-image",
        "Different file names lead to one image. Restore their folders.",
        [
            f"{first[path]} and {name}"
            for name, path in zip(dataset.files, paths, strict=True)
            if split_path(first.setdefault(path, name)) != split_path(name) and path.exists()
        ],
        severity="error",
    )
    records: list[tuple[Path, Header, tuple[int, ...]]] = [
        (path, header, tuple(size))
        for path, header, size in zip(
            paths, read_headers(paths, problems), dataset.sizes.tolist(), strict=True
        )
        if header
    ]
    # A sideways image shows by its recorded size whether the labelling tool applied EXIF. Where
    # the size cannot tell, the dataset's other images do; by default the tool did.
    votes = [
        size == header.shown
        for _, header, size in records
        if header.shown != header.stored and size in (header.shown, header.stored)
    ]
    usual = 2 * sum(votes) >= len(votes)
    files, wrong = [], []
    for path, header, size in records:
        tells = header.shown != header.stored and all(size)
        turn = header.orientation != 1 and (size == header.shown if tells else usual)
        actual = header.shown if turn else header.stored
        if all(size) and size != actual:
            wrong.append(f"{path.name} is {actual[0]}x{actual[1]}, not {size[0]}x{size[1]}")
        files.append(ImageFile(path, actual, turn))
    message = "Images differ from their recorded size, so boxes would miss their objects."
    problems.add("size-mismatch", message, wrong, severity="error")
    problems.add(
        "exif-rotation",
        "Images carry an EXIF rotation; each is read the way its recorded size says.",
        [path.name for path, header, _ in records if header.orientation != 1],
        severity="note",
    )
    problems.add(
        "image-mode",
        "Images are not 8-bit RGB, and are converted.",
        [f"{path.name} ({header.mode})" for path, header, _ in records if header.mode != "RGB"],
        severity="note",
    )
    return files, problems


def image_folders(dataset: Dataset) -> list[Path]:
    """Where the images may lie, likeliest first."""
    recorded = map(Path, dataset.origin.image_folders if dataset.origin else ())
    if folders := [folder for folder in recorded if folder.is_dir()]:
        return folders
    home = dataset.split.labels if dataset.split.labels.is_dir() else dataset.split.labels.parent
    bases = [home]
    if home.name.lower() in LABEL_FOLDERS:
        bases.append(home.parent)
    if dataset.federation:
        bases += [home / "coco", home.parent / "coco"]  # LVIS labels COCO's images
    bases += [
        child for base in bases for child in subfolders(base) if child.name.lower() in IMAGE_FOLDERS
    ]
    role = dataset.split.role
    named = [
        folder
        for base in bases
        for child in subfolders(base)
        if child.name == dataset.split.name
        or (role_of(child.name) and role in (None, role_of(child.name)))
        for folder in (child / "images", child)
    ]
    # Splits often reuse file names, so a split's own folder comes before the shared ones.
    folders = named + bases if role else bases + named
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def _resolve(names: list[str], roots: list[Path]) -> list[Path]:
    """Names recorded under one folder are looked for together, wherever most of them are."""

    @cache
    def index(folder: Path) -> dict[str, Path]:
        entries = listing(folder)
        return {fold(path.name): path for path in entries} | {path.name: path for path in entries}

    def lookup(folder: Path, name: str) -> Path | None:
        return index(folder).get(name) or index(folder).get(fold(name))

    if not roots or not roots[0].is_dir():
        raise InputError(f"{roots[0] if roots else 'The image folder'} is not a folder.")
    groups = defaultdict(list)
    for row, name in enumerate(names):
        groups[name.removesuffix(base_name(name))].append((row, base_name(name)))
    paths = [Path()] * len(names)
    for prefix, members in groups.items():
        parts = split_path(prefix)
        folders = [Path(prefix)] if Path(prefix).is_absolute() else []
        endings = [Path(*parts[at:]) for at in range(len(parts) + 1)]
        folders += [(root / ending).resolve() for ending in endings for root in roots]
        sample = [name for _, name in members[:: max(1, len(members) // 200)]]
        hits = {folder: sum(bool(lookup(folder, name)) for name in sample) for folder in folders}
        best = max(hits, key=hits.__getitem__)
        rivals = [folder for folder in hits if hits[folder] == hits[best] > 0]
        roles = {
            role_of(each.parent.name if each.name == "images" else each.name) for each in rivals
        }
        if not parts and best != roots[0].resolve() and len(roles - {None}) > 1:
            places = " and ".join(map(str, rivals))
            raise InputError(f"The same file names are in {places}. Choose one with --images.")
        for row, name in members:
            paths[row] = lookup(best, name) or best / name
    return paths
