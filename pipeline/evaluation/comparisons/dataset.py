"""The Dataset of a comparison by place: the table of scores, and every map and curve behind it, by series."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from pipeline.evaluation.bootstrap import ORIGINAL
from pipeline.evaluation.comparisons.by_place import PlaceScoring
from pipeline.evaluation.comparisons.kinds import SUMMARIES
from pipeline.evaluation.comparisons.places import place_names
from pipeline.evaluation.results import PlaceResult, array_name
from pipeline.evaluation.statistics import extremes, weather
from pipeline.evaluation.statistics.record import SEASONS, PlaceRecord, ScoredCells, mean_of_steps
from pipeline.metrics.distances import mean_of_defined, ratio
from pipeline.version import VERSION

TITLE = "sim2obs scores by place"
EARTH_KM = 6371.0
DISTANCE_BINS = 12
LAGS = range(1, 9)
SPELL_LENGTHS = np.arange(1, 21)
PROBABILITIES = np.r_[0.001, 0.005, 0.01, 0.02, np.arange(1, 20) / 20, 0.97, 0.98, 0.99, 0.995, 0.999].round(3)
RETURN_PERIODS = np.array([2, 3, 5, 10, 20, 30, 50])  # years
_LEADING = dict.fromkeys(("mean", "low", "high", "wet", "training"), ("season",))  # by kind: the dimensions before y, x
_LEADING |= {"annual": ("month",), "daily": ("hour",), "cross": ("pair",)}
_OF_A_YEAR: dict[str, Callable[[np.ndarray], np.ndarray]] = {"mean": mean_of_steps, "maximum": np.fmax.reduce}

# One variable of one series: its name, dimensions, values, long name and units. The dimension "cell" becomes y and x.
Entry = tuple[str, tuple[str, ...], np.ndarray, str, str]


def scores_dataset(scoring: PlaceScoring, result: PlaceResult, errors: Mapping[str, np.ndarray]) -> xr.Dataset:
    records, cells, series = scoring.records, scoring.cells, list(result.about.labels)
    bins, distances = _distance_bins(records.positions, cells)
    years = np.unique(np.concatenate([each.years for each in (*records.whole.values(), *records.future.values())]))
    long = {key: PlaceRecord.joined([fold.series[key] for fold in scoring.extreme_folds]) for key in records.scored}
    scored_periods = extremes.return_periods(long["reference"]) if "rx1day" in result.scores else []
    periods = RETURN_PERIODS[max(20, *scored_periods) >= RETURN_PERIODS] if scored_periods else RETURN_PERIODS[:0]

    def entries(key: str) -> Iterator[Entry]:
        yield from _scored_statistics(scoring.statistics[key], result, bins)
        yield from _curves(records.folds[0].floor[0] if key == "floor" else records.scored[key], cells, result)
        for name, own in zip(cells.variables.names, errors.get(key, ()), strict=False):
            yield f"place_error_{name}", ("cell",), own, f"the error of the distribution of {name}, over the floor", "1"
        if key != "floor":
            parts = [each[key] for each in (records.future, records.whole) if key in each]
            yield from _yearly_series(parts, replace(cells, reference=records.whole["reference"]), years)
        if key != "floor" and len(periods):
            maxima = extremes.wettest_days(long[key], replace(cells, reference=long["reference"]))["rx1day"]
            levels = np.stack([extremes.return_level(maxima, period) for period in periods])
            yield "return_levels", ("period", "cell"), levels, "the daily rain that returns every so many years", "mm"

    variables: dict[str, Any] = {}
    for index, key in enumerate(series):
        for name, dims, values, long_name, units in entries(key):
            if dims[-1] == "cell":
                dims, values = (*dims[:-1], "y", "x"), cells.as_maps(values)
            empty = np.full((len(series), *values.shape), np.nan, dtype="f4")
            entry = variables.setdefault(name, (("series", *dims), empty, {"long_name": long_name, "units": units}))
            entry[1][index] = values
    scores = [*result.scores, *SUMMARIES, "overall", "training"]
    table = [[result.estimates.get(each, {}).get(key, (None,) * 3) for key in scores] for each in series]
    variables["scores"] = ("series", "score", "estimate"), np.array(table, dtype=float), {"long_name": "as in the JSON"}
    coords: dict[str, Any] = {
        "series": series,
        "label": ("series", list(result.about.labels.values())),
        "score": scores,
        "estimate": ["value", "low", "high"],
        "place": (("y", "x"), place_names(records)),
        "season": [SEASONS[season] for season in cells.seasons],
        "year": years,
        "month": np.unique(records.reference.month),
        "hour": np.unique(records.reference.hour),
        "lag": LAGS,
        "length": SPELL_LENGTHS,
        "probability": PROBABILITIES,
        "distance": ("distance", distances, {"units": "1" if records.positions is None else "km"}),
    }
    if len(periods):
        coords["period"] = periods
    if pairs := [", ".join(pair) for pair in combinations(cells.variables.names, 2)]:
        coords["pair"] = pairs
    if records.positions is not None:
        coords["lat"] = ("y", "x"), records.positions[0], {"standard_name": "latitude", "units": "degrees_north"}
        coords["lon"] = ("y", "x"), records.positions[1], {"standard_name": "longitude", "units": "degrees_east"}
    return xr.Dataset(variables, coords, {"title": TITLE, "source": f"sim2obs {VERSION}"})


def _scored_statistics(statistics: Mapping[str, np.ndarray], result: PlaceResult, bins: np.ndarray) -> Iterator[Entry]:
    for key, values in statistics.items():
        kind, label = key.partition("/")[0], result.scores[key]
        if kind == "space":
            by_distance = np.array([mean_of_defined(values[bins == each]) for each in range(bins.max() + 1)])
            yield array_name(key), ("distance",), by_distance, label.title, label.units
        elif kind not in ("cell", "grain", "kept"):
            yield array_name(key), (*_LEADING.get(kind, ()), "cell"), values, label.title, label.units


def _curves(record: PlaceRecord, cells: ScoredCells, result: PlaceResult) -> Iterator[Entry]:
    """Each cell's quantiles, and over all cells the autocorrelation and the lengths of spells."""
    for name, units in cells.variables.units.items():
        values = cells.values(record, name)
        levels = weather.quantiles(values, PROBABILITIES)
        yield f"quantiles_{name}", ("probability", "cell"), levels, f"the quantiles of {name}", units
        ranks = weather.rank_anomalies(record, values[:, weather.paired_cells(cells)])
        by_lag = np.array([mean_of_defined(weather.lag_correlation(record, ranks, lag)(ORIGINAL)) for lag in LAGS])
        yield f"autocorrelation_{name}", ("lag",), by_lag, f"the rank correlation of {name} with a later step", "1"
        for kind, within in weather.spells(record, cells, name).items():
            lengths = np.bincount(np.cumsum(weather.spell_starts(record, within).T)[within.T.ravel()])[1:]
            shares = ratio([(lengths >= each).sum() for each in SPELL_LENGTHS], len(lengths))
            title = f"the share of {result.scores[f'{kind}/{name}'].title} that last so many steps or more"
            yield f"{kind}_survival_{name}", ("length",), shares, title, "1"


