"""Every tool's results, on disk and in memory, score as the same COCO records do."""

import gzip
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from pycocotools import mask as rle

from gamblerlab import InputError, compare, evaluate, load_dataset
from support import coco, detector, perfect, read, scattered, write, write_image

# Ultralytics 8.4 and SAHI 0.12 wrote these, for the boxes of `small_case`.
WRITTEN = Path(__file__).with_name("written_by")
NAMES = ["dog", "big cat", "ant"]
SIZE = (200, 160)


def random_case(seed):
    """Labels with gaps in their ids, and rows of image, class index, xyxy and score."""
    random = np.random.default_rng(seed)
    ids, rows, boxes = [3, 7, 20], [], []
    for image in range(1, 13):
        for kind in random.integers(3, size=random.integers(1, 5)).tolist():
            box = np.concatenate([random.integers(4, 90, 2), random.integers(20, 60, 2)])
            boxes.append((image, ids[kind], box.tolist()))
            for _ in range(random.integers(1, 3)):
                x, y, width, height = (box + random.integers(-3, 4, 4)).tolist()
                said = kind if random.random() < 0.9 else int(random.integers(3))
                rows.append((image, said, x, y, x + width + 0.3, y + height + 0.3, random.random()))
    truth = coco(boxes, range(1, 13), dict(zip(ids, NAMES, strict=True)), SIZE)
    for each in truth["images"]:
        each["file_name"] = f"{100 - each['id']:04}.jpg"
    table = pd.DataFrame(rows, columns=["image_id", "index", "x1", "y1", "x2", "y2", "score"])
    return truth, table.assign(
        category_id=np.array(ids)[table["index"]],
        name=np.array(NAMES)[table["index"]],
        stem=[f"{100 - image:04}" for image in table["image_id"]],
        w=table["x2"] - table["x1"],
        h=table["y2"] - table["y1"],
    )


def records(table, **more):
    return [
        {key: row[key] for key in ("image_id", "category_id", "score")}
        | {"bbox": [row[key] for key in ("x1", "y1", "w", "h")]}
        | {key: make(row) for key, make in more.items()}
        for row in table.to_dict("records")
    ]


def outputs(table, make, labels):
    return {
        image: {
            "boxes": make(own[["x1", "y1", "x2", "y2"]].to_numpy()),
            "scores": make(own["score"].to_numpy().copy()),
            "labels": own[labels].tolist()
            if labels == "name"
            else make(own[labels].to_numpy().copy()),
        }
        for image, own in table.groupby("image_id")
    }


