"""Detections: a reader for each source, and `bind`, which ties them to a dataset."""
