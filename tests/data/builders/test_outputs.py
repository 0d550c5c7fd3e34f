"""What holds for the files of every builder."""

import gzip
import shutil
from collections import Counter
from functools import partial

import pytest
from pycocotools.coco import COCO

from gamblerlab import (
    InputError,
    evaluate,
    load_dataset,
    make_long_tail,
    make_noisy_dataset,
    make_subset,
    train,
)
from gamblerlab.data.builders.classes import write_classes
from gamblerlab.data.locate import find_images
from oracles import import_lvis, pycocotools_scores
from support import TINY, awkward_case, coco, perfect, read, voc_xml, write, write_image

BUILDERS = {
    "labels": partial(make_noisy_dataset, rate=0.6),
    "jitter": partial(make_noisy_dataset, rate=0.6, kind="jitter"),
    "drop": partial(make_noisy_dataset, rate=0.6, kind="drop"),
    "subset": partial(make_subset, fraction=0.5),
    "long tail": partial(make_long_tail, classes=1),
}
every_builder = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@every_builder
def test_other_fields_survive_and_the_bytes_repeat(tmp_path, build):
    document, _ = awkward_case(0)
    document |= {"licenses": [{"id": 1}], "info": {"year": 2020}, "mine": {"a": [None]}, "n": 2**70}
    for section in ("images", "annotations", "categories"):
        for each in document[section]:
            each["extra"] = {"猫": [0.1, 2**65, None], "of": each["id"]}
    source = write(tmp_path / "source.json", document)
    for name in ("a.json", "deep/er/b.json", "c.json.gz"):
        build(source, tmp_path / name)
    content = (tmp_path / "a.json").read_bytes()
    assert content == (tmp_path / "deep/er/b.json").read_bytes()
    assert content == gzip.decompress((tmp_path / "c.json.gz").read_bytes())

    out = COCO(str(tmp_path / "a.json")).dataset
    assert all(out[key] == document[key] for key in ("licenses", "mine", "n", "categories"))
    assert all(image in document["images"] for image in out["images"])
    assert all(
        each["extra"] == {"猫": [0.1, 2**65, None], "of": each["id"]} for each in out["annotations"]
    )
    assert out["annotations"] != document["annotations"]
    assert out["info"]["year"] == 2020
    assert out["info"]["gamblerlab"]["origin"]["data"] == str(source)
    assert out["info"]["gamblerlab"]["steps"][0].items() >= build.keywords.items()


@pytest.mark.parametrize("name", ["labels", "jitter", "drop", "subset"])
def test_the_seed_matters(tmp_path, name):
    source = write(tmp_path / "source.json", awkward_case(0, images=20)[0])
    for seed in (0, 1):
        BUILDERS[name](source, tmp_path / f"{seed}.json", seed=seed)
    assert read(tmp_path / "0.json")["annotations"] != read(tmp_path / "1.json")["annotations"]


def test_chosen_classes_keep_their_records_and_their_order(tmp_path):
    source = write(tmp_path / "source.json", awkward_case(0)[0])
    write_classes(source, "source", [1, 8], tmp_path / "out.json", overwrite=False)
    out = read(tmp_path / "out.json")
    assert out["categories"] == [{"id": 1, "name": "b"}, {"id": 8, "name": "c"}]
    assert {each["category_id"] for each in out["annotations"]} == {1, 8}


def test_a_sloppy_file_comes_out_fit_for_pycocotools(tmp_path):
    write_image(tmp_path / "1.jpg")
    document = coco([(1, 1, (10 * at, 5, 8, 8)) for at in range(5)]) | {"info": None}
    del document["images"][0]["width"]
    for each, id_ in zip(document["annotations"], (0, 4, 4, None, 2), strict=True):
        each |= {"id": id_, "area": None}
        del each["iscrowd"]
    make_subset(write(tmp_path / "a.json", document), tmp_path / "b.json", fraction=1)
    out = read(tmp_path / "b.json")
    assert [each["id"] for each in out["annotations"]] == [5, 4, 6, 7, 2]
    assert (out["images"][0]["width"], out["licenses"]) == (100, [])
    assert pycocotools_scores(out, perfect(out))[0]["APs"] == pytest.approx(100)


