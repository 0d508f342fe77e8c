"""From files that any tool has adjusted to a report on them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig
from pipeline.datasets.comparison import open_comparable
from pipeline.datasets.identity import find_files
from pipeline.datasets.places import NoPlaces
from pipeline.errors import DataError
from pipeline.evaluation.by_place.assessment import assess, write_dataset
from pipeline.evaluation.by_place.of_datasets import FitMapping, Named, records_of
from pipeline.evaluation.records import maps_path, write_record
from pipeline.evaluation.results import PlaceResult
from pipeline.files import write_text
from pipeline.reporting.rendering import render_files

log = logging.getLogger(__name__)


def compare(
    data: DataConfig, config: EvaluationConfig, adapted: Sequence[Path], report: Path, fit_mapping: FitMapping
) -> PlaceResult:
    """Write the page, and its scores beside it as JSON and NetCDF.

    Each of `adapted` is the output of one method. `config.scenario` is empty, or has the simulation's future and then
    each method's adjustment of that.
    """
    pasts = {f"adapted {number}": path for number, path in enumerate(adapted)}
    futures = {f"future {number}": path for number, path in enumerate(config.scenario)}
    opened = open_comparable(
        data,
        {key: find_files([path], "--adapted") for key, path in pasts.items()},
        {key: find_files([path], "--scenario") for key, path in futures.items()},
        {},
    )
    names = {"sim": _name(data.sim), "obs": _name(data.obs)} | {key: path.name for key, path in futures.items()}
    names |= dict(zip(pasts, _told_apart(adapted), strict=True))
    sim, obs, *rest = (Named(names[key], opened[key]) for key in ("sim", "obs", *pasts, *futures))
    try:
        log.info("Fitting quantile mapping, to compare with.")
        records, about = records_of(sim, obs, rest[: len(pasts)], rest[len(pasts) :], data.holdout_period, fit_mapping)
        log.info("Scoring %s.", ", ".join(records.variables.names))
        result, maps = assess(records, about, config)
    except NoPlaces as reason:
        raise DataError(
            f"{obs.name} and {rest[0].name} cannot be compared, because {reason}. Give records of one area and season,"
            " over two years or more."
        ) from None
    log.info("Drawing the report.")
    settings = data.model_dump(mode="json", exclude_defaults=True) | {"adapted": list(map(str, adapted))}
    settings |= config.model_dump(mode="json", include={"resamples", "confidence", "scenario"})
    scores = report.with_suffix(".json")
    page = render_files(result, maps, settings, beside=[scores.name, maps_path(scores).name])
    write_dataset(maps_path(scores), maps)
    write_record(scores, {"by_place": result.plain(), "settings": settings}, fingerprint="")
    write_text(report, page)
    return result


def _name(paths: Sequence[Path]) -> str:
    return paths[0].name + f" and {len(paths) - 1} more" * (len(paths) > 1)


def _told_apart(paths: Sequence[Path]) -> list[str]:
    """By as few of their last parts as differ."""
    ends = (["/".join(path.parts[-count:]) for path in paths] for count in range(1, len(paths[0].parts)))
    return next((names for names in ends if len(set(names)) == len(names)), list(map(str, paths)))
