"""COCO and LVIS average precision, from a match table that can be re-weighted."""
