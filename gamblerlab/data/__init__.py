"""Datasets and detection results, read into flat arrays and checked once, on entry."""
