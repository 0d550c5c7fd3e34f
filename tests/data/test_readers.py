import gzip
import json

import numpy as np
import pytest

from gamblerlab import InputError, files, load_dataset
from gamblerlab.data.locate import find_images
from support import coco, voc_xml, write, write_image

BOXES = [(1, 2, (10, 20, 30, 40)), (2, 1, (50, 10, 20, 20))]
CORNERS = [[10, 20, 40, 60], [50, 10, 70, 30]]


def kinds(dataset):
    return {problem.kind: problem.count for problem in dataset.problems}


def labelled(dataset):
    return [dataset.names[at] for at in dataset.objects.category]


class TestCoco:
    @pytest.mark.parametrize(
        ("name", "encode"),
        [
            ("a.json", str.encode),
            ("a.JSON", lambda text: text.encode("utf-8-sig")),
            ("a.json.gz", lambda text: gzip.compress(text.encode())),
        ],
    )
    def test_plain_marked_and_compressed(self, tmp_path, name, encode):
        text = json.dumps(coco(BOXES, (1, 2), {1: "猫", 2: "é"}), ensure_ascii=False)
        dataset = load_dataset(write(tmp_path / name, encode(text)))
        assert dataset.objects.boxes.tolist() == CORNERS
        assert labelled(dataset) == ["é", "猫"]

    @pytest.mark.parametrize("null", [False, True])
    def test_optional_fields_missing_or_null(self, tmp_path, null):
        document = coco(BOXES, (1, 2)) | (dict.fromkeys(["info", "licenses"]) if null else {})
        for each in document["annotations"]:
            del each["area"], each["iscrowd"]
            each |= dict.fromkeys(["area", "iscrowd"] if null else [])
        objects = load_dataset(write(tmp_path / "a.json", document)).objects
        assert objects.area.tolist() == [1200, 400]
        assert not objects.crowd.any()

    @pytest.mark.parametrize("flags", [(0, 1), (0.0, 1.0), (False, True), ("0", "1")])
    def test_crowd_flags_however_they_are_spelt(self, tmp_path, flags):
        document = coco(BOXES, (1, 2))
        for each, flag in zip(document["annotations"], flags, strict=True):
            each["iscrowd"] = flag
        assert load_dataset(write(tmp_path / "a.json", document)).objects.crowd.tolist() == [
            False,
            True,
        ]

    def test_categories_go_by_id_and_not_by_position(self, tmp_path):
        document = coco(
            [(1, 0, (5, 5, 9, 9)), (1, 90, (5, 5, 9, 9))], names={90: "z", 4: "unused", 0: "a"}
        )
        assert labelled(load_dataset(write(tmp_path / "a.json", document))) == ["a", "z"]

    def test_empty_and_overhanging_boxes_are_counted(self, tmp_path):
        boxes = [(5, 5, 0, 9), (5, 5, 9, -2), (90, 5, 20, 9), (-3, 5, 9, 9), (0, 0, 100, 80)]
        dataset = load_dataset(write(tmp_path / "a.json", coco([(1, 1, box) for box in boxes])))
        assert kinds(dataset) == {"empty-box": 2, "past-edge": 2}

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            ("", "is empty"),
            ('{"images": [', "not valid UTF-8 JSON"),
            (json.dumps(coco(BOXES)).encode("utf-16"), "not valid UTF-8 JSON"),
            ('{"images": [], "x": ' + "[" * 10**6, "nested too deeply"),
            ([{"image_id": 1}], "not a COCO or LVIS annotation file"),
            (coco([], ()), "has no images"),
            (coco(BOXES), "image_id that the file does not list"),
            (coco([(1, 7, (5, 5, 9, 9))]), "category_id that the file does not list"),
            (coco([], (1, 1)), "Image ids are used twice"),
            (coco([(1, 1, (5, float("nan"), 9, 9))]), "NaN"),
            (json.dumps(coco([(1, 1, (5, 5, 9, 777))])).replace("777", "1e999"), "infinite"),
            (coco([(1, 1, (0.5, 0.5, 0.2, 0.9))]), "normalised"),
            (coco([(1, 1, box) for box in [*CORNERS, (60, 50, 90, 70)]]), "xyxy"),
        ],
        ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
    )
    def test_faults_name_the_file_and_the_cause(self, tmp_path, content, message):
        with pytest.raises(InputError, match=message) as error:
            load_dataset(write(tmp_path / "bad.json", content))
        assert "bad.json" in str(error.value)

    @pytest.mark.parametrize("name", ["a.json", "a.json.gz"])
    def test_a_file_past_the_limit_is_refused(self, tmp_path, monkeypatch, name):
        monkeypatch.setattr(files, "MAX_JSON_BYTES", 1 << 20)
        content = b" " * (2 << 20)
        with pytest.raises(InputError, match="limit of 1 MB"):
            load_dataset(
                write(tmp_path / name, gzip.compress(content) if "gz" in name else content)
            )

    @pytest.mark.parametrize("stale", [{}, {"file_name": "COCO_val2014_1.jpg"}])
    def test_lvis_images_come_from_coco_url(self, tmp_path, stale):
        document = coco(BOXES[:1])
        del document["images"][0]["file_name"]
        document["images"][0] |= stale | {
            "coco_url": "http://images.cocodataset.org/train2017/1.jpg",
            "neg_category_ids": [1],
            "not_exhaustive_category_ids": [2],
        }
        write(tmp_path / "lvis/lvis_v1_val.json", document)
        image = write_image(tmp_path / "coco/train2017/1.jpg")
        dataset = load_dataset(tmp_path / "lvis")
        assert [file.path for file in find_images(dataset)] == [image]
        assert dataset.federation.negative.tolist() == [[0, 0]]
        assert dataset.federation.not_exhaustive.tolist() == [[0, 1]]


