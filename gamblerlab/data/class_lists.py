"""The files in which labelling and training tools declare the order of a VOC folder's classes."""

import re
import unicodedata
from pathlib import Path

from gamblerlab.data.dataset import Split
from gamblerlab.data.paths import LABEL_FOLDERS, names_in, role_of
from gamblerlab.errors import InputError
from gamblerlab.files import read_text

# CVAT, PaddleDetection, labelme, LabelImg, Darknet and TensorFlow's Object Detection API.
_CLASS_LIST = re.compile(
    r"(label_?map|label_list|labels|class_names|class_list|(\w+_)?classes)\.txt|.+\.(names|pbtxt)"
)
_NO_CLASS = ("background", "__background__", "_background_", "__ignore__")


def declared_classes(split: Split) -> list[str] | None:
    """Class names in the order that a file beside a VOC split's labels declares, if one does.

    A leading background entry is left out, so detectors number these from 0 or from 1. The list
    may hold classes that have no box, and so are not in the dataset.
    """
    if split.format != "voc":
        return None
    home = split.labels
    folders = [home, *(member.parent for member in split.members)]
    if home.name.lower() in LABEL_FOLDERS or role_of(home.name):  # else it is the dataset's top
        folders.insert(0, home.parent)
    if home.name.lower() in LABEL_FOLDERS and role_of(home.parent.name):
        folders.append(home.parent.parent)
    for folder in folders:
        for name in names_in(folder):
            if _CLASS_LIST.fullmatch(name.lower()) and (names := _names(folder / name)):
                return names
    return None


def _names(file: Path) -> list[str]:
    try:
        text = unicodedata.normalize("NFC", read_text(file))
    except (InputError, OSError):  # the dataset does not depend on it
        return []
    if file.suffix.lower() == ".pbtxt":
        names = _label_map_items(text)
    else:
        lines = [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
        # CVAT follows each name with its colour, parts and actions.
        names = [re.sub(r":(\d+,\d+,\d+)?:[^:]*:[^:]*$", "", line) for line in lines]
    while names and names[0].lower() in _NO_CLASS:
        del names[0]
    return names


def _label_map_items(text: str) -> list[str]:
    items = []
    for item in re.findall(r"\{([^{}]*)\}", text):
        number = re.search(r"\bid\s*:\s*(\d{1,9})", item)
        name = re.search(r"""\bname\s*:\s*(["'])(.*?)\1""", item)
        if number and name:
            items.append((int(number[1]), name[2]))
    return [name for _, name in sorted(items)]
