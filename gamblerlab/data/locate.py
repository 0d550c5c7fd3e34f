"""Finding a dataset's images on this computer, and checking them against their records."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

from gamblerlab.data.dataset import Dataset
from gamblerlab.data.images import Header, ImageFile, read_headers
from gamblerlab.data.paths import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    base_name,
    before_upload,
    fold,
    from_url,
    names_in,
    role_of,
    split_path,
    subfolders,
)
from gamblerlab.data.problems import Problems, raise_fatal
from gamblerlab.errors import InputError


class Folder:
    """The names in one folder."""

    def __init__(self, path: Path) -> None:
        self._names = {name: name for name in names_in(path)}

    @cached_property
    def _folded(self) -> dict[str, str]:
        return {fold(name): name for name in self._names}

    @cached_property
    def _uploaded(self) -> dict[str, str | None]:
        names: dict[str, str | None] = {}
        for key, name in self._folded.items():
            key = key.replace(" ", "_")
            names[key] = None if key in names else name
        return names

    def _as_written(self, name: str) -> str | None:
        return self._names.get(name) or self._folded.get(fold(name))

    def find(self, name: str) -> str | None:
        if found := self._as_written(name):
            return found
        original = before_upload(name)
        return self._uploaded.get(fold(original).replace(" ", "_")) if original else None

    def evidence(self, name: str) -> float:
        """That this is the folder which `name` was recorded in."""
        return 1 if self._as_written(name) else 0.5 if self.find(name) else 0


def find_images(dataset: Dataset, folder: Path | None = None) -> list[ImageFile]:
    """Every image of the dataset, or an `InputError` that lists the missing and the wrong."""
    files, problems = check_images(dataset, folder)
    raise_fatal(problems)
    return files


def check_images(dataset: Dataset, folder: Path | None = None) -> tuple[list[ImageFile], Problems]:
    """The images whose headers can be read, and what is wrong with any of them."""
    problems = Problems(dataset.split.path)
    paths = _resolve(dataset.files, [folder] if folder else image_folders(dataset))
    first: dict[str, str] = {}
    problems.add(
        "shared-image",
        "Different file names lead to one image. Restore their folders.",
        [
            f"{first[path]} and {name}"
            for name, path in zip(dataset.files, paths, strict=True)
            if first.setdefault(path, name) != name
            and split_path(first[path]) != split_path(name)
            and Path(path).exists()
        ],
        severity="error",
    )
    records: list[tuple[Path, Header, tuple[int, ...]]] = [
        (path, header, tuple(size))
        for path, header, size in zip(
            _as_paths(paths), read_headers(paths, problems), dataset.sizes.tolist(), strict=True
        )
        if header
    ]
    # A sideways image shows by its recorded size whether the labelling tool applied EXIF. Where
    # the size cannot tell, the dataset's other images do; by default the tool did.
    votes = [
        size == header.shown
        for _, header, size in records
        if header.orientation != 1
        and header.shown != header.stored
        and size in (header.shown, header.stored)
    ]
    usual = 2 * sum(votes) >= len(votes)
    files, wrong = [], []
    for path, header, size in records:
        turn = header.orientation != 1
        if turn:
            turn = size == header.shown if header.shown != header.stored and all(size) else usual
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
    bases = []
    # Labels that are a link have their images beside the link, or beside what it leads to.
    for labels in dict.fromkeys([dataset.split.labels, dataset.split.labels.resolve()]):
        home = labels if labels.is_dir() else labels.parent
        bases.append(home)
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


def _as_paths(files: list[str]) -> list[Path]:
    """Joining a name to its folder takes half the time of parsing the whole path."""
    folder = cache(Path)
    return [
        folder(start + slash) / name
        for start, slash, name in (each.rpartition("/") for each in files)
    ]


def _resolve(names: list[str], roots: list[Path]) -> list[str]:
    """Names recorded under one folder are looked for together, wherever most of them are."""
    if not roots or not roots[0].is_dir():
        raise InputError(f"{roots[0] if roots else 'The image folder'} is not a folder.")
    index = cache(Folder)
    paths, missing = _search(names, roots, index)
    # Labelling tools on the web record URLs, but a file may have `%20` or `?` in its own name.
    if rows := [row for row in missing if from_url(names[row]) != names[row]]:
        decoded, _ = _search([from_url(names[row]) for row in rows], roots, index)
        for row, path in zip(rows, decoded, strict=True):
            paths[row] = path
    return paths


def _search(
    names: list[str], roots: list[Path], index: Callable[[Path], Folder]
) -> tuple[list[str], list[int]]:
    """Each name's path, and the rows of those that are not there."""
    groups = defaultdict(list)
    for row, name in enumerate(names):
        base = base_name(name)
        groups[name.removesuffix(base)].append((row, base))
    paths, missing = [""] * len(names), []
    for prefix, members in groups.items():
        parts = split_path(prefix)
        folders = [Path(prefix)] if Path(prefix).is_absolute() else []
        endings = [Path(*parts[at:]) for at in range(len(parts) + 1)]
        folders += [(root / ending).resolve() for ending in endings for root in roots]
        sample = [name for _, name in members[:: max(1, len(members) // 200)]]
        hits: dict[Path, float] = {}
        for folder in folders:
            hits[folder] = sum(map(index(folder).evidence, sample))
            if parts and hits[folder] == len(sample):
                break
        best = max(hits, key=hits.__getitem__)
        rivals = [folder for folder in hits if hits[folder] == hits[best] > 0]
        roles = {
            role_of(each.parent.name if each.name == "images" else each.name) for each in rivals
        }
        if not parts and best != roots[0].resolve() and len(roles - {None}) > 1:
            places = " and ".join(map(str, rivals))
            raise InputError(f"The same file names are in {places}. Choose one with --images.")
        start, find = best.as_posix(), index(best).find
        for row, name in members:
            if not (found := find(name)):
                missing.append(row)
            paths[row] = f"{start}/{found or name}"
    return paths, missing
