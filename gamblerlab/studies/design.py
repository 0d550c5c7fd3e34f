"""A study as its TOML file describes it: arms, a sweep, and seeds."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from gamblerlab.errors import InputError, unknown_name
from gamblerlab.files import PathLike, read_text

Value = int | float | str | bool
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the thesis's studies inside the package; a checkout has them beside it.
BUILT_IN = (_PACKAGE if (_PACKAGE / "analyses").is_dir() else _PACKAGE.parent) / "analyses"


class Sweep(msgspec.Struct, frozen=True):
    """`over` is a setting, or a dataset builder: "noise", "subset" or "long-tail"."""

    over: str
    values: Annotated[list[Value], Meta(min_length=1)]
    options: dict[str, Value] = {}  # for the builder


class Design(msgspec.Struct, frozen=True):
    """Every arm is compared with the first, at each value of the sweep."""

    arms: Annotated[dict[str, dict[str, Any]], Meta(min_length=2)]
    title: str = ""
    seeds: Annotated[list[Annotated[int, Meta(ge=0)]], Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: [0, 1, 2]
    )
    settings: dict[str, Any] = {}
    sweep: Sweep | None = None
    published: dict[str, dict[str, list[float | None]]] = {}  # AP by preset, arm and value

    @property
    def values(self) -> list[Value | None]:
        return list(self.sweep.values) if self.sweep else [None]


def built_in() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def read_design(name_or_file: PathLike) -> Design:
    path = Path(name_or_file)
    if not path.is_file() and path.suffix != ".toml":
        if str(path) not in built_in():
            raise unknown_name("study", str(path), built_in())
        path = BUILT_IN / f"{path}.toml"
    try:
        content = tomllib.loads(read_text(path))
        design = msgspec.convert({"title": path.stem} | content, Design)
    except (tomllib.TOMLDecodeError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is not a study: {error}.") from error
    for table, shape in ((content, Design), (content.get("sweep", {}), Sweep)):
        for key in table.keys() - shape.__struct_fields__:
            raise unknown_name(f"key in {path.name}:", key, shape.__struct_fields__)
    for name, listed in (("seeds", design.seeds), ("values", design.values)):
        if len(set(listed)) < len(listed):
            raise InputError(f"{path} lists one of its {name} twice.")
    for arms in design.published.values():
        if any(len(own) != len(design.values) for own in arms.values()):
            raise InputError(f"{path}: each published list needs one AP for each value.")
    return design
