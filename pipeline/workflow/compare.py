"""From fields that any tool has adjusted to a report on them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig
from pipeline.datasets.comparison import open_comparable
from pipeline.datasets.identity import find_files
from pipeline.datasets.places import NoPlaces
from pipeline.errors import ConfigError, DataError
from pipeline.evaluation.comparisons.assessment import assess
from pipeline.evaluation.from_datasets import FitMapping, NamedFields, records_of_datasets
from pipeline.evaluation.records import maps_path, write_maps, write_record
from pipeline.evaluation.results import PlaceResult
from pipeline.evaluation.statistics.indicators import indicator_for
from pipeline.files import write_text
from pipeline.report.rendering import render_files

log = logging.getLogger(__name__)

Fields = Path | xr.Dataset  # a path is a file, a folder or a glob


@dataclass(frozen=True)
class Comparison:
    result: PlaceResult
    maps: xr.Dataset
    settings: dict[str, Any]

    def page(self, beside: Sequence[str]) -> str:
        """The report as HTML. `beside` names the files that hold its numbers."""
        log.info("Drawing the report.")
        return render_files(self.result, self.maps, self.settings, beside)

    def write(self, report: Path) -> None:
        """Write the page, and its scores beside it as JSON and NetCDF."""
        scores = report.with_suffix(".json")
        page = self.page([scores.name, maps_path(scores).name])
        write_maps(maps_path(scores), self.maps)
        write_record(scores, {"by_place": self.result.plain(), "settings": self.settings}, fingerprint="")
        write_text(report, page)


def compare(
    data: DataConfig,
    config: EvaluationConfig,
    adapted: Mapping[str, Fields],
    scenario: Sequence[Fields],
    datasets: Mapping[str, xr.Dataset],
    fit_mapping: FitMapping,
) -> Comparison:
    """Score the output of each method in `adapted` against the observations.

    `datasets` take the place of the files of sim and obs. `scenario` is empty, or has the simulation's future and then
    each method's adjustment of that.
    """
    if data.grid not in ("auto", "obs"):
        raise ConfigError(f"Scores are taken on the observed cells, so --grid cannot be {data.grid}. Leave it out.")
    for text in config.indices:
        indicator_for(text)  # a mistake shows before the work
    pasts = {f"adapted {number}": each for number, each in enumerate(adapted.values())}
    futures = {f"future {number}": each for number, each in enumerate(scenario)}
    opened = open_comparable(data, _found(pasts, "--adapted"), _found(futures, "--scenario"), datasets)
    names = {side: side if side in datasets else _name(getattr(data, side)) for side in ("sim", "obs")}
    names |= {key: each.name if isinstance(each, Path) else "the scenario" for key, each in futures.items()}
    names |= dict(zip(pasts, adapted, strict=True))
    sim, obs, *rest = (NamedFields(names[key], opened[key]) for key in ("sim", "obs", *pasts, *futures))
    try:
        log.info("Fitting quantile mapping, to compare with.")
        records, about = records_of_datasets(
            sim, obs, rest[: len(pasts)], rest[len(pasts) :], data.holdout_period, fit_mapping
        )
        log.info("Scoring %s.", ", ".join(records.variables.names))
        result, maps = assess(records, about, config)
    except NoPlaces as reason:
        raise DataError(
            f"{obs.name} and {rest[0].name} cannot be compared, because {reason}. Give records of one area and season,"
            " over two years or more."
        ) from None
    settings = data.model_dump(mode="json", exclude_defaults=True)
    settings["adapted"] = [str(each) if isinstance(each, Path) else name for name, each in adapted.items()]
    settings |= config.model_dump(mode="json", include={"resamples", "confidence", "scenario", "indices"})
    return Comparison(result, maps, settings)


def _found(given: Mapping[str, Fields], flag: str) -> dict[str, list[Path] | xr.Dataset]:
    return {key: find_files([each], flag) if isinstance(each, Path) else each for key, each in given.items()}


def _name(paths: Sequence[Path]) -> str:
    return paths[0].name + f" and {len(paths) - 1} more" * (len(paths) > 1)
