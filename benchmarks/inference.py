"""`predict`'s inner loop against detectron2's, from image files to boxes, on one network."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

import peer
from gamblerlab import load_dataset
from gamblerlab.data.locate import find_images
from gamblerlab.data.scenes import write_scenes
from gamblerlab.detector.retinanet import RetinaNet
from gamblerlab.runs.resolve import resolve
from gamblerlab.training.detection import detect
from gamblerlab.training.hardware import choose_hardware

IMAGES, CLASSES = 12, 80


@torch.no_grad()
def main():
    if peer.NAME != "detectron2":
        raise SystemExit("This benchmark needs detectron2.")
    settings = resolve({"preset": "thesis-coco", "input.image_size": 640, "input.short_side": 640})
    torch.manual_seed(0)
    ours = RetinaNet(settings.detector, CLASSES)
    # Spread the untrained logits until one in 500 passes the threshold, so that NMS has work.
    logits = ours(58 * torch.randn(1, 3, 320, 320)).logits[0] + 4.595
    ours.classify[-1].weight *= 1.65 / logits.flatten().quantile(0.998)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    theirs = peer.Detectron2(ours, CLASSES).model.to(device).eval()

    def detectron2(files):
        images = (
            torch.tensor(np.asarray(Image.open(file.path))).permute(2, 0, 1) for file in files
        )
        return sum(len(theirs([{"image": image}])[0]["instances"]) for image in images)

    def gamblerlab(files):
        hardware = choose_hardware(settings.runtime)
        return len(detect(hardware.place(ours), files, settings, hardware, 100, np.arange(CLASSES)))

    with TemporaryDirectory() as name:
        write_scenes(Path(name), np.random.default_rng(0), train=IMAGES, val=1, size=640)
        files, seconds = find_images(load_dataset(name)), []
        for contender in (detectron2, gamblerlab):
            contender(files[:4])
            began = time.perf_counter()
            count = contender(files)
            seconds.append((time.perf_counter() - began) / IMAGES)
            speed = seconds[0] / seconds[-1]
            print(
                f"{contender.__name__:<12}{seconds[-1]:6.3f} s an image{count:6} boxes{speed:6.1f}x"
            )


if __name__ == "__main__":
    main()
