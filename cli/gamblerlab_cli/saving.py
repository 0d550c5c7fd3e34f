"""Checking `--out` before the work is done."""

from pathlib import Path


def claim(folder: Path | None, overwrite: bool, *files: str) -> None:
    """Fail early on the files that a command is sure to write. Saving checks them all."""
    from gamblerlab.reporting.outputs import claim_folder

    if folder:
        claim_folder(folder, files, overwrite=overwrite)
