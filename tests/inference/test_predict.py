import shutil

import pytest
import torch
from PIL import Image

from gamblerlab import InputError, diagnose, evaluate, predict
from support import read, write, write_image


def test_on_a_dataset_it_repeats_the_runs_validation(tiny_run, scenes, tmp_path):
    found = predict(tiny_run, scenes, tmp_path / "found.json")
    assert read(tmp_path / "found.json") == read(tiny_run / "results.json")
    assert found["score"].tolist() == [each["score"] for each in read(tiny_run / "results.json")]
    with pytest.raises(InputError, match="--overwrite"):
        predict(tiny_run, scenes, tmp_path / "found.json")
    labels = scenes / "annotations/instances_val.json"
    with pytest.raises(InputError, match="is an input"):
        predict(tiny_run, scenes, labels, overwrite=True)


def test_bare_images_need_only_a_checkpoint_and_can_still_be_scored(tiny_run, scenes, tmp_path):
    checkpoint = shutil.copy(tiny_run / "checkpoints/step-000006.safetensors", tmp_path)
    photos = shutil.copytree(scenes / "val", tmp_path / "photos")
    for _ in range(2):  # its own output beside the images is not taken for labels
        found = predict(checkpoint, photos, photos / "out.json", overwrite=True)
    assert set(found["image_id"]) == {path.name for path in (scenes / "val").iterdir()}
    assert evaluate(scenes, photos / "out.json").summary == evaluate(None, tiny_run).summary


def test_boxes_are_in_the_files_own_pixels(tiny_run, tmp_path):
    for name, size in (("small.png", (64, 40)), ("large.png", (320, 200))):
        Image.new("RGB", size, "red").save(tmp_path / name)
    small, large = (
        predict(tiny_run, tmp_path / name, max_detections=7) for name in ("small.png", "large.png")
    )
    assert 0 < len(small) <= 7
    for column in ("x", "y", "width", "height"):
        assert large[column].tolist() == pytest.approx((5 * small[column]).tolist(), abs=0.05)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_works_inside_a_callers_own_gradient_mode(tiny_run, scenes, mode):
    with mode():
        assert len(predict(tiny_run, scenes)) == len(read(tiny_run / "results.json"))


def test_yolo_labels_whose_images_lie_elsewhere(tiny_run, tmp_path):
    write(tmp_path / "data/classes.txt", "disc")
    write(tmp_path / "data/labels/a.txt", "0 0.5 0.5 0.4 0.4")
    photos = write_image(tmp_path / "photos/a.jpg").parent
    assert set(predict(tiny_run, tmp_path / "data", images=photos)["image_id"]) == {"a"}
    assert diagnose(tiny_run, tmp_path / "data", images=photos, batches=1).images == 1
