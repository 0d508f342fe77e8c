"""How the files of users are understood. The same settings serve for preparing and for applying."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, model_validator

from pipeline.config import stored
from pipeline.config.section import AbsolutePath, AsText, Names, Section, YamlText, setting

Preset = Literal["auto", "cmip", "icon", "cloud_cci", "none"]
ImageFolders = Literal["classes", "clips"]
Duplicates = Literal["refuse", "first", "all"]
LEVEL = re.compile(r"(?:([^=]+?)\s*=\s*)?([-+]?[\d.]+(?:[eE][-+]?\d+)?)\s*(.*)")


def _check_numbers(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(str(float(text)) for text in texts)


def _check_levels(levels: tuple[str, ...]) -> tuple[str, ...]:
    for level in levels:
        if not (match := LEVEL.fullmatch(level)):
            raise ValueError("write a level as 850, 850 hPa or plev=850")
        float(match[2])
    return levels


Table = Annotated[dict[str, Annotated[str, AsText]], YamlText]
Levels = Annotated[Names, AsText, AfterValidator(_check_levels)]
Numbers = Annotated[Names, AsText, AfterValidator(_check_numbers)]  # kept as text, since JSON has no infinity


class Reading(Section):
    """The settings of one side. A model file keeps them, so that its inputs are read as its training data were."""

    names: Table = {}  # noqa: RUF012
    units: Table = {}  # noqa: RUF012
    corrected: Table = {}  # what the training files declared where `units` overruled them  # noqa: RUF012
    preset: Preset = "auto"
    level: Levels = ()
    missing_values: Numbers = ()
    duplicate_times: Duplicates = "refuse"
    cell_positions: AbsolutePath | None = None
    image_size: int | None = None
    image_folders: ImageFolders = "classes"
    trust_units: bool = False

    @model_validator(mode="before")
    @classmethod
    def _as_stored(cls, values: Any) -> Any:
        return stored.known(values) if isinstance(values, dict) else values

    def overlaid(self, above: "Reading") -> "Reading":
        """These settings, overridden by those that `above` changes."""
        tables = {"names": self.names | above.names, "units": self.units | above.units}
        if above.units.items() - self.units.items():  # said of the new files, whatever they declare
            tables["corrected"] = {}
        return self.model_copy(update=above.model_dump(exclude_defaults=True) | tables)


class ReadingConfig(Section):
    sim_names: Table = setting({}, "Where the simulation keeps each variable, as in {lwp: clwvi - clivi, pr: precip}.")
    obs_names: Table = setting({}, "Where the observations keep each variable, as in {tas: tg, pr: rr}.")
    sim_units: Table = setting({}, "Units that the simulation's files lack or get wrong, as in {ts: K}.")
    obs_units: Table = setting({}, "Units that the observations' files lack or get wrong.")
    sim_preset: Preset = setting("auto", "The simulation's naming: auto, cmip, icon, cloud_cci or none.")
    obs_preset: Preset = setting("auto", "The observations' naming, given like --sim-preset.")
    level: Levels = setting((), "The level to read: 850, '850 hPa' or plev=850. An index from 0 if it has no values.")
    missing_values: Numbers = setting((), "Values that mean missing although the files do not say so, such as -1,inf.")
    trust_units: bool = setting(
        False,
        "Accept values that do not fit their units, and sides that differ by more than a bias.",
        hashed="if changed",
    )
    duplicate_times: Duplicates = setting("refuse", "When a time occurs twice: refuse, keep the first, or keep all.")
    cell_positions: AbsolutePath | None = setting(
        None, "The grid file, or the table of stations, for data that lack positions."
    )
    image_size: int | None = setting(None, "Crop images to their central square, and resize it to this.", ge=4, le=4096)
    image_folders: ImageFolders = setting(
        "classes", "What a folder of images is: one of the classes, or one of the clips, whose parent is its class."
    )

    def reading(self, domain: str) -> Reading:
        """The settings that hold for one side."""
        own = {key: getattr(self, f"{domain}_{key}") for key in ("names", "units", "preset")}
        shared = {key: getattr(self, key) for key in Reading.model_fields if key in ReadingConfig.model_fields}
        return Reading(**own, **shared)
