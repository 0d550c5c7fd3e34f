"""Datasets as Darknet, CVAT, LabelImg, Label Studio, Roboflow and Ultralytics write them."""

import numpy as np
import pytest

from gamblerlab import InputError, inspect, load_dataset, make_subset
from gamblerlab.data.class_lists import declared_classes
from gamblerlab.data.locate import find_images
from support import coco, voc_xml, write, write_image

ROW, BOX = "1 0.25 0.5 0.3 0.5", [10, 20, 40, 60]
CAT = voc_xml([("cat", 11, 21, 40, 60)])


def lay_out(folder, files):
    """A name with no content is an image."""
    for name, content in files.items():
        if content is None:
            write_image(folder / name)
        else:
            write(folder / name, content)
    return folder


def kinds(dataset):
    return {problem.kind: problem.count for problem in dataset.problems}


def paths(dataset, folder, images=None):
    return [file.path.relative_to(folder).as_posix() for file in find_images(dataset, images)]


class TestDarknet:
    @pytest.mark.parametrize(
        "files",
        [
            {"obj.data": "classes= 2\ntrain = data/a.list\nvalid = data/test.txt\nnames=obj.names"},
            {"my.data": "classes=2\rTrain=C:\\x\\a.list\r#valid=a.list\r\nValidation=test.txt"},
            {"train.txt": "obj/a.png\nobj/b.png"},
        ],
    )
    @pytest.mark.parametrize("names", ["obj.names", "pets.names"])
    def test_lists_make_the_splits(self, tmp_path, files, names):
        lay_out(tmp_path, {f"obj/{name}.png": None for name in "abcd"})
        lay_out(tmp_path, {f"obj/{name}.txt": ROW for name in "abcd"})
        lists = {"a.list": "data/obj/a.png\ndata/obj/b.png\n", "test.txt": "/x/data/obj/c.png"}
        lay_out(tmp_path, files | lists | {names: "cat\ndog\n"})
        assert load_dataset(tmp_path).image_ids == ["a", "b"]
        val = load_dataset(tmp_path, default="val")
        assert (val.image_ids, val.names) == (["c"], ["cat", "dog"])
        np.testing.assert_allclose(val.objects.boxes, [BOX])
        assert load_dataset(tmp_path, "all").image_ids == list("abcd")

    def test_the_labels_of_an_image_called_test_are_no_list(self, tmp_path):
        files = {"test.jpg": None, "test.txt": "", "a.jpg": None, "a.txt": ROW}
        lay_out(tmp_path, files | {"classes.txt": "cat\ndog"})
        assert load_dataset(tmp_path).image_ids == ["a", "test"]

    @pytest.mark.parametrize("names", ["_darknet.labels", "classes.txt"])
    def test_a_class_list_in_each_split(self, tmp_path, names):
        for split in ("train", "valid"):
            files = {f"{split}.jpg": None, f"{split}.txt": ROW, names: "cat\ndog"}
            lay_out(tmp_path / split, files)
        val = load_dataset(tmp_path, "val")
        assert (val.image_ids, val.instances.tolist()) == (["valid"], [0, 1])


class TestYoloImagesElsewhere:
    @pytest.mark.parametrize(
        ("files", "labels"),
        [
            ({"data.yaml": "train: images/train\nval: images/val\nnc: 2"}, "labels/{}"),
            ({"data.yaml": "train: ../train/images\nval: ../val/images\nnc: 2"}, "{}/labels"),
            ({"classes.txt": "cat\ndog"}, "labels/{}"),
            ({"classes.txt": "cat\ndog"}, "{}/labels"),
            (
                {"data.yaml": "train: train.txt\nval: val.txt\nnc: 2"}
                | {f"{split}.txt": f"data/images/{split}/a.jpg" for split in ("train", "val")},
                "labels/{}",
            ),
            (
                {"obj.data": "classes=2\ntrain=train.txt\nvalid=val.txt", "obj.names": "a\nb"}
                | {f"{split}.txt": f"data/obj_{split}_data/a.PNG" for split in ("train", "val")},
                "obj_{}_data",
            ),
        ],
    )
    def test_each_split_finds_its_own(self, tmp_path, files, labels):
        data, photos = lay_out(tmp_path / "data", files), tmp_path / "photos"
        for split, size in (("train", (50, 40)), ("val", (100, 80))):
            write(data / labels.format(split) / "a.txt", ROW)
            write_image(photos / split / "a.jpg", size)
        val = load_dataset(data, "val", images=photos)
        np.testing.assert_allclose(val.objects.boxes, [BOX])
        assert paths(val, tmp_path, photos) == ["photos/val/a.jpg"]
        report = inspect(data, images=photos)
        assert (report.to_json()["annotations"], report.errors) == (2, [])
        with pytest.raises(InputError, match="--images"):
            load_dataset(data)

        make_subset(data, tmp_path / "copy.json", fraction=1, images=photos)
        assert paths(load_dataset(tmp_path / "copy.json"), tmp_path) == ["photos/train/a.jpg"]
        (photos / "val/a.jpg").unlink()
        with pytest.raises(InputError, match="Images are missing"):
            load_dataset(data, "val", images=photos)

    def test_label_studio_renames_what_is_uploaded(self, tmp_path):
        files = {"data/labels/0a1b2c3d-my_cat.txt": ROW, "data/labels/my%20dog.txt": ROW}
        files |= {"data/classes.txt": "a\nb", "photos/my cat.jpg": None, "photos/my dog.png": None}
        dataset = load_dataset(lay_out(tmp_path, files) / "data", images=tmp_path / "photos")
        assert (dataset.image_ids, len(dataset.objects)) == (["my cat", "my dog"], 2)


