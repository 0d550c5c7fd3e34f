import unicodedata

import pytest

from gamblerlab import InputError, load_dataset
from gamblerlab.data.categories import compare_categories
from gamblerlab.data.locate import find_images
from support import coco, voc_xml, write, write_image


def named(*names):
    document = coco([], range(len(names)))
    for image, name in zip(document["images"], names, strict=True):
        image["file_name"] = name
    return document


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}2017.json", "images/{}2017"),
        ("annotations/{}.json", "{}/images"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/labels.json", "{}/data"),
        ("{}.json", "{}"),
        ("export/{}.json", "export/images/{}"),
    ],
)
def test_each_split_gets_its_own_images_though_the_names_are_equal(tmp_path, labels, images):
    write(tmp_path / "annotations/captions_train2017.json", {})
    expected = {}
    for split in ("train", "val"):
        write(tmp_path / labels.format(split), coco([]))
        expected[split] = write_image(tmp_path / images.format(split) / "1.jpg")
    for split, image in expected.items():
        assert find_images(load_dataset(tmp_path, split))[0].path == image


def test_roboflow_voc(tmp_path):
    for split in ("train", "valid"):
        write(tmp_path / split / "a.xml", voc_xml([(split, 1, 1, 9, 9)]))
        write_image(tmp_path / split / "a.jpg")
    dataset = load_dataset(tmp_path, default="val")
    assert find_images(dataset)[0].path == tmp_path / "valid/a.jpg"
    assert dataset.instances.tolist() == [0, 1]


def test_unclear_and_misspelt_splits(tmp_path):
    for name in ("train_a", "train_b", "val"):
        write(tmp_path / f"{name}.json", coco([]))
    with pytest.raises(InputError, match="train_a, train_b"):
        load_dataset(tmp_path)
    with pytest.raises(InputError, match="Did you mean 'val'"):
        load_dataset(tmp_path, "vall")
    assert load_dataset(tmp_path, "train_b").split.labels.name == "train_b.json"


def test_a_file_of_no_split_does_not_guess_between_equal_names(tmp_path):
    dataset = load_dataset(write(tmp_path / "annotations/mine.json", coco([])))
    images = [write_image(tmp_path / split / "1.jpg") for split in ("train", "val")]
    with pytest.raises(InputError, match="--images"):
        find_images(dataset)
    assert find_images(dataset, tmp_path / "val")[0].path == images[1]


def test_file_names_from_other_computers(tmp_path):
    recorded = {
        "batch 1\\a.jpg": "images/batch 1/a.jpg",
        "C:\\Users\\someone\\batch 2\\a.jpg": "images/batch 2/a.jpg",
        "/home/someone/b.jpg": "images/b.jpg",
        "../images/c.jpg": "images/c.JPG",
        unicodedata.normalize("NFD", "café.jpg"): "images/café.jpg",
    }
    expected = [write_image(tmp_path / path) for path in recorded.values()]
    dataset = load_dataset(write(tmp_path / "labels.json", named(*recorded)))
    assert [file.path for file in find_images(dataset)] == expected


def test_two_records_never_share_an_image_by_accident(tmp_path):
    write_image(tmp_path / "a.jpg")
    dataset = load_dataset(write(tmp_path / "labels.json", named("x/a.jpg", "y/a.jpg")))
    with pytest.raises(InputError, match="lead to one image"):
        find_images(dataset)


def test_missing_unreadable_and_resized_images_are_all_listed(tmp_path):
    write(tmp_path / "2.jpg", "<html>Not found</html>")
    write_image(tmp_path / "3.jpg", (50, 40))
    with pytest.raises(InputError) as error:
        find_images(load_dataset(write(tmp_path / "labels.json", coco([], (1, 2, 3)))))
    missing, unreadable, resized = str(error.value).splitlines()
    assert "1.jpg" in missing
    assert "2.jpg" in unreadable
    assert "3.jpg is 50x40, not 100x80" in resized


@pytest.mark.parametrize(
    ("ours", "theirs", "positions", "problem"),
    [
        ({1: "cat", 2: "dog"}, {2: "dog", 1: "cat"}, [0, 1], None),
        ({1: "cat", 2: "dog"}, {1: "dog", 2: "cat"}, [1, 0], None),
        ({0: "pets", 1: "cat", 2: "dog"}, {5: "cat", 1: "dog"}, [-1, 1, 0], None),
        ({0: "cat", 1: "cat"}, {0: "cat", 1: "cat"}, [0, 1], None),
        ({3: "cat"}, {0: "cat", 1: "cat"}, [1], None),
        ({2: "dog"}, {2: "dog", 1: "cat"}, [1], ("untrained-category", False)),
        ({1: "cat", 2: "dog"}, {1: "kitten", 2: "dog"}, [-1, 1], ("category-conflict", True)),
        ({7: "car"}, {1: "cat"}, [-1], ("untrained-category", True)),
    ],
)
def test_categories_are_matched_by_name_and_id(tmp_path, ours, theirs, positions, problem):
    target = load_dataset(write(tmp_path / "a.json", coco([(1, 1, (5, 5, 9, 9))], names=theirs)))
    assert target.names == [theirs[id_] for id_ in sorted(theirs)]
    found, problems = compare_categories(list(ours), list(ours.values()), target)
    assert found.tolist() == positions
    assert [(each.kind, each.severity == "error") for each in problems] == (
        [problem] if problem else []
    )
