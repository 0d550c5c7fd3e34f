"""From torchvision's output to a verdict. Give it COCO's labels, and their image folder."""

import sys

from torchvision import io
from torchvision.models import detection

import gamblerlab

data, sides = gamblerlab.load_dataset(sys.argv[1]), []
for make in (detection.retinanet_resnet50_fpn, detection.fcos_resnet50_fpn):
    model = make(weights="DEFAULT").eval().requires_grad_(False)
    images = (io.decode_image(f"{sys.argv[2]}/{file}", "RGB") / 255 for file in data.files)
    sides.append({id_: model([each])[0] for id_, each in zip(data.image_ids, images, strict=True)})
print(gamblerlab.compare(data, *sides).verdict)