class TestYoloRows:
    @pytest.fixture
    def read(self, tmp_path):
        def read(rows, description=""):
            files = {"a.jpg": None, "a.txt": "\n".join(rows), "data.yaml": f"nc: 2\n{description}"}
            return load_dataset(lay_out(tmp_path, files)).objects.boxes

        return read

    @pytest.mark.parametrize(
        "more", ["0.2 0.4 2 0.3 0.6 2", "0.2 0.4 1", "0 0 0 0.3 0.6 1", "0.2 0.4 2.000000", "17"]
    )
    def test_keypoints_and_track_numbers_follow_a_box(self, read, more):
        np.testing.assert_allclose(read([f"{ROW} {more}", ROW]), [BOX, BOX])

    def test_keypoints_without_visibility_are_ambiguous_until_described(self, read):
        rows = ["1 0.7 0.7 0.2 0.2 0.65 0.7 0.75 0.72"]
        with pytest.raises(InputError, match=r"polygons, or boxes with keypoints.*\[2, 2\]"):
            read(rows)
        np.testing.assert_allclose(read(rows, "kpt_shape: [2, 2]"), [[60, 48, 80, 64]])
        np.testing.assert_allclose(read(rows, "task: segment"), [[20, 16, 75, 57.6]])

    @pytest.mark.parametrize("seed", range(20))
    def test_oriented_boxes_are_polygons(self, read, seed):
        random = np.random.default_rng(seed)
        angles = random.uniform(0, 7, (6, 1)) + np.arange(4) * np.pi / 2
        arms = np.stack([np.cos(angles), np.sin(angles)], 2) * random.uniform(0.02, 0.2, (6, 1, 1))
        points = random.uniform(0.2, 0.8, (6, 1, 2)) + arms
        boxes = read(["0 " + " ".join(map(str, each.ravel())) for each in points])
        expected = np.hstack([points.min(axis=1), points.max(axis=1)]) * [100, 80, 100, 80]
        np.testing.assert_allclose(boxes, expected)

    @pytest.mark.parametrize(
        "row", [f"{ROW} 0.91", f"{ROW} 0.91 3", "1 0.1 0.1 0.4 0.1 0.3 0.5 0.91", f"{ROW} 0.9 1"]
    )
    def test_a_confidence_column_is_named(self, read, row):
        with pytest.raises(InputError, match=r"a\.txt line 1: .*confidence column"):
            read([row, row])


