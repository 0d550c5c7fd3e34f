"""Every command gives the same figures for a dataset as people really save it, and a clean one."""

import json
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from typer.testing import CliRunner

from gamblerlab.data.results.fit import Sample
from gamblerlab_cli.main import app
from support import TINY, as_options, read, write

NAMES = ["a$b$", "<b>", "=1+1", "a/b", "猫", "50% \\_off, [x]"]
PAIR = "--baseline runs/plain --method runs/gambler"
COMMANDS = [
    "inspect data --out inspect",
    "make-noisy-dataset data --rate 0.5 --out noisy.json",
    "make-subset data --fraction 0.5 --keep-classes --out half.json",
    "make-long-tail data --classes 2 --out tail.json",
    "inspect half.json --out half",
    "train data --out runs/plain --no-gambler",
    "train noisy.json --out runs/gambler",
    "predict runs/gambler data --out found.json",
    "evaluate data found.json --verify",
    f"compare {PAIR} --out tables",
    f"correlate {PAIR} --out correlate",
    f"viz-detections {PAIR} --min-score 0 --count 1 --out boxes",
    "viz-bets runs/gambler --hardest 1 --out bets",
    "diagnose runs/gambler --batches 1",
    "difficulty data --no-clutter --out difficulty",
    "guesses data found.json --out guesses",
    "study benchmark --data data --seeds 1 --out study",
]


def spoil(folder):
    for split in ("train", "val"):
        path = folder / f"annotations/instances_{split}.json"
        content = read(path) | {"info": None, "licenses": None}
        for at, image in enumerate(content["images"]):
            old, name = folder / split / image["file_name"], f"été {image['id']:03}.PNG"
            with Image.open(old) as picture:
                exif = Image.Exif()
                exif[ExifTags.Base.Orientation] = 6 if at % 2 else 1
                stored = picture.rotate(90 * (at % 2)).convert("RGBA" if at % 3 else "RGB")
                stored.save(old.with_name(name), exif=exif)
            old.unlink()
            image |= {"id": f"a/{image['id']:03}", "file_name": f"C:\\My data\\{split}\\{name}"}
        for each in content["annotations"]:
            each |= {"id": 0, "area": None, "iscrowd": None, "image_id": f"a/{each['image_id']:03}"}
            each["category_id"] = 7 * (each["category_id"] - 1)
        content["categories"] = [{"id": 7 * at, "name": name} for at, name in enumerate(NAMES)]
        content["categories"].reverse()
        text = json.dumps(content, indent=1, ensure_ascii=False).replace("\n", "\r\n")
        write(path, text.encode("utf-8-sig"))


@pytest.fixture(scope="module")
def folders(scenes, tmp_path_factory):
    made = tmp_path_factory.mktemp("clean"), tmp_path_factory.mktemp("awkward été")
    for folder in made:
        shutil.copytree(scenes, folder / "data")
    spoil(made[1] / "data")
    for folder in made:
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            patch.setattr(Sample, "has_learned", True)  # which these runs have no time to
            for line in COMMANDS:
                quick = as_options(TINY) if line.startswith(("train", "study")) else []
                result = CliRunner().invoke(app, shlex.split(line) + quick, catch_exceptions=False)
                assert result.exit_code == 0, (line, result.output)
    return made


def test_every_table_has_the_same_figures(folders):
    clean, awkward = (sorted(folder.rglob("*.csv")) for folder in folders)
    assert len(clean) == len(awkward) > 25
    for one, other in zip(clean, awkward, strict=True):
        expected = pd.read_csv(one).select_dtypes("number").filter(regex=r"^(?!.*(id|minutes)$)")
        found = pd.read_csv(other)[expected.columns]
        np.testing.assert_allclose(found, expected, atol=1e-6, err_msg=str(other))


def test_detections_are_the_same_under_the_users_own_ids(folders):
    clean, awkward = (read(folder / "found.json") for folder in folders)
    assert len(clean) > 50
    assert awkward == [
        each | {"image_id": f"a/{each['image_id']:03}", "category_id": 7 * each["category_id"] - 7}
        for each in clean
    ]


def test_names_stay_text(folders):
    page = (folders[1] / "study/report.html").read_text("utf-8")
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert "'=1+1" in (folders[1] / "tables/classes.csv").read_text("utf-8")