@every_builder
@pytest.mark.parametrize("split", ["train", "val"])
def test_lvis_lists_counts_and_groups_stay_true(tmp_path, build, split):
    def counts(document):
        pairs = [(each["image_id"], each["category_id"]) for each in document["annotations"]]
        return set(pairs), Counter(k for _, k in pairs), Counter(k for _, k in set(pairs))

    document, _ = awkward_case(2, lvis=True, images=18)
    present, instances, images = counts(document)
    for each in document["images"]:
        each["neg_category_ids"] = [k for k in (1, 3, 5, 8) if (each["id"], k) not in present]
        each["not_exhaustive_category_ids"] = [k for k in (1, 3, 8) if (each["id"], k) in present]
    for each in document["categories"]:
        each |= {
            "instance_count": instances[each["id"]],
            "image_count": images[each["id"]],
            "frequency": "f",
        }
    build(write(tmp_path / f"{split}.json", document), tmp_path / "out.json")

    out = import_lvis().LVIS(str(tmp_path / "out.json")).dataset
    now, instances, images = counts(out)
    for each in out["images"]:
        own = {k for k in (1, 3, 5, 8) if (each["id"], k) in now}
        was = {k for k in (1, 3, 5, 8) if (each["id"], k) in present}
        assert set(each["neg_category_ids"]) == {1, 3, 5, 8} - own - was
        assert set(each["not_exhaustive_category_ids"]) == own & was
    for each in out["categories"]:
        assert (each["instance_count"], each["image_count"]) == (
            instances[each["id"]],
            images[each["id"]],
        )
        # A validation file's groups describe the training set, which did not change.
        assert each["frequency"] == ("f" if split == "val" else "rc"[images[each["id"]] > 10])


@every_builder
def test_nothing_is_overwritten(tmp_path, build):
    source = write(tmp_path / "data/train.json", awkward_case(0)[0])
    val = write(tmp_path / "data/val.json", "mine")
    for out in (source, val):
        with pytest.raises(InputError, match="is an input"):
            build(tmp_path / "data", out, overwrite=True)
    out = write(tmp_path / "out.json", "mine")
    with pytest.raises(InputError, match="--overwrite"):
        build(source, out)
    assert out.read_text() == val.read_text() == "mine"
    build(source, out, overwrite=True)
    assert read(out)["images"]


def test_voc_keeps_its_difficult_objects_and_its_images(tmp_path):
    objects = [("cat", 1, 1, 40, 40), ("cat", 51, 1, 90, 40, "<difficult>1</difficult>")]
    write(tmp_path / "voc/Annotations/a.xml", voc_xml(objects))
    image = write_image(tmp_path / "voc/JPEGImages/a.jpg")
    make_subset(tmp_path / "voc", tmp_path / "far/away/a.json", fraction=1)
    out = read(tmp_path / "far/away/a.json")
    assert out["images"] == [{"id": 1, "file_name": "a.jpg", "width": 100, "height": 80}]
    assert pycocotools_scores(out, perfect(out)[:1])[0]["AP"] == pytest.approx(100)
    dataset = load_dataset(tmp_path / "far/away/a.json")
    assert dataset.objects.difficult.tolist() == [False, True]
    assert find_images(dataset)[0].path == image


def test_train_takes_a_chained_output_and_validates_on_the_clean_origin(scenes, tiny_run, tmp_path):
    make_subset(scenes, tmp_path / "a/half.json", fraction=0.5)
    make_noisy_dataset(tmp_path / "a/half.json", tmp_path / "b/noisy_val.json", rate=0.5)
    shutil.rmtree(tmp_path / "a")
    steps = read(tmp_path / "b/noisy_val.json")["info"]["gamblerlab"]["steps"]
    assert [step["command"] for step in steps] == ["make-subset", "make-noisy-dataset"]
    truth = train(tmp_path / "b/noisy_val.json", tmp_path / "run", settings=TINY).matches.truth
    assert truth.split == evaluate(None, tiny_run).matches.truth.split


def test_with_no_validation_split_the_origins_clean_labels_are_held_out(scenes, tmp_path, caplog):
    shutil.copytree(scenes / "train", tmp_path / "images")
    labels = shutil.copy(scenes / "annotations/instances_train.json", tmp_path / "labels.json")
    make_noisy_dataset(labels, tmp_path / "noisy.json", rate=1, kind="uniform")
    caplog.set_level("INFO")
    clean, noisy = (
        train(data, tmp_path / data.stem, settings=TINY).matches.truth
        for data in (labels, tmp_path / "noisy.json")
    )
    assert noisy.objects.category.tolist() == clean.objects.category.tolist()
    assert caplog.text.count("Training on 19 images") == 2


@every_builder
@pytest.mark.parametrize("data", ["bccd", "aquarium", "coco-sample", "lvis/lvis_val_12.json"])
def test_real_datasets_keep_their_images(real, tmp_path, build, data):
    build(real / data, tmp_path / "out.json")
    ours = {file.path for file in find_images(load_dataset(tmp_path / "out.json"))}
    assert len(ours) == len(COCO(str(tmp_path / "out.json")).imgs)
    assert ours <= {file.path for file in find_images(load_dataset(real / data))}
