"""All that is found out about records of fixed places: the scores, and a Dataset of what lies behind them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pipeline.config.evaluation import EvaluationConfig
from pipeline.evaluation.by_place import indices
from pipeline.evaluation.by_place.extremes import Extremes, mean_of_steps, return_level, return_periods, yearly
from pipeline.evaluation.by_place.indicators import indicator_for
from pipeline.evaluation.by_place.places import place_errors, place_names, worst_places
from pipeline.evaluation.by_place.records import SEASONS, Record, Records, span_text
from pipeline.evaluation.by_place.scores import KINDS, LEAST_RATIO, SUMMARIES, Scoring, filled_cells, kind_of
from pipeline.evaluation.by_place.statistics import (
    Layout,
    lag_correlation,
    quantiles,
    rank_anomalies,
    spell_starts,
    spells,
)
from pipeline.evaluation.results import Compared, PlaceResult, ScoreLabel
from pipeline.files import atomic
from pipeline.metrics.distances import mean_of_defined, ratio
from pipeline.version import VERSION

EARTH_KM = 6371.0
DISTANCE_BINS = 12
LAGS = np.arange(1, 9)
LENGTHS = np.arange(1, 21)
PROBABILITIES = np.r_[0.001, 0.005, 0.01, 0.02, np.arange(1, 20) / 20, 0.97, 0.98, 0.99, 0.995, 0.999].round(3)
PERIODS = np.array([2, 3, 5, 10, 20, 30, 50])  # years
TITLE = "sim2obs scores by place"
_BY_SEASON = ("mean", "low", "high", "wet", "training")
_OF_A_YEAR: dict[str, Callable[[np.ndarray], np.ndarray]] = {"mean": mean_of_steps, "maximum": np.fmax.reduce}

Variable = tuple[tuple[str, ...], np.ndarray]  # of one series: its dimensions and values


def assess(records: Records, about: Compared, config: EvaluationConfig) -> tuple[PlaceResult, xr.Dataset]:
    scoring = Scoring(records.in_shared_months(), [indicator_for(text) for text in config.indices])
    records, layout = scoring.records, scoring.layout
    # A method that has seen the scored years gets below the floor by fitting their chance, which earns nothing.
    estimates = scoring.estimates(config.resamples, config.confidence, LEAST_RATIO if about.held_out else 1.0)
    given = records.translations["identity"]
    observed, floor = filled_cells(records.reference) & filled_cells(given), records.folds[0].floor
    # What a fold's model lacks, the final model need not.
    final = records.of_whole(given.years, records.reference.years) if len(records.folds) > 1 else records.scored
    wanted = observed & np.isfinite(final["identity"].maps)
    errors = place_errors(scoring.parts[: len(records.folds)], layout.variables.names)
    result = PlaceResult(
        about=about,
        variables=dict(records.variables.units),
        scores={key: _label(key, scoring) for key in _in_order(scoring.measured["model"])},
        estimates=estimates,
        years={"identity": len(given.years), "reference": len(records.reference.years), "floor": len(floor[0].years)},
        floor_is_of_halves=len(floor) == 2,
        folds=len(records.folds),
        extremes_are_held_out=scoring.extremes_are_held_out,
        cells=int(layout.cells.sum()),
        stride=records.stride,
        time_step=records.reference.time_step,
        lost={key: float(np.isnan(final[key].maps[wanted]).mean()) for key in records.translations},
        compound=_compound_event(layout),
        worst=worst_places(errors, layout.variables.names, place_names(records)[layout.cells]),
        has_stations=records.stations is not None,
        periods=_periods(scoring),
        left_out=[*_left_out(scoring), *indices.left_out(layout)],
        confidence=config.confidence,
        resamples=config.resamples,
    )
    return result, _dataset(scoring, result, errors)


def write_dataset(path: Path, dataset: xr.Dataset) -> None:
    with atomic(path) as aside:
        dataset.to_netcdf(aside, engine="netcdf4")


def array_name(key: str) -> str:
    """Of a score or statistic, in the Dataset."""
    return key.replace("/", "_")


def _in_order(keys: Mapping[str, object]) -> list[str]:
    return sorted(keys, key=lambda key: list(KINDS).index(key.partition("/")[0]))


def _periods(scoring: Scoring) -> dict[str, str]:
    records = {key: scoring.series_of(key)["reference"] for key in scoring.samples if key != "indices"}
    records |= zip(("past", "future"), scoring.records.scenario.get("identity", ()), strict=False)
    return {key: span_text(record.years) for key, record in records.items()}


def _label(key: str, scoring: Scoring) -> ScoreLabel:
    for each in (each for each in scoring.indicators if each.key == key):
        return ScoreLabel(title=each.text, units=scoring.indicator_units[key], group="indices", summarised=False)
    layout = scoring.layout
    kind, name = kind_of(key), key.partition("/")[2]
    units = "%" if kind.group == "signal" and layout.variables.is_rain(name) else kind.units
    return ScoreLabel(
        title=kind.title.format(name),
        units=units or layout.variables.units[name],
        group=kind.group,
        summarised=kind.summarised,
    )


def _compound_event(layout: Layout) -> str | None:
    if not layout.compound:
        return None
    first, second = layout.compound
    if layout.has_wet_steps(second):
        return (
            f"{first} is above its observed upper quartile while {second} is under 1 {layout.variables.units[second]}"
        )
    return f"{first} and {second} are both above their observed upper quartiles"


def _left_out(scoring: Scoring) -> Iterator[str]:
    layout, measured = scoring.layout, scoring.measured["model"]
    records = scoring.records
    unscored = filled_cells(records.reference) & filled_cells(records.scored["identity"]) & ~layout.cells
    if len(records.folds) > 1 and unscored.any():
        yield f"A place needs observations in both folds, which {unscored.sum()} of them lack."
    if "rx1day" in measured and "return_10" not in measured:
        yield "Return levels of rain need ten years."
    if not any(key.startswith("variability/") for key in measured):
        yield "The variability from year to year needs eight years."
    if "training" not in scoring.samples:
        yield "A bias in the training years shows only if those are adjusted too."
    if not layout.compound:
        yield "Correlations between variables and the compound event need two variables."
    if layout.reference.time_step > 0.75:
        yield "The daily cycle needs steps shorter than a day."


def _dataset(scoring: Scoring, result: PlaceResult, errors: Mapping[str, np.ndarray]) -> xr.Dataset:
    records, layout = scoring.records, scoring.layout
    series = list(result.about.labels)
    own = records.scored | {"floor": records.folds[0].floor[0]}
    bins, distances = _distance_bins(records.positions, layout)
    arrays = {
        key: dict(_of_statistics(scoring.measured[key], layout, bins)) | dict(_in_time(own[key], layout))
        for key in series
    }
    variables: dict[str, Any] = {}
    for key, (dims, like) in arrays["model"].items():
        stack = [arrays[each][key][1] if key in arrays[each] else np.full(like.shape, np.nan) for each in series]
        variables[array_name(key)] = ("series", *dims), np.array(stack, dtype="f4"), _attributes(key, result)
    scores = [*result.scores, *SUMMARIES, "overall", "training"]
    table = [[result.estimates.get(each, {}).get(key, (None,) * 3) for key in scores] for each in series]
    variables["scores"] = ("series", "score", "estimate"), np.array(table, dtype=float), {"long_name": "as in the JSON"}
    pairs = [", ".join(pair) for pair in combinations(layout.variables.names, 2)]
    coords: dict[str, Any] = {
        "series": series,
        "label": ("series", list(result.about.labels.values())),
        "score": scores,
        "estimate": ["value", "low", "high"],
        "season": [SEASONS[season] for season in layout.seasons],
        "month": np.unique(records.reference.month),
        "hour": np.unique(records.reference.hour),
        "lag": LAGS,
        "length": LENGTHS,
        "distance": ("distance", distances, {"units": "1" if records.positions is None else "km"}),
        **({"pair": pairs} if pairs else {}),
    }
    if records.positions is not None:
        coords["lat"] = ("y", "x"), records.positions[0], {"standard_name": "latitude", "units": "degrees_north"}
        coords["lon"] = ("y", "x"), records.positions[1], {"standard_name": "longitude", "units": "degrees_east"}
    coords["place"] = ("y", "x"), place_names(records)
    dataset = xr.Dataset(variables, coords, {"title": TITLE, "source": f"sim2obs {VERSION}"})
    for name, (by_series, about) in _by_cell(scoring, own, errors):
        stacked = xr.concat(by_series.values(), pd.Index(list(by_series), name="series"), join="outer")
        stacked = stacked.reindex(series=series)
        maps = _as_maps(stacked.to_numpy(), layout).astype("f4")
        along = {dim: stacked[dim].to_numpy() for dim in stacked.dims[1:-1]}
        dataset[name] = xr.DataArray(maps, along, (*stacked.dims[:-1], "y", "x"), attrs=about)
    return dataset


def _by_cell(
    scoring: Scoring, scored: Mapping[str, Record], errors: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, tuple[dict[str, xr.DataArray], dict[str, str]]]]:
    """What no score stands for: each array's name, its values by series with the cells last, and its attributes."""
    records, layout, long = scoring.records, scoring.layout, scoring.series_of("extremes")
    of_years = replace(layout, reference=records.whole.get("reference", records.reference))

    def along(dim: str, labels: np.ndarray, values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(values, {dim: labels}, (dim, "cell"))

    def whole_run(key: str, name: str, reduce: Callable[[np.ndarray], np.ndarray]) -> xr.DataArray:
        parts = (each[key] for each in (records.whole or long, records.future) if key in each)
        joined = xr.concat([along("year", each.years, yearly(each, of_years, name, reduce)) for each in parts], "year")
        return joined.drop_duplicates("year").sortby("year")

    for v, (name, units) in enumerate(layout.variables.units.items()):
        about = {"long_name": f"the error of the distribution of {name}, over that of the floor", "units": "1"}
        yield f"place_error_{name}", ({key: xr.DataArray(each[v], dims="cell") for key, each in errors.items()}, about)
        levels = {key: quantiles(layout.values(each, name), PROBABILITIES) for key, each in scored.items()}
        by_series = {key: along("probability", PROBABILITIES, each) for key, each in levels.items()}
        yield f"quantiles_{name}", (by_series, {"long_name": f"the quantiles of {name}", "units": units})
        for kind, reduce in _OF_A_YEAR.items():
            about = {"long_name": f"each year's {kind} of {name}", "units": units}
            yield f"yearly_{kind}_{name}", ({key: whole_run(key, name, reduce) for key in long}, about)
    if "rx1day" in scoring.measured["model"] and (scored_periods := return_periods(long["reference"])):
        periods, by_series = PERIODS[max(20, *scored_periods) >= PERIODS], {}
        for key, record in long.items():
            maxima = Extremes(record, replace(layout, reference=long["reference"])).wettest_days
            by_series[key] = along("period", periods, np.stack([return_level(maxima, each) for each in periods]))
        yield (
            "return_levels",
            (by_series, {"long_name": "the daily rain that returns every so many years", "units": "mm"}),
        )


def _as_maps(values: np.ndarray, layout: Layout) -> np.ndarray:
    maps = np.full((*values.shape[:-1], *layout.cells.shape), np.nan)
    maps[..., layout.cells] = values
    return maps


def _attributes(key: str, result: PlaceResult) -> dict[str, str]:
    kind, _, name = key.partition("/")
    if kind == "autocorrelation":
        return {"long_name": f"the rank correlation of {name} with a later step", "units": "1"}
    if kind.endswith("_survival"):
        spell = result.scores[key.replace("_survival", "", 1)].title
        return {"long_name": f"the share of {spell} that last so many steps or more", "units": "1"}
    return {"long_name": result.scores[key].title, "units": result.scores[key].units}


def _of_statistics(
    measured: Mapping[str, np.ndarray], layout: Layout, bins: np.ndarray
) -> Iterator[tuple[str, Variable]]:
    leading = dict.fromkeys(_BY_SEASON, ("season",)) | {"annual": ("month",), "daily": ("hour",), "cross": ("pair",)}
    for key, values in measured.items():
        kind = key.partition("/")[0]
        if kind == "space":
            by_bin = [mean_of_defined(values[bins == each]) for each in range(bins.max() + 1)]
            yield key, (("distance",), np.array(by_bin))
        elif kind not in ("cell", "grain", "kept"):
            yield key, ((*leading.get(kind, ()), "y", "x"), _as_maps(values, layout))


def _in_time(record: Record, layout: Layout) -> Iterator[tuple[str, Variable]]:
    """Over all cells."""
    once = np.ones(len(record.years))
    for name in layout.variables.names:
        ranks = rank_anomalies(record, layout.values(record, name)[:, layout.paired])
        by_lag = [mean_of_defined(lag_correlation(record, ranks, int(lag))(once)) for lag in LAGS]
        yield f"autocorrelation/{name}", (("lag",), np.array(by_lag))
        for kind, within in spells(record, layout, name).items():
            numbers = np.cumsum(spell_starts(record, within).T)[within.T.ravel()]
            lengths = np.bincount(numbers)[1:]
            yield f"{kind}_survival/{name}", (("length",), ratio([(lengths >= n).sum() for n in LENGTHS], len(lengths)))


def _distance_bins(positions: np.ndarray | None, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The bin of each two paired cells, or -1 for a cell with itself; and each bin's distance, in km or cells."""
    if positions is None:
        places = np.argwhere(layout.cells)[layout.paired]
        apart = np.linalg.norm(places[:, None] - places, axis=-1)
    else:
        lat, lon = np.radians(positions[:, layout.cells][:, layout.paired].astype("f8"))
        north, east = (np.sin(np.subtract.outer(angle, angle) / 2) ** 2 for angle in (lat, lon))
        haversine = north + np.outer(np.cos(lat), np.cos(lat)) * east
        apart = 2 * EARTH_KM * np.arcsin(np.sqrt(haversine.clip(max=1)))
    others, bins = apart > 0, np.full(apart.shape, -1)
    # Bins are narrow at short range, where correlations fall fastest.
    wide = np.ceil(DISTANCE_BINS * np.sqrt(apart[others] / apart[others].max(initial=0)))
    bins[others] = np.unique(wide, return_inverse=True)[1]
    return bins, np.array([apart[bins == each].mean() for each in range(bins.max() + 1)])