class TestVoc:
    def test_the_list_decides_and_parts_are_not_objects(self, tmp_path):
        hand = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
        write(tmp_path / "Annotations/a b.xml", voc_xml([("person", 11, 21, 40, 60, hand)]))
        write(tmp_path / "Annotations/c.xml", voc_xml([("cat", 51, 11, 70, 30)]))
        write(tmp_path / "Annotations/stray.xml", "not even XML")
        write(tmp_path / "ImageSets/Main/train.txt", "\ufeffa b\r\n\r\n")
        write(tmp_path / "ImageSets/Main/val.txt", "c")
        write(tmp_path / "ImageSets/Main/cat_train.txt", "c 1")
        train, val = (load_dataset(tmp_path, split) for split in ("train", "val"))
        assert (train.image_ids, labelled(train)) == (["a b"], ["person"])
        assert [*train.objects.boxes.tolist(), *val.objects.boxes.tolist()] == CORNERS
        assert train.names == val.names == ["cat", "person"]

    def test_a_stale_filename_and_an_unrecorded_size(self, tmp_path):
        xml = voc_xml([("cat", 0, 0, 9.5, 9)], (0, 0), "<filename>old.jpg</filename>")
        write(tmp_path / "VOCdevkit/VOC2007/Annotations/a.xml", xml)
        image = write_image(tmp_path / "VOCdevkit/VOC2007/JPEGImages/a.PNG")
        dataset = load_dataset(tmp_path)
        assert dataset.objects.boxes.tolist() == [[0, 0, 9.5, 9]]
        assert [(file.path, file.size) for file in find_images(dataset)] == [(image, (100, 80))]

    @pytest.mark.parametrize(
        ("xml", "listed", "message"),
        [
            (voc_xml([("cat", "1,5", 1, 9, 9)]), "a", "a.xml: <bndbox/xmin> is '1,5'"),
            (voc_xml([("cat", "nan", 1, 9, 9)]), "a", "NaN"),
            (voc_xml([("", 1, 1, 9, 9)]), "a", "no <name>"),
            ("<annotation>", "a", "not valid XML"),
            (voc_xml([]), "a\ngone", "no XML file. Found 1: gone"),
        ],
    )
    def test_faults(self, tmp_path, xml, listed, message):
        write(tmp_path / "Annotations/a.xml", xml)
        write(tmp_path / "ImageSets/Main/train.txt", listed)
        with pytest.raises(InputError, match=message):
            load_dataset(tmp_path)


