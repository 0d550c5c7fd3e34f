"""Settings from a preset, a TOML file and single overrides, in that order."""

import logging
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from gamblerlab.data.dataset import Dataset
from gamblerlab.errors import InputError, unknown_name
from gamblerlab.files import read_text
from gamblerlab.runs.scaling import adapt_parts, scale_input, scale_schedule
from gamblerlab.runs.settings import Settings

log = logging.getLogger(__name__)

Flat = dict[str, Any]  # values by dotted name
PRESETS = Path(__file__).with_name("presets")
DEFAULT_PRESET = "small"
_NEVER_IDLE = ("gambler.enabled", "runtime.precision", "runtime.images_per_pass")


def flatten(tree: Mapping[str, Any] | Settings, prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in (msgspec.to_builtins(tree) if isinstance(tree, Settings) else tree).items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def build(flat: Flat) -> Settings:
    """Check names and values. What `flat` leaves out keeps its default."""
    defaults = flatten(Settings())
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        if key not in defaults:
            last = key.rpartition(".")[2].replace("-", "_")
            raise unknown_name(
                "setting", key, [name for name in defaults if name.endswith(f".{last}")] or defaults
            )
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return msgspec.convert(tree, Settings, strict=False)
    except msgspec.ValidationError as error:
        reason, _, place = str(error).partition(" - at `$.")
        key = re.sub(r"[\[`].*", "", place)
        given = f" = {flat[key]!r}" if key in flat else ""
        raise InputError(f"Bad setting {key}{given}: {reason}{_choices(key)}.") from error


def _choices(key: str) -> str:
    kind: Any = msgspec.inspect.type_info(Settings)
    for name in key.split("."):
        kind = next((field.type for field in kind.fields if field.encode_name == name), None)
    return f". Choose from: {', '.join(kind.values)}" if hasattr(kind, "values") else ""


def read_toml(path: Path) -> Flat:
    try:
        return flatten(tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def parse_assignments(assignments: Iterable[str]) -> Flat:
    """Read `key=value` pairs. A value is TOML, or else a bare string."""
    flat = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes key=value, not {assignment!r}.")
        try:
            flat[key] = tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            flat[key] = text
    return flat


def preset_values(name: str) -> Flat:
    """The values that a preset sets, those of the preset that it starts from included."""
    presets = sorted(path.stem for path in PRESETS.glob("*.toml"))
    if name not in presets:
        raise unknown_name("preset", name, presets)
    own = read_toml(PRESETS / f"{name}.toml")
    base = own.pop("preset", None)
    return (preset_values(base) if base else {}) | own


def preset_name(chosen: Flat) -> str:
    return str(chosen.get("preset", DEFAULT_PRESET))


def choose(chosen: Flat, presets: Mapping[str, Flat] | None = None) -> tuple[Settings, Settings]:
    """The chosen preset, and the same with the `chosen` values. `presets` win over today's."""
    name = preset_name(chosen)
    values = presets[name] if presets and name in presets else preset_values(name)
    preset = build(values | {"preset": name})
    return preset, build(flatten(preset) | chosen)


def effective(settings: Settings) -> Flat:
    """The settings that can change a run's result, less those at their defaults."""
    idle = ["preset", "runtime.", "validation.every"]
    if not settings.gambler.enabled:
        idle.append("gambler.")
    defaults = flatten(Settings())
    return {
        key: value
        for key, value in sorted(flatten(settings).items())
        if value != defaults[key] and (key in _NEVER_IDLE or not key.startswith(tuple(idle)))
    }


def resolve(
    chosen: Flat,
    dataset: Dataset | None = None,
    *,
    announce: bool = True,
    presets: Mapping[str, Flat] | None = None,
) -> Settings:
    """The preset with the `chosen` values, and the rest scaled to suit them and the dataset."""
    preset, wanted = choose(chosen, presets)
    base = flatten(preset)
    scaled = scale_schedule(preset, wanted, chosen, dataset) | adapt_parts(wanted)
    scaled |= scale_input(preset, wanted, chosen, dataset)
    scaled = {
        key: value for key, value in scaled.items() if key not in chosen and value != base[key]
    }
    if scaled and announce:
        changes = ", ".join(f"{key} {base[key]} to {value}" for key, value in scaled.items())
        log.info("Scaled to suit the data and the chosen settings: %s.", changes)
    return build(base | scaled | chosen)


def resume_with(stored: Settings, chosen: Flat) -> Settings:
    """A stored run's settings, refusing any choice that would make it a different run.

    It may be made longer.
    """
    before = flatten(stored)
    wanted = build(before | chosen)
    if wanted.schedule.steps > stored.schedule.steps:
        before["schedule.steps"] = wanted.schedule.steps
        log.info(
            "Lengthening the run to %d steps; no other setting is rescaled.", wanted.schedule.steps
        )
    changes = [
        f"{key} is {before[key]!r}, not {value!r}"
        for key, value in flatten(wanted).items()
        if value != before[key] and not key.startswith(("runtime.", "validation.every"))
    ]
    if changes:
        raise InputError(
            f"Cannot resume with other settings: this run's {'; '.join(changes)}. "
            "To go on from its weights, train into a new folder with --init."
        )
    return wanted
