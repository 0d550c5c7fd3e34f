"""Damaged files give a result or an `InputError`, whatever the damage.

GAMBLERLAB_FUZZ sets the number of trials per file.
"""

import os
import random
import re
import shutil
import traceback

import pytest

import gamblerlab
from gamblerlab.runs.resolve import read_toml, resolve
from gamblerlab.studies.design import BUILT_IN, read_design
from gamblerlab.training.checkpoints import load_detector, open_checkpoint
from support import coco, perfect, voc_xml, write, write_image

TRIALS = int(os.environ.get("GAMBLERLAB_FUZZ", 60))
ODD = [b"", b"null", b"true", b"-1", b"0", b"0.5", b"1e308", b"-1e308", b"9" * 30, b"nan", b"inf"]
ODD += [b'""', b'"a"', b'"nan"', b'"\\u0000"', b'"\\ud800"', b"[]", b"{}", b"[[1]]", b"a" * 300]
ODD += [b"\x00", b"\xff", b"\n", b"..", b"/", b"~nobody-here/", b"*a", "猫²".encode()]
TOKEN = re.compile(rb'"[^"\n]*"|\[[^\[\]\n]*\]|[\w./-]+')


def damaged(content, chance):
    """Mostly one value swapped for another, since few changes of single bytes get past a parser."""
    for _ in range(chance.choice([1, 1, 2, 3])):
        spans = [found.span() for found in TOKEN.finditer(content)] or [(0, 0)]
        numbers = [found.span() for found in re.finditer(rb"[\d.]+", content)] or spans
        at = chance.randrange(len(content) + 1)
        start, stop = chance.choice(
            [*chance.choices(spans, k=4), *chance.choices(numbers, k=4), (at, at + 1), (at, None)]
        )
        new = chance.choice([*ODD, *(content[slice(*each)] for each in chance.choices(spans, k=9))])
        content = content[:start] + new + (content[stop:] if stop is not None else b"")
    return content


@pytest.fixture(scope="module")
def files(tmp_path_factory, tiny_run):
    root = tmp_path_factory.mktemp("sound")
    truth = coco([(1, 1, (5, 5, 40, 30)), (2, 2, (50, 10, 25, 25)), (2, 1, (1, 2, 30, 9))], (1, 2))
    write(root / "coco/labels.json", truth)
    write(root / "found.json", perfect(truth))
    lists = {"neg_category_ids": [2], "not_exhaustive_category_ids": [1]}
    write(root / "lvis/labels.json", truth | {"images": [each | lists for each in truth["images"]]})
    write(root / "yolo/data.yaml", "path: .\ntrain: train.txt\nnames:\n  0: cat\n  1: dog\n")
    write(root / "yolo/train.txt", "./images/1.jpg\n./images/2.jpg\n")
    write(root / "voc/ImageSets/Main/train.txt", "1\n2\n")
    write(root / "darknet/obj.data", "classes = 2\ntrain = data/a.list\nnames = data/obj.names\n")
    write(root / "darknet/obj.names", "cat\ndog\n")
    write(root / "darknet/a.list", "data/obj/1.jpg\ndata/obj/2.jpg\n")
    for at in (1, 2):
        write(root / f"darknet/obj/{at}.txt", "0 0.5 0.5 0.2 0.3 0.45 0.5 2 0.55 0.6 1\n")
        for folder in ("coco", "lvis", "darknet/obj", "yolo/images", "voc/JPEGImages"):
            write_image(root / f"{folder}/{at}.jpg")
        write(root / f"yolo/labels/{at}.txt", "0 0.5 0.5 0.2 0.3\n1 0.1 0.1 0.4 0.1 0.3 0.5\n")
        objects = [("cat", 5, 5, 40, 30), ("dog", 9, 9, 70, 60, "<difficult>0</difficult>")]
        write(root / f"voc/Annotations/{at}.xml", voc_xml(objects, extra="<filename>a</filename>"))
    shutil.copytree(tiny_run, root / "run")
    shutil.copy(BUILT_IN / "noise.toml", root)
    return root


def use_dataset(root, name):
    data, out = root / name.partition("/")[0], root / "out/made.json"
    if name.endswith(".json"):
        gamblerlab.evaluate(data, root / "found.json")
    for use in (
        lambda: gamblerlab.difficulty([data]),
        lambda: gamblerlab.make_noisy_dataset(data, out, rate=1, kind="jitter", overwrite=True),
        lambda: gamblerlab.make_subset(data, out, fraction=0.5, overwrite=True),
    ):
        use()


USES = {
    **dict.fromkeys(
        [
            *("coco/labels.json", "lvis/labels.json", "voc/Annotations/1.xml"),
            *("voc/ImageSets/Main/train.txt", "yolo/data.yaml", "yolo/train.txt"),
            *("yolo/labels/1.txt", "yolo/images/1.jpg", "darknet/obj.data", "darknet/obj/1.txt"),
        ],
        (lambda root, name: gamblerlab.inspect(root / name.partition("/")[0]), use_dataset),
    ),
    "found.json": (
        lambda root, name: gamblerlab.evaluate(root / "coco", root / name),
        lambda root, name: gamblerlab.guesses(root / "coco", [root / name]),
    ),
    "noise.toml": (lambda root, name: read_design(root / name),),
    "run/config.toml": (lambda root, name: resolve(read_toml(root / name)),),
    "run/run.json": (lambda root, name: gamblerlab.evaluate(None, root / "run"),),
    "run/checkpoints/step-000006.safetensors": (
        lambda root, name: load_detector(open_checkpoint(root / name)),
    ),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", USES)
def test_damage_gives_a_result_or_a_clear_error(files, name):
    sound, crashes, refused = (files / name).read_bytes(), {}, 0
    for use in USES[name]:
        use(files, name)
    for trial in range(TRIALS):
        chance = random.Random(f"{name} {trial}")
        head = damaged(sound[:2000], chance)
        if name.endswith(".safetensors"):  # its header has a fixed length
            head = head[:2000].ljust(2000)
        write(files / name, head + sound[2000:])
        for use in USES[name]:
            try:
                use(files, name)
            except (gamblerlab.InputError, OSError):  # the command gives either as one line
                refused += 1
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                crashes[place.filename, place.lineno] = f"{error!r:.90} in {place.name}: {head}"
    write(files / name, sound)
    assert not crashes, "\n".join(crashes.values())
    assert refused