class TestYolo:
    @pytest.fixture
    def folder(self, tmp_path):
        for split, name in (("train", "a.JPG"), ("train", "b.png"), ("valid", "c.jpg")):
            write_image(tmp_path / split / "images" / name)
        rows = "\ufeff1 0.25 0.5 0.3 0.5\r\n\r\n0 0.5 0.125 0.7 0.25 0.6 0.375\r\n"
        write(tmp_path / "train/labels/a.txt", rows)
        write(tmp_path / "train/labels/b.txt", "")
        write(tmp_path / "data.yaml", "train: train/images\nval: valid/images\nnames: [no, 1.10]")
        return tmp_path

    @pytest.mark.parametrize(
        "description",
        [
            "train: ../train/images\nval: ../valid/images\ntest: ../test/images",
            "train: /Users/someone/x/train/images\nval: /Users/someone/x/valid/images",
            "train: C:\\data\\train\\images\nval: C:\\data\\valid\\images",
            "path: ../datasets/x\ntrain: [train/images]\nval: valid\ntest:",
            "train: list.txt\nval: valid/images",
            "nc: 2",
        ],
    )
    def test_boxes_polygons_and_empty_files_under_anyones_paths(self, folder, description):
        write(folder / "list.txt", "./train/images/a.JPG\nD:\\old\\train\\images\\b.png\n")
        write(folder / "data.yaml", f"{description}\nnames:\n  1: 1.10\n  0: no\n")
        dataset = load_dataset(folder)
        assert (dataset.image_ids, labelled(dataset)) == (["a", "b"], ["1.10", "no"])
        np.testing.assert_allclose(dataset.objects.boxes, CORNERS)
        assert dataset.category_ids.tolist() == [0, 1]
        val = load_dataset(folder, "val")
        assert (val.image_ids, kinds(val)) == (["c"], {"missing-labels": 1})

    def test_keypoints_are_not_a_polygon(self, folder):
        write(folder / "data.yaml", "train: train\nnames: [a, b]\nkpt_shape: [2, 3]")
        write(folder / "train/labels/a.txt", "1 0.25 0.5 0.3 0.5 0.2 0.4 2 0.3 0.6 1")
        np.testing.assert_allclose(load_dataset(folder).objects.boxes, CORNERS[:1])

    def test_a_class_list_with_no_description(self, tmp_path):
        write_image(tmp_path / "images/a.jpg")
        write(tmp_path / "labels/a.txt", "1 0.25 0.5 0.3 0.5")
        write(tmp_path / "classes.txt", "cat\nbig dog\n")
        assert labelled(load_dataset(tmp_path)) == ["big dog"]

    @pytest.mark.parametrize(
        ("row", "message"),
        [
            ("2 0.5 0.5 0.1 0.1", "class 2 is not in data.yaml"),
            ("0 50 40 10 10", "look like pixels"),
            ("0 0.5 nan 0.1 0.1", "NaN"),
            ("0 0.5 0.5 0.1", "neither a box nor a polygon"),
            ("0 0,5 0,5 0,1 0,1", "0,5"),
        ],
    )
    def test_a_bad_row_is_named_by_file_and_line(self, folder, row, message):
        write(folder / "train/labels/b.txt", f"\n{row}")
        with pytest.raises(InputError, match=f"b.txt line 2: .*{message}"):
            load_dataset(folder)

    def test_labels_whose_image_is_gone(self, folder):
        (folder / "train/images/a.JPG").unlink()
        with pytest.raises(InputError, match=r"no image. Found 1: a\.txt"):
            load_dataset(folder)

    def test_a_description_runs_no_code(self, folder):
        call = f"!!python/object/apply:os.mkdir ['{folder / 'made'}']"
        write(folder / "data.yaml", f"train: train\nnames: [a, b]\ndownload: {call}")
        assert load_dataset(folder).names == ["a", "b"]
        assert not (folder / "made").exists()


@pytest.mark.parametrize(
    ("data", "splits", "images", "boxes", "classes"),
    [
        ("bccd", ("train", "val", "test"), 364, 4888, 3),
        ("aquarium", ("train", "val", "test"), 638, 4817, 7),
        ("coco-sample", ("train", "val"), 24, 435, 80),
        ("lvis/lvis_val_12.json", (None,), 12, 111, 1230),
    ],
)
def test_real_datasets(real, data, splits, images, boxes, classes):
    parts = [load_dataset(real / data, split) for split in splits]
    assert len({file.path for part in parts for file in find_images(part)}) == images
    assert sum(len(part.objects) for part in parts) == boxes
    assert {len(part.names) for part in parts} == {classes}


def test_a_yolo_description_with_a_count_of_classes_and_a_validation_key(tmp_path):
    for split in ("a", "b"):
        write_image(tmp_path / f"images/{split}/{split}.jpg")
        write(tmp_path / f"labels/{split}/{split}.txt", "1 0.5 0.5 0.2 0.2")
    start = "train: images/a\nvalidation: images/b\nnc: 2\n"
    val = load_dataset(write(tmp_path / "data.yaml", start), "val")
    assert (val.image_ids, val.names) == (["b"], ["class_0", "class_1"])
    with pytest.raises(InputError, match="nc: 2, but lists 1 names"):
        load_dataset(write(tmp_path / "data.yaml", f"{start}names: [cat dog]"))


def test_voc_names_in_another_unicode_form_are_one_class_and_in_another_case_two(tmp_path):
    names = ["caf\u00e9", "cafe\u0301", "Dog", "dog"]
    write(tmp_path / "1.xml", voc_xml([(name, 5 + at, 5, 40, 30) for at, name in enumerate(names)]))
    dataset = load_dataset(tmp_path)
    assert dict(zip(dataset.names, dataset.instances, strict=True)) == {
        "Dog": 1,
        "café": 2,
        "dog": 1,
    }
    assert [each.examples for each in dataset.problems] == [("'Dog' and 'dog'",)]