def _yearly_series(parts: list[PlaceRecord], cells: ScoredCells, years: np.ndarray) -> Iterator[Entry]:
    """Each year's mean and maximum. Where the parts of a run overlap, the last one counts."""
    for name, units in cells.variables.units.items():
        for kind, reduce in _OF_A_YEAR.items():
            values = np.full((len(years), cells.count), np.nan)
            for part in parts:
                values[years.searchsorted(part.years)] = extremes.yearly(part, cells, name, reduce)
            yield f"yearly_{kind}_{name}", ("year", "cell"), values, f"each year's {kind} of {name}", units


def _distance_bins(positions: np.ndarray | None, cells: ScoredCells) -> tuple[np.ndarray, np.ndarray]:
    """The bin of each two paired cells, or -1 for a cell with itself; and each bin's distance, in km or cells."""
    if positions is None:
        places = np.argwhere(cells.mask)[weather.paired_cells(cells)]
        apart = np.linalg.norm(places[:, None] - places, axis=-1)
    else:
        lat, lon = np.radians(positions[:, cells.mask][:, weather.paired_cells(cells)].astype("f8"))
        north, east = (np.sin(np.subtract.outer(angle, angle) / 2) ** 2 for angle in (lat, lon))
        haversine = north + np.outer(np.cos(lat), np.cos(lat)) * east
        apart = 2 * EARTH_KM * np.arcsin(np.sqrt(haversine.clip(max=1)))
    others, bins = apart > 0, np.full(apart.shape, -1)
    # Bins are narrow at short range, where correlations fall fastest.
    wide = np.ceil(DISTANCE_BINS * np.sqrt(apart[others] / apart[others].max(initial=0)))
    bins[others] = np.unique(wide, return_inverse=True)[1]
    return bins, np.array([apart[bins == each].mean() for each in range(bins.max() + 1)])
