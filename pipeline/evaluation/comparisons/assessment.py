"""The result of a comparison by place: its scores with their intervals, and what a reader must know about them."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from pipeline.config.evaluation import EvaluationConfig
from pipeline.evaluation.bootstrap import bootstrap
from pipeline.evaluation.comparisons.by_place import LEAST_RATIO, PlaceScoring
from pipeline.evaluation.comparisons.dataset import scores_dataset
from pipeline.evaluation.comparisons.folds import ComparedRecords, span_text
from pipeline.evaluation.comparisons.kinds import KINDS, kind_of
from pipeline.evaluation.comparisons.places import place_errors, worst_places
from pipeline.evaluation.results import PlaceResult, ScoreLabel, SeriesDescription
from pipeline.evaluation.statistics import indices
from pipeline.evaluation.statistics.indicators import indicator_for
from pipeline.evaluation.statistics.record import ScoredCells
from pipeline.evaluation.statistics.weather import compound_pair


def assess(
    records: ComparedRecords, about: SeriesDescription, config: EvaluationConfig
) -> tuple[PlaceResult, xr.Dataset]:
    """The scores, and a Dataset of the maps and curves behind them."""
    scoring = PlaceScoring(records, [indicator_for(text) for text in config.indices])
    records, errors = scoring.records, place_errors(scoring)
    # A method that has seen the scored years gets below the floor by fitting their chance, which earns nothing.
    least_ratio = LEAST_RATIO if about.held_out else 1.0
    keys = sorted(scoring.statistics["model"], key=lambda key: list(KINDS).index(key.partition("/")[0]))
    floor = records.folds[0].floor
    result = PlaceResult(
        about=about,
        variables=dict(records.variables.units),
        scores={key: _label(key, scoring) for key in keys},
        estimates=bootstrap(lambda resample: scoring.scores(resample, least_ratio), scoring.years, config, _bounds),
        years={key: len(records.scored[key].years) for key in ("identity", "reference")}
        | {"floor": len(floor[0].years)},
        floor_is_of_halves=len(floor) == 2,
        folds=len(records.folds),
        extremes_are_held_out=scoring.extremes_are_held_out,
        cells=scoring.cells.count,
        stride=records.stride,
        time_step=records.reference.time_step,
        lost=_lost_shares(records),
        compound=_compound_event(scoring.cells),
        worst=worst_places(scoring, errors),
        has_stations=records.stations is not None,
        periods=_periods(scoring),
        left_out=[*_left_out(scoring), *indices.left_out(scoring.cells)],
        confidence=config.confidence,
        resamples=config.resamples,
    )
    return result, scores_dataset(scoring, result, errors)


def _bounds(key: str) -> tuple[float, float]:
    return (-1, 1) if key.startswith(("kept/", "local/")) else (0, np.inf)


def _label(key: str, scoring: PlaceScoring) -> ScoreLabel:
    if texts := [each.text for each in scoring.indicators if each.key == key]:
        return ScoreLabel(title=texts[0], units=scoring.indicator_units[key], group="indices", summarised=False)
    kind, name, variables = kind_of(key), key.partition("/")[2], scoring.cells.variables
    units = "%" if kind.group == "signal" and variables.is_rain(name) else kind.units or variables.units[name]
    return ScoreLabel(title=kind.title.format(name), units=units, group=kind.group, summarised=kind.summarised)


def _observed_cells(records: ComparedRecords) -> np.ndarray:
    return records.reference.filled_cells & records.scored["identity"].filled_cells


def _lost_shares(records: ComparedRecords) -> dict[str, float]:
    """By series, the share of the input's values that the final model leaves missing in the observed cells."""
    series = records.scored
    if len(records.folds) > 1:
        series = records.of_whole(series["identity"].years, series["reference"].years)
    wanted = _observed_cells(records) & np.isfinite(series["identity"].maps)
    return {key: float(np.isnan(each.maps[wanted]).mean()) for key, each in series.items() if key != "reference"}


def _periods(scoring: PlaceScoring) -> dict[str, str]:
    years = {
        "scored": scoring.records.reference.years,
        "extremes": np.concatenate([fold.reference.years for fold in scoring.extreme_folds]),
    }
    if scoring.training:
        years["training"] = scoring.training.reference.years
    if periods := scoring.records.scenario.get("identity"):
        years |= {"past": periods[0].years, "future": periods[1].years}
    return {key: span_text(each) for key, each in years.items()}


def _compound_event(cells: ScoredCells) -> str | None:
    if not (pair := compound_pair(cells.variables)):
        return None
    first, second = pair
    if cells.has_wet_steps(second):
        return f"{first} is above its observed upper quartile while {second} is under 1 {cells.variables.units[second]}"
    return f"{first} and {second} are both above their observed upper quartiles"


def _left_out(scoring: PlaceScoring) -> Iterator[str]:
    cells, keys = scoring.cells, scoring.statistics["model"]
    unscored = _observed_cells(scoring.records) & ~cells.mask
    if len(scoring.records.folds) > 1 and unscored.any():
        yield f"A place needs observations in both folds, which {unscored.sum()} of them lack."
    if "rx1day" in keys and "return_10" not in keys:
        yield "Return levels of rain need ten years."
    if not any(key.startswith("variability/") for key in keys):
        yield "The variability from year to year needs eight years."
    if not scoring.training:
        yield "A bias in the training years shows only if those are adjusted too."
    if "cross" not in keys:
        yield "Correlations between variables and the compound event need two variables."
    if cells.reference.time_step > 0.75:
        yield "The daily cycle needs steps shorter than a day."
