"""Which data are read, and how they are split."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from pipeline.config.quantities import CLOUD
from pipeline.config.reading import ReadingConfig
from pipeline.config.section import AbsolutePath, AsText, CommaList, Paths, absolute_path, setting

_DATE = r"(\d{4})(?:-(\d\d?)(?:-(\d\d?))?)?"


def period_limits(period: str) -> tuple[int, int]:
    """The first and last day of `2001`, `2001-06/2005`, `/1999-12-31` and the like, as YYYYMMDD."""
    match = re.fullmatch(
        rf"(?:{_DATE})?\s*[/:,]\s*(?:{_DATE})?", period if re.search("[/:,]", period) else f"{period}/{period}"
    )
    if not match:
        raise ValueError("write a period as 2001, 2001/2010 or 2001-06-01/2010-05")
    days = []
    for parts, widest in ((match.groups()[:3], (-99999, 1, 1)), (match.groups()[3:], (99999, 12, 31))):
        year, month, day = (int(part or default) for part, default in zip(parts, widest, strict=True))
        if not (1 <= month <= 12 and 1 <= day <= 31):
            raise ValueError("a date is year-month-day")
        days.append(year * 10000 + month * 100 + day)
    if days[0] > days[1]:
        raise ValueError("the period ends before it starts")
    return days[0], days[1]


def grid_degrees(grid: str) -> tuple[float, float] | None:
    """The spacing in latitude and longitude that `1` or `2x2.5` asks for."""
    if grid in ("auto", "native", "obs"):
        return None
    match = re.fullmatch(r"(\d*\.?\d+)(?:\s*x\s*(\d*\.?\d+))?", grid)
    spacing = (float(match[1]), float(match[2] or match[1])) if match else (0, 0)
    if not all(0.01 <= degrees <= 90 for degrees in spacing):
        raise ValueError("write auto, native, obs, or a spacing of 0.01 to 90 degrees such as 1 or 2x2.5")
    return spacing


def _check_period(period: str) -> str:
    period_limits(period)
    return period


def _check_grid(grid: str) -> str:
    grid_degrees(grid)
    return grid


def _check_region(region: tuple[float, ...]) -> tuple[float, ...]:
    if len(region) != 4 or not -90 <= region[0] < region[1] <= 90 or region[2] == region[3]:
        raise ValueError("write a region as south,north,west,east in degrees, with south below north")
    return region


def _name_cloud_variables(variables: Any) -> Any:
    """Replace indices by the names of the cloud variables. Scripts of the reference study give indices."""
    if not isinstance(variables, Iterable):
        return variables  # and the list's own check has the message
    by_index = {str(index): name for index, name in enumerate(CLOUD)}
    names = [by_index.get(str(item), item) for item in variables]
    if any(str(name).lstrip("-").isdigit() for name in names):
        raise ValueError(f"an index runs from 0 to 8, for {', '.join(CLOUD)}")
    return names


def _locate_labels(labels: Any) -> Any:
    is_file = str(labels).lower().endswith((".csv", ".tsv", ".txt"))
    return str(absolute_path(labels)) if is_file else labels


def _yes_or_no(answer: Any) -> str:
    word = str(answer).strip().lower()
    return {"true": "yes", "false": "no"}.get(word, word)


Variables = Annotated[tuple[str, ...], BeforeValidator(_name_cloud_variables), CommaList]
Period = Annotated[str, AsText, AfterValidator(_check_period)]
Region = Annotated[tuple[float, ...], CommaList, AfterValidator(_check_region)]


class DataConfig(ReadingConfig):
    sim: Paths = setting((), "Simulated fields: a file, a folder, a glob or a comma list. Default: built-in scenes.")
    obs: Paths = setting((), "Observed fields, given like --sim.")
    dataset_folder: AbsolutePath | None = setting(None, "A legacy tile file, or its folder, in place of both sides.")
    variables: Variables = setting(
        (), "Variables to adjust. Default: the nine cloud variables if they exist, else all that both sides have."
    )
    period: Period | None = setting(None, "The dates to learn from, as 2001/2010 or 2001-06-01/2010-05. Default: all.")
    sim_period: Period | None = setting(None, "Takes the place of --period for the simulation.")
    obs_period: Period | None = setting(None, "Takes the place of --period for the observations.")
    holdout_period: Period | None = setting(
        None,
        "Dates that are never learned from, and serve to choose and to report. Default: years spread over --period.",
        hashed="if changed",
    )
    region: Region | None = setting(None, "The area to learn from, as south,north,west,east in degrees. Default: all.")
    grid: Annotated[str, AsText, AfterValidator(_check_grid)] = setting(
        "auto",
        "auto coarsens the finer side; native leaves both; obs maps sim to the observed grid; 1 or 2x2.5 maps "
        "both to that spacing in degrees.",
    )
    daylight: bool = setting(False, "Keep only tiles whose fluxes are all positive in over 80% of the cells.")
    labels: Annotated[str, BeforeValidator(_locate_labels)] | None = setting(
        None, "A label for each time step: a CSV file, a variable of the files, season or month. Images bring theirs."
    )
    scene_steps: int = setting(512, "Time steps of each side of the built-in scenes.", ge=3)
    scene_size: int = setting(64, "Height and width of the built-in scenes, in cells.", ge=8, le=512)
    validation_share: float = setting(0.125, "Share of the time steps that is held out for validation.", gt=0, lt=1)
    test_share: float = setting(0.125, "Share of the time steps that is held out for the final test.", gt=0, lt=1)
    split_blocks: int = setting(64, "Blocks of time that the period is cut into and dealt out to the splits.", ge=3)
    holdout_fold: int = setting(
        0, "1, 2 and so on validate on other years or blocks, and test on the same.", hashed="if changed", ge=0, le=1000
    )
    split_years: Literal["common", "all"] = setting(
        "common",
        "The years of two dated records that are dealt out to the splits: those that both have, or all.",
        hashed="if changed",
    )
    by_place: Annotated[Literal["auto", "yes", "no"], BeforeValidator(_yes_or_no)] = setting(
        "auto",
        "Fit distributions by cell, season and hour: yes, no to pool them, or auto to do so where the data allow it.",
        hashed="if changed",
    )

    @model_validator(mode="after")
    def _leave_data_to_train_on(self) -> Self:
        if self.validation_share + self.test_share > 0.9:
            raise ValueError("validation_share and test_share leave under a tenth of the data to train on. Lower them")
        return self

    @model_validator(mode="after")
    def _hold_out_one_way(self) -> Self:
        if self.holdout_period:
            self.refuse_changed(["holdout_fold"], "with holdout_period")
        return self

    @model_validator(mode="after")
    def _name_each_side_once(self) -> Self:
        if self.dataset_folder and (self.sim or self.obs):
            raise ValueError("--dataset-folder holds both sides. Give either it, or --sim and --obs")
        return self

    @property
    def labels_file(self) -> Path | None:
        return Path(self.labels) if self.labels and os.path.isabs(self.labels) else None

    def period_of(self, domain: str) -> str | None:
        return getattr(self, f"{domain}_period") or self.period
