"""Arguments and options that mean the same in every command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from gamblerlab.errors import InputError


class Protocols(StrEnum):
    AUTO = "auto"
    COCO = "coco"
    LVIS = "lvis"
    LVIS_FIXED = "lvis-fixed"
    VOC07 = "voc07"
    VOC = "voc"


class IouTypes(StrEnum):
    AUTO = "auto"
    BBOX = "bbox"
    SEGM = "segm"


class Formats(StrEnum):
    PNG = "png"
    PDF = "pdf"
    SVG = "svg"


DATA_HELP = "A COCO or LVIS file, or a COCO, LVIS, Roboflow, VOC or YOLO folder."
Data = Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)]
RunData = Annotated[
    Path | None, Argument(metavar="[DATA]", help=f"{DATA_HELP} Runs know their own.")
]
MovedData = Annotated[
    Path | None, Option("--data", metavar="DATA", help="Where a run's data lies now, if it moved.")
]
Split = Annotated[str | None, Option(metavar="NAME", help="The part of DATA to use.")]
Images = Annotated[
    Path | None, Option(metavar="DIR", help="Where the images are, if they are not found.")
]
Seed = Annotated[int, Option(min=0, metavar="N", help="Seed of every random choice.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]
OutFile = Annotated[Path, Option(metavar="FILE", help="The COCO or LVIS file to write.")]
OutFolder = Annotated[Path, Option(metavar="DIR", help="Folder for the figures and their tables.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Format = Annotated[Formats, Option(help="Of the figures. PDF and SVG keep their text as text.")]
Protocol = Annotated[
    Protocols, Option(help="Rules of scoring. auto follows the data; lvis-fixed is AP-fixed.")
]
MaxDetections = Annotated[
    int | None, Option(min=1, metavar="N", help="Cap on detections. [default: 100; LVIS 300]")
]
IouType = Annotated[IouTypes, Option(help="Score boxes or masks. auto is boxes, if there are any.")]
CommonImages = Annotated[
    bool, Option("--common-images", help="Score only the images that all results cover.")
]
AsIs = Annotated[
    bool, Option("--as-is", help="Score results literally, however badly they fit the data.")
]
Resamples = Annotated[int, Option(metavar="N", help="Bootstrap resamples of the images.")]
ClusterBy = Annotated[
    str,
    Option(
        metavar="HOW",
        help="What to resample together: auto, none, video, an image field, a regular expression "
        "for file names, or a CSV of images and clusters.",
    ),
]
Paired = Annotated[
    bool | None,
    Option(
        "--paired/--unpaired",
        help="Whether the sides' seeds pair up, in order. [default: runs that share their seeds]",
    ),
]
Metric = Annotated[str, Option(metavar="NAME", help="The headline figure, such as AP50 or AR100.")]
RESULTS_HELP = "A run, or what a detection tool wrote: COCO JSON, a CSV table or an output folder."
Side = Annotated[
    list[Path],
    Option(
        metavar="RESULTS", help=f"{RESULTS_HELP} One for each seed: repeat it, or quote a glob."
    ),
]

Val = Annotated[Path | None, Option(metavar="DATA", help="Validation data. [default: DATA's own]")]
ValSplit = Annotated[str | None, Option(metavar="NAME", help="The part to validate on.")]
Preset = Annotated[
    str | None,
    Option(metavar="NAME", help="small (the default), thesis-small, thesis-coco or thesis-lvis."),
]
Steps = Annotated[int | None, Option(min=1, metavar="N", help="Detector updates.")]
BatchSize = Annotated[
    int | None, Option(min=1, metavar="N", help="Images per update. Rates and schedule scale.")
]
ImageSize = Annotated[int | None, Option(metavar="N", help="The longer side.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. Repeatable.")
]


def one_data(argument: Path | None, option: Path | None) -> Path | None:
    """DATA may stand on its own, or follow `--data`."""
    if argument and option and argument != option:
        raise InputError(f"DATA is given twice, as {argument} and as --data {option}.")
    return argument or option


def data_and_results(paths: list[Path], option: Path | None) -> tuple[Path | None, list[Path]]:
    """The first path is DATA, unless `--data` names that or the first is a run."""
    from gamblerlab.runs.folder import RunFolder

    if option or RunFolder(paths[0]).started:
        return option, paths
    return paths[0], paths[1:]


def shared(context: Context) -> dict[str, Any]:
    """Those of a command's options that go to the library as they are, under the same names."""
    names = ["split", "images", "protocol", "max_detections", "iou_type", "common_images", "as_is"]
    names += ["resamples", "seed", "cluster_by", "paired"]
    given = {name: context.params[name] for name in names if name in context.params}
    return {name: str(each) if isinstance(each, StrEnum) else each for name, each in given.items()}


def named(option: str, form: str, texts: list[str] | None) -> list[tuple[str, str]]:
    """Each of a repeated option's NAME=VALUE."""
    pairs = []
    for text in texts or []:
        name, _, value = (each.strip() for each in text.partition("="))
        if not name or not value:
            raise InputError(f"{option} takes {form}, not {text!r}.")
        pairs.append((name, value))
    return pairs


def named_methods(texts: list[str]) -> dict[str, list[str]]:
    methods: dict[str, list[str]] = {}
    for name, results in named("--method", "NAME=RESULTS", texts):
        methods.setdefault(name, []).append(results)
    return methods


def required_data(argument: Path | None, option: Path | None) -> Path:
    if data := one_data(argument, option):
        return data
    raise InputError("Name the DATA.")


def chosen_settings(
    preset: str | None,
    steps: int | None,
    batch_size: int | None,
    image_size: int | None,
    assignments: list[str] | None,
    others: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """The settings that these options stand for, by dotted name."""
    from gamblerlab.runs.resolve import parse_assignments

    shorthands = (others or {}) | {
        "preset": preset,
        "schedule.steps": steps,
        "schedule.batch_size": batch_size,
        "input.image_size": image_size,
    }
    given = {key: value for key, value in shorthands.items() if value is not None}
    return given | parse_assignments(assignments or [])
