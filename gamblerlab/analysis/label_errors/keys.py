"""What finding errors and fixing them must agree on."""

from gamblerlab.data.dataset import Dataset
from gamblerlab.runs.sources import fingerprint

KINDS = ("missing", "spurious", "mislabelled", "loose", "repeated")


def labels_key(truth: Dataset) -> str:
    """In each row of the findings. Its letters keep a spreadsheet from making it a number."""
    return f"labels-{fingerprint(truth)[:12]}"
