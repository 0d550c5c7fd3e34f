"""Noisy, subsampled and long-tailed datasets, written as standard COCO or LVIS files."""
