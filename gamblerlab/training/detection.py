"""Running a detector over images."""

import numpy as np
import torch

from gamblerlab.data.dataset import Ints, xyxy_to_xywh
from gamblerlab.data.images import ImageFile
from gamblerlab.data.results.detections import Detections
from gamblerlab.detector.decoding import decode
from gamblerlab.detector.interface import Detector
from gamblerlab.progress import Advance
from gamblerlab.runs.settings import Settings
from gamblerlab.training.hardware import Hardware
from gamblerlab.training.loader import Examples, inference_draws, load_batches

_CPU_BATCH, _GPU_BATCH = 4, 8


@torch.no_grad()
def detect(
    detector: Detector,
    files: list[ImageFile],
    settings: Settings,
    hardware: Hardware,
    cap: int,
    categories: Ints,
    advance: Advance = lambda images, remark: None,
    lost: set[int] | None = None,
) -> Detections:
    """Boxes in the files' own pixels. `categories` maps each class to its position, or to -1.

    Processes share the batches, and each gets all of the detections. Given a set for
    the `lost`, images that cannot be decoded go there, and are no error.
    """
    examples = Examples(files, settings.input, forgiving=lost is not None)
    batch_size = _CPU_BATCH if hardware.device.type == "cpu" else _GPU_BATCH
    draws, tables = hardware.world.shard(inference_draws(examples.sizes, batch_size)), {}
    was_training, own_lost, rules = detector.training, [], settings.validation
    detector.eval()
    for batch in load_batches(examples, draws, hardware):
        with hardware.autocast():
            predictions = detector(detector.centre(batch.pixels, batch.sizes))
        for at, (index, size) in enumerate(zip(batch.indices, batch.sizes, strict=True)):
            boxes, scores, classes = decode(
                predictions, at, rules.min_score, cap, voting=rules.box_voting
            )
            table = torch.column_stack([boxes, scores, classes]).cpu().double().numpy()
            limits = np.tile(files[index].size, 2)
            table[:, :4] = (table[:, :4] * limits / np.tile(size, 2)).clip(0, limits)
            tables[index] = np.column_stack([table, np.full(len(table), index)])
        own_lost += batch.lost
        advance(len(batch.indices), "")
    detector.train(was_training)

    if lost is not None:
        lost.update(*hardware.world.all_gather(own_lost))
    tables = {
        index: own for part in hardware.world.all_gather(tables) for index, own in part.items()
    }
    table = np.concatenate([tables[index] for index in range(len(files))])
    # Rounded here and not on writing, so that the file scores exactly as these arrays do.
    xywh, score = xyxy_to_xywh(table[:, :4]).round(2), table[:, 4].round(6)
    classes, image = table[:, 5:].T.astype(np.int64, order="C")
    found = Detections.from_xywh(image, categories[classes], xywh, score)
    found = found[~np.isin(found.image, list(lost or ()))]
    return found[(found.category >= 0) & (found.sides > 0).all(axis=1)]