class TestVoc:
    @pytest.mark.parametrize("listed", [{}, {"ImageSets/Main/Train.txt": "b\nday/a\nnight\\a\n"}])
    def test_subfolders(self, tmp_path, listed):
        names = ["b", "day/a", "night/a"]
        lay_out(tmp_path, {f"Annotations/{name}.xml": CAT for name in names} | listed)
        dataset = load_dataset(lay_out(tmp_path, {f"JPEGImages/{n}.png": None for n in names}))
        assert (dataset.image_ids, len(dataset.objects)) == (names, 3)
        assert paths(dataset, tmp_path) == [f"JPEGImages/{name}.png" for name in names]

    def test_a_listed_name_is_not_taken_from_another_subfolder(self, tmp_path):
        files = {"Annotations/day/a.xml": CAT, "ImageSets/Main/train.txt": "day/a\nnight/a"}
        with pytest.raises(InputError, match=r"no XML file\. Found 1: night/a"):
            load_dataset(lay_out(tmp_path, files))

    @pytest.mark.parametrize(
        ("xml", "image"),
        [("Annotations/{}/a.xml", "JPEGImages/{}/a.jpg"), ("{}/x/a.xml", "{}/x/a.jpg")],
    )
    def test_a_folder_for_each_split(self, tmp_path, xml, image):
        for split in ("train", "val"):
            lay_out(tmp_path, {xml.format(split): CAT, image.format(split): None})
        assert paths(load_dataset(tmp_path, "val"), tmp_path) == [image.format("val")]

    def test_a_link_back_up_is_not_followed(self, tmp_path):
        lay_out(tmp_path, {"Annotations/day/a.xml": CAT})
        (tmp_path / "Annotations/day/up").symlink_to(tmp_path / "Annotations")
        assert load_dataset(tmp_path).image_ids == ["day/a"]

    def test_an_image_without_xml_is_reported_or_if_listed_is_background(self, tmp_path):
        lay_out(tmp_path, {"Annotations/a.xml": CAT, "images/a.png": None, "images/b.png": None})
        [problem] = load_dataset(tmp_path).problems
        assert (problem.kind, problem.examples) == ("no-xml", ("b.png",))
        dataset = load_dataset(lay_out(tmp_path, {"ImageSets/Main/val.txt": "a\nb"}))
        assert (dataset.image_ids, kinds(dataset)) == (["a", "b"], {"missing-labels": 1})
        assert [file.size for file in find_images(dataset)] == [(100, 80)] * 2

    @pytest.mark.parametrize(
        ("encoding", "name"),
        [
            *(("gb2312", "猫"), ("GBK", "貓"), ("Shift_JIS", "ねこ"), ("EUC-KR", "고양이")),
            *(("big5", "貓"), ("utf-16", "猫"), ("windows-1251", "кот")),
        ],
    )
    def test_declared_encodings(self, tmp_path, encoding, name):
        xml = f'<?xml version="1.0" encoding="{encoding}"?>{voc_xml([(name, 11, 21, 40, 60)])}'
        assert load_dataset(lay_out(tmp_path, {"a.xml": xml.encode(encoding)})).names == [name]

    def test_an_entity_reads_no_file(self, tmp_path):
        other = write(tmp_path / "other.md", "private")
        start = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{other.as_uri()}">]>'
        with pytest.raises(InputError, match="not valid XML"):
            load_dataset(lay_out(tmp_path, {"a.xml": start + voc_xml([("&x;", 1, 1, 9, 9)])}))

    def test_a_file_that_changes_is_read_again(self, tmp_path):
        for name in ("cat", "dog"):
            lay_out(tmp_path, {"a.xml": voc_xml([(name, 1, 1, 9, 9)])})
            assert load_dataset(tmp_path).names == [name]

    @pytest.mark.parametrize("xml", ["Annotations/a.xml", "a.xml", "train/a.xml"])
    @pytest.mark.parametrize(
        ("name", "content"),
        [
            (
                "labelmap.txt",
                "# label:color_rgb:parts:actions\nbackground:0,0,0::\nhat:1,2,3::\nb:c:::",
            ),
            ("classes.txt", "hat\r\nb:c\r\n"),
            ("class_names.txt", "__ignore__\n_background_\nhat\nb:c"),
            ("label_map.pbtxt", "item {\n name: 'b:c'\n id: 2\n}\nitem { id: 1 name: \"hat\" }"),
        ],
    )
    def test_a_declared_order_leaves_the_ids_in_name_order(self, tmp_path, xml, name, content):
        lay_out(tmp_path, {xml: voc_xml([("hat", 1, 1, 9, 9), ("b:c", 5, 5, 30, 30)])})
        assert declared_classes(load_dataset(tmp_path).split) is None
        dataset = load_dataset(lay_out(tmp_path, {name: content}))
        assert declared_classes(dataset.split) == ["hat", "b:c"]
        assert (dataset.names, dataset.category_ids.tolist()) == (["b:c", "hat"], [1, 2])


@pytest.mark.parametrize(
    ("recorded", "image"),
    [
        ("/data/upload/3/my%20p.png", "images/my p.png"),
        ("/data/local-files/?d=set%201%5C%E7%8C%AB.png", "images/set 1/猫.png"),
        ("https://example.com/x/a%2Bb.png?Expires=1&Key=a/b", "images/a+b.png"),
        ("images/0a1b2c3d-my_p.png", "images/my p.png"),
        ("50%20.png", "images/50%20.png"),
    ],
)
def test_paths_from_labelling_tools_on_the_web(tmp_path, recorded, image):
    document = coco([])
    document["images"][0]["file_name"] = recorded
    lay_out(tmp_path, {"result.json": document, image: None, "images/50 .png": None})
    assert paths(load_dataset(tmp_path), tmp_path) == [image]
