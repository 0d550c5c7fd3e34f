"""From the DATA and RESULTS that a user names to match tables."""

from collections.abc import Sequence
from pathlib import Path

from gamblerlab.data.dataset import Dataset
from gamblerlab.data.load import load_dataset
from gamblerlab.data.results import Detections, read_detections
from gamblerlab.errors import InputError
from gamblerlab.evaluation.matching import MatchTable, match
from gamblerlab.evaluation.numbering import refuse_misnumbered
from gamblerlab.evaluation.protocol import Protocol, choose_protocol
from gamblerlab.files import PathLike
from gamblerlab.runs.folder import RunFolder
from gamblerlab.runs.sources import identity


def runs_among(results: Sequence[Path]) -> list[RunFolder]:
    return [run for run in map(RunFolder, results) if run.started]


def load_truth(data: PathLike | None, split: str | None, results: Sequence[Path]) -> Dataset:
    """The dataset to score `results` on. A run among them knows its own."""
    runs, data = runs_among(results), None if data is None else Path(data)
    if runs and split is None and runs[0].record.sources.belongs_to(data):
        truth = runs[0].record.sources.load_validation()
    elif data is None and not runs:
        raise InputError("Name the dataset too: only a gamblerlab run folder knows its own.")
    else:
        truth = load_dataset(data or runs[0].record.sources.train.data, split, default="val")
    for run in runs:
        if run.record.scored_on != identity(truth):
            raise InputError(
                f"{run.path} was validated on other images or categories than those of "
                f"{truth.split.path}. Run `gamblerlab predict` on this data, and use its file."
            )
    return truth


def image_folder(named: PathLike | None, results: Sequence[Path]) -> Path | None:
    """The folder that the user names for images, or else that a run was told to look in."""
    folders = (run.record.sources.val.image_folder for run in runs_among(results))
    return Path(named) if named else next(folders, None)


def settle_protocol(
    truth: Dataset, results: Sequence[Path], name: str, cap: int | None
) -> Protocol:
    """What the user asked for, or else what the runs among `results` were validated with."""
    stored = {run.settings.validation for run in runs_among(results)}
    own = {choose_protocol(truth, each.protocol, each.max_detections or None) for each in stored}
    if name == "auto" and cap is None and len(own) > 1:
        raise InputError("The runs were validated by different rules. Pass --max-detections.")
    if name == "auto" and own:
        protocol = min(own, key=lambda each: each.name)
        return protocol if cap is None else choose_protocol(truth, protocol.name, cap)
    return choose_protocol(truth, name, cap)


def results_file(results: Path) -> Path:
    """The COCO results file itself, or the one in a run or a detectron2 output folder."""
    if not results.is_dir():
        return results
    run = RunFolder(results)
    if run.results.is_file():
        return run.results
    if run.started:
        raise InputError(f"{results} has not finished. Continue it with `train --resume`.")
    found = sorted(results.glob("**/*_instances_results.json"))
    if len(found) != 1:
        listed = f": {', '.join(map(str, found))}" if found else ""
        raise InputError(f"{results} holds {len(found)} results files. Name one{listed}.")
    return found[0]


def load_matches(
    truth: Dataset, results: Path, protocol: Protocol
) -> tuple[Detections, MatchTable]:
    file = results_file(results)
    found = read_detections(file, truth)
    table = match(truth, found, protocol)
    if not RunFolder(results).started:
        refuse_misnumbered(file, found, table)
    return found, table
