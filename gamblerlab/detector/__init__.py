"""RetinaNet with detectron2's geometry, on any timm backbone."""
