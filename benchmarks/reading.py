"""Reading both splits of 20,000 VOC files and of 100,000 YOLO files, and checking their images.

To compare two versions, name a folder, which is filled once, and run each version on it.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from gamblerlab import load_dataset
from gamblerlab.data.locate import check_images

VOC, YOLO = 20_000, 100_000
OBJECT = (
    "<object><name>c{}</name><pose>Unspecified</pose><truncated>0</truncated>"
    "<difficult>0</difficult><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    "</bndbox></object>"
)


def fill(root):
    random = np.random.default_rng(0)
    for folder in ("voc/Annotations", "voc/JPEGImages", "voc/ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    (root / "yolo").mkdir()
    (root / "yolo/data.yaml").write_text("train: images/train\nval: images/val\nnc: 20")
    for split, val in (("train", False), ("val", True)):
        numbers = [at for at in range(YOLO) if (at % 10 == 0) == val]
        listed = "\n".join(str(at) for at in numbers if at < VOC)
        (root / f"voc/ImageSets/Main/{split}.txt").write_text(listed)
        for folder in ("images", "labels"):
            (root / "yolo" / folder / split).mkdir(parents=True)
        for at in numbers:
            image = Image.fromarray(random.integers(0, 255, (6, 8, 3), np.uint8)).resize((96, 64))
            image.save(root / f"yolo/images/{split}/{at}.jpg")
            classes = random.integers(20, size=random.integers(1, 13))
            boxes = random.uniform([0.2, 0.2, 0.05, 0.05], [0.8, 0.8, 0.4, 0.4], (len(classes), 4))
            rows = np.column_stack([classes, boxes])
            np.savetxt(root / f"yolo/labels/{split}/{at}.txt", rows, "%d" + " %.6f" * 4)
            if at < VOC:
                image.save(root / f"voc/JPEGImages/{at}.jpg")
                corners = random.integers([1, 1, 35, 35], [30, 30, 64, 64], (len(classes), 4))
                body = "".join(map(OBJECT.format, classes, *corners.T))
                size = "<size><width>96</width><height>64</height></size>"
                xml = f"<annotation>{size}{body}</annotation>".replace("><", ">\n<")
                (root / f"voc/Annotations/{at}.xml").write_text(xml)


def main(root):
    if not (root / "voc").exists():
        fill(root)
    for name in ("voc", "yolo"):
        start = time.process_time()
        splits = [load_dataset(root / name, split) for split in ("train", "val")]
        read = time.process_time()
        images = sum(len(check_images(split)[0]) for split in splits)
        checked = time.process_time()
        print(
            f"{name}: {images:,} files, read {read - start:.1f} s, checked {checked - read:.1f} s"
        )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary))