def forms(truth, table, folder):
    plain = records(table)
    yield (
        "gzipped",
        write(folder / "r.json.gz", gzip.compress(write(folder / "r.json", plain).read_bytes())),
    )
    yield "mmdetection", write(folder / "mm/out.bbox.json", plain).parent
    yield "detectron2", write(folder / "d2/inference/coco_instances_results.json", plain).parents[1]
    named = records(
        table, category_id=lambda row: row["index"], category_name=lambda row: row["name"]
    )
    yield "sahi", write(folder / "sahi/result.json", named).parent
    yield "document", write(folder / "document.json", truth | {"annotations": plain})
    stems = {"image_id": lambda row: int(row["stem"])}
    old = records(table, **stems, category_id=lambda row: row["index"])
    yield "old ultralytics", write(folder / "old/predictions.json", old).parent
    files = {"file_name": lambda row: f"{row['stem']}.jpg"}
    new = records(table, **stems, **files, category_id=lambda row: row["index"] + 1)
    yield "new ultralytics", write(folder / "new/predictions.json", new)
    for stem, own in table.groupby("stem"):
        centred = np.column_stack(
            [own["x1"] + own["w"] / 2, own["y1"] + own["h"] / 2, own["w"], own["h"]]
        )
        lines = np.column_stack([own["index"], centred / np.tile(SIZE, 2), own["score"]])
        write(
            folder / f"val/labels/{stem}.txt", "\n".join(" ".join(map(str, each)) for each in lines)
        )
    yield "save_txt", folder / "val"
    for name, own in table.groupby("name"):
        lines = own.assign(x1=own["x1"] + 1, y1=own["y1"] + 1)[
            ["stem", "score", "x1", "y1", "x2", "y2"]
        ]
        text = lines.to_csv(sep=" ", header=False, index=False).encode()
        write(folder / f"voc/comp4_det_test_{name}.txt", text)
        write(folder / f"vocgz/{name}.txt.gz", gzip.compress(text))
    yield "voc", folder / "voc"
    yield "gzipped voc", folder / "vocgz"
    corners = table[["stem", "name", "x1", "y1", "x2", "y2", "score"]]
    corners.columns = ["File Name", "Class", "XMin", "YMin", "XMax", "YMax", "Confidence"]
    corners.to_csv(folder / "r.csv", sep=";", index=False, encoding="utf-8-sig")
    yield "csv", folder / "r.csv"
    pd.DataFrame(plain).to_csv(folder / "r.csv.gz", index=False)
    yield "gzipped csv", folder / "r.csv.gz"
    yield "frame", pd.DataFrame(plain)
    yield "columns", table[["image_id", "category_id", "x1", "y1", "w", "h", "score"]]
    yield (
        "numpy records",
        [{key: np.array(value)[()] for key, value in each.items()} for each in plain],
    )
    yield "numpy", outputs(table, np.asarray, "name")
    yield "torch", outputs(table, torch.tensor, "category_id")
    yield (
        "instances",
        {
            image: {
                "instances": SimpleNamespace(
                    pred_boxes=SimpleNamespace(tensor=own["boxes"]),
                    scores=own["scores"],
                    pred_classes=own["labels"],
                )
            }
            for image, own in outputs(table, torch.tensor, "index").items()
        },
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_same_detections_give_the_same_ap_in_every_form(seed, tmp_path):
    truth, table = random_case(seed)
    expected = evaluate(truth, records(table)).summary
    assert 20 < expected["AP"] < 90
    for name, results in forms(truth, table, tmp_path):
        assert evaluate(truth, results).summary == pytest.approx(expected), name


@pytest.fixture
def small_case(tmp_path):
    """In YOLO's layout. One detection of a cat is false, and outranks the true one."""
    rows = {"007": "0 .25 .375 .3 .5\n1 .7 .5 .4 .5", "street b": "1 .35 .625 .3 .5"}
    for stem, text in rows.items():
        write_image(tmp_path / f"data/images/val/{stem}.jpg")
        write(tmp_path / f"data/labels/val/{stem}.txt", text)
    write(tmp_path / "data/data.yaml", "val: images/val\nnames: [cat, dog]")
    return tmp_path / "data"


@pytest.mark.parametrize("part", ["", "predictions.json", "labels"])
def test_what_ultralytics_wrote(small_case, part):
    assert evaluate(small_case, WRITTEN / "ultralytics" / part).classes["AP50"].tolist() == [
        50,
        100,
    ]


def test_what_sahi_wrote():
    boxes = [(1, 5, (10, 10, 30, 40)), (1, 1, (50, 20, 40, 40)), (2, 1, (20, 30, 30, 40))]
    scores = evaluate(coco(boxes, (1, 2), {1: "dog", 5: "cat"}), WRITTEN / "sahi")
    assert scores.classes["AP"].tolist() == [100, 50]
    assert scores.notes == ["Classes are matched by their names."]


def test_ultralytics_numbers_cocos_classes_to_90(small_case):
    write(small_case / "data.yaml", f"val: images/val\nnames: {[f'c{at}' for at in range(80)]}")
    write(small_case / "labels/val/007.txt", "11 .25 .375 .3 .5\n79 .7 .5 .4 .5")
    write(small_case / "labels/val/street b.txt", "")
    found = [(13, [10, 10, 30, 40]), (90, [50, 20, 40, 40])]
    results = [{"image_id": 7, "category_id": id_, "bbox": box, "score": 0.9} for id_, box in found]
    assert evaluate(small_case, results).summary["AP"] == 100


def test_what_cannot_be_scored_says_why(small_case, tmp_path):
    mistakes = {
        write(tmp_path / "bare/labels/007.txt", "0 .25 .375 .3 .5").parents[1]: "save_conf=True",
        write(tmp_path / "mm/out.pkl", b"x").parent: "pickle.*outfile_prefix",
        write(
            tmp_path / "r.csv", "image,class,x,y,width,height\n007,cat,1,1,9,9"
        ): "no column for the score",
        write(tmp_path / "s.csv", "image,class,x,y,w,h,score\n007,cow,1,1,9,9,1"): "such as 'cow'",
        write(tmp_path / "t.json", coco([(1, 1, (1, 1, 9, 9))])): "labels and not results",
    }
    for results, message in mistakes.items():
        with pytest.raises(InputError, match=message):
            evaluate(small_case, results)
    output = {"boxes": np.ones((2, 4)), "scores": np.ones(2), "labels": np.ones(1)}
    with pytest.raises(InputError, match=r"dict\(zip"):
        evaluate(small_case, [output])
    with pytest.raises(InputError, match="they number 2, 2, 1"):
        evaluate(small_case, {"007": output})


def test_masks_alone_are_scored_as_masks_and_beside_boxes_the_output_says_which(tmp_path):
    truth = coco([(1, 1, (10, 10, 40, 40))])
    truth["annotations"][0]["segmentation"] = [[10, 10, 50, 10, 50, 50, 10, 50]]
    pixels = np.zeros((80, 100), np.uint8, order="F")
    pixels[10:50, 10:39] = 1  # IoU 0.725, which passes 5 of the 10 thresholds
    mask = {"size": [80, 100], "counts": rle.encode(pixels)["counts"].decode()}
    both = [perfect(truth)[0] | {"segmentation": mask}]
    alone = [{key: both[0][key] for key in both[0] if key != "bbox"}]
    for results in (alone, write(tmp_path / "masks.json", alone)):
        assert evaluate(truth, results).sentences[0].startswith("Mask AP is 50.00")
    write(tmp_path / "mm/out.bbox.json", perfect(truth))
    file = write(tmp_path / "mm/out.segm.json", both)
    assert evaluate(truth, file).sentences[0].startswith("Box AP is 100.00")
    assert "--iou-type segm" in evaluate(truth, file).notes[0]
    output = {"boxes": [[10, 10, 50, 50]], "scores": [1], "labels": [1]}
    for results in (file.parent, {1: output | {"masks": 0.9 * torch.tensor(pixels)[None, None]}}):
        assert evaluate(truth, results, iou_type="segm").summary["AP"] == pytest.approx(50)
    with pytest.raises(InputError, match="no masks"):
        evaluate(truth, write(tmp_path / "boxes.json", perfect(truth)), iou_type="segm")


def test_a_glob_gives_a_result_for_each_seed_in_the_order_of_their_numbers(tmp_path):
    truth, table = random_case(0)
    for seed in (10, 2):
        write(tmp_path / f"seed{seed}.json", records(table[seed:]))
    seeds = compare(truth, records(table), tmp_path / "seed*.json", resamples=20).seeds
    assert [Path(each).name for each in seeds["results"][1:]] == ["seed2.json", "seed10.json"]
    with pytest.raises(InputError, match="Nothing matches"):
        evaluate(truth, tmp_path / "none*.json")


def test_arrays_are_scored_without_torch():
    code = (
        "import sys, gamblerlab, numpy\n"
        f"truth = {coco([(1, 1, (5, 5, 20, 20))])}\n"
        "found = {1: {'boxes': numpy.array([[5, 5, 25, 25]]), 'scores': [1], 'labels': ['cat']}}\n"
        "print(gamblerlab.evaluate(truth, found).summary['AP'], 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["100.0", "False"]


def test_real_ultralytics_results_on_bccd_in_either_layout_and_as_text(real, tmp_path):
    file = real / "other-tools/ultralytics_bccd_predictions.json.gz"
    voc = load_dataset(real / "bccd", "val")
    objects = voc.objects
    centred = (
        np.hstack(
            [
                objects.boxes[:, :2] + objects.boxes[:, 2:],
                2 * (objects.boxes[:, 2:] - objects.boxes[:, :2]),
            ]
        )
        / 2
    )
    for at, (stem, image) in enumerate(zip(voc.image_ids, voc.files, strict=True)):
        rows = np.column_stack([objects.category, centred / np.tile(voc.sizes[at], 2)])[
            objects.image == at
        ]
        write(
            tmp_path / f"yolo/labels/val/{stem}.txt",
            "\n".join(" ".join(f"{value:.9g}" for value in row) for row in rows),
        )
        (tmp_path / "yolo/images/val").mkdir(parents=True, exist_ok=True)
        shutil.copy(image, tmp_path / "yolo/images/val")
    write(tmp_path / "yolo/data.yaml", f"val: images/val\nnames: {voc.names}")
    listed = pd.DataFrame(read(write(tmp_path / "r.json", gzip.decompress(file.read_bytes()))))
    for stem, own in listed.groupby("image_id"):
        x, y, width, height = (np.array(own["bbox"].tolist()) / [640, 480, 640, 480]).T
        rows = zip(
            own["category_id"] - 1,
            x + width / 2,
            y + height / 2,
            width,
            height,
            own["score"],
            strict=True,
        )
        write(
            tmp_path / f"val/labels/{stem}.txt",
            "\n".join(" ".join(f"{value:g}" for value in row) for row in rows),
        )
    for data in (real / "bccd", tmp_path / "yolo"):
        for results in (file, tmp_path / "r.json", tmp_path / "val"):
            assert evaluate(data, results).summary["AP"] == pytest.approx(28.42, abs=0.005)


def test_real_masks_and_every_other_real_file_score(real):
    expected = {
        ("cocoapi/truth.json", "cocoapi/masks.json"): 31.9545,
        ("cocoapi/truth.json", "cocoapi/results.json"): 50.4581,
        ("coco-sample", "other-tools/detr_coco_sample.json"): 27.0137,
        ("detectron2-run/truth.json", "detectron2-run"): 22.5253,
    }
    for (data, results), ap in expected.items():
        assert evaluate(real / data, real / results).summary["AP"] == pytest.approx(ap, abs=5e-5)


def test_a_coco_dict_may_hold_arrays():
    truth = scattered(0, images=10)
    arrays = [
        each | {"bbox": np.array(each["bbox"]), "id": np.int64(each["id"])}
        for each in truth["annotations"]
    ]
    scores = [
        evaluate(each, detector(truth, 0), verify=True)
        for each in (truth, truth | {"annotations": arrays})
    ]
    assert scores[0].summary == scores[1].summary
    assert scores[1].verification.agrees
