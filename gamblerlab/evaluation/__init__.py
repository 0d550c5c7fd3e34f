"""COCO and LVIS average precision, from a match table that can be re-weighted."""

from gamblerlab.caches import settle_kernel_cache

settle_kernel_cache()
