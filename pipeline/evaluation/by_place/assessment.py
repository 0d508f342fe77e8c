"""All that is found out about records of fixed places: the scores, and a Dataset of what lies behind them."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pipeline.config.evaluation import EvaluationConfig
from pipeline.evaluation.by_place import indices
from pipeline.evaluation.by_place.records import SEASONS, Record, Records
from pipeline.evaluation.by_place.scores import KINDS, LEAST_RATIO, Scoring, filled_cells, kind_of
from pipeline.evaluation.by_place.statistics import Layout, lag_correlation, rank_anomalies, spell_starts, spells
from pipeline.evaluation.results import Compared, PlaceResult, ScoreLabel
from pipeline.files import atomic
from pipeline.metrics.distances import mean_of_defined, ratio
from pipeline.version import VERSION

EARTH_KM = 6371.0
DISTANCE_BINS = 12
LAGS = np.arange(1, 9)
LENGTHS = np.arange(1, 21)
TITLE = "sim2obs scores by place"
_BY_SEASON = ("mean", "low", "high", "wet")

Variable = tuple[tuple[str, ...], np.ndarray]  # of one series: its dimensions and values


def assess(records: Records, about: Compared, config: EvaluationConfig) -> tuple[PlaceResult, xr.Dataset]:
    scoring = Scoring(records.in_shared_months())
    records, layout = scoring.records, scoring.layout
    # A method that has seen the scored years gets below the floor by fitting their chance, which earns nothing.
    estimates = scoring.estimates(config.resamples, config.confidence, LEAST_RATIO if about.held_out else 1.0)
    given = records.translations["identity"]
    wanted = (filled_cells(records.reference) & filled_cells(given)) & np.isfinite(given.maps)
    result = PlaceResult(
        about=about,
        variables=dict(records.variables.units),
        scores={key: _label(key, layout) for key in _in_order(scoring.measured["model"], layout)},
        estimates=estimates,
        years={"identity": len(given.years), "reference": len(records.reference.years)}
        | {"floor": len(scoring.floor_records[0].years)},
        floor_is_of_halves=len(scoring.floor_records) == 2,
        cells=int(layout.cells.sum()),
        stride=records.stride,
        time_step=records.reference.time_step,
        lost={key: float(np.isnan(each.maps[wanted]).mean()) for key, each in records.translations.items()},
        compound=_compound_event(layout),
        left_out=[*_left_out(layout), *indices.left_out(layout)],
        confidence=config.confidence,
        resamples=config.resamples,
    )
    return result, _dataset(scoring, result)


def write_dataset(path: Path, dataset: xr.Dataset) -> None:
    with atomic(path) as aside:
        dataset.to_netcdf(aside, engine="netcdf4")


def array_name(key: str) -> str:
    """Of a score or statistic, in the Dataset."""
    return key.replace("/", "_")


def _in_order(keys: Mapping[str, object], layout: Layout) -> list[str]:
    every = (key for kind in KINDS for key in (kind, *(f"{kind}/{name}" for name in layout.variables.names)))
    return [key for key in every if key in keys]


def _label(key: str, layout: Layout) -> ScoreLabel:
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


def _left_out(layout: Layout) -> Iterator[str]:
    if not layout.compound:
        yield "Correlations between variables and the compound event need two variables."
    if layout.reference.time_step > 0.75:
        yield "The daily cycle needs steps shorter than a day."


def _dataset(scoring: Scoring, result: PlaceResult) -> xr.Dataset:
    records, layout = scoring.records, scoring.layout
    series = list(result.about.labels)
    own = {**records.translations, "reference": records.reference, "floor": scoring.floor_records[0]}
    bins, distances = _distance_bins(records.positions, layout)
    arrays = {
        key: dict(_of_statistics(scoring.measured[key], layout, bins)) | dict(_in_time(own[key], layout))
        for key in series
    }
    variables: dict[str, Any] = {}
    for key, (dims, like) in arrays["model"].items():
        stack = [arrays[each][key][1] if key in arrays[each] else np.full(like.shape, np.nan) for each in series]
        variables[array_name(key)] = ("series", *dims), np.array(stack, dtype="f4"), _attributes(key, result)
    scores = [*result.scores, "marginals", "dependence", "overall"]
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
    return xr.Dataset(variables, coords, {"title": TITLE, "source": f"sim2obs {VERSION}"})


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
    def as_maps(values: np.ndarray) -> np.ndarray:
        maps = np.full((*values.shape[:-1], *layout.cells.shape), np.nan)
        maps[..., layout.cells] = values
        return maps

    leading = dict.fromkeys(_BY_SEASON, ("season",)) | {"annual": ("month",), "daily": ("hour",), "cross": ("pair",)}
    for key, values in measured.items():
        kind = key.partition("/")[0]
        if kind == "space":
            by_bin = [mean_of_defined(values[bins == each]) for each in range(bins.max() + 1)]
            yield key, (("distance",), np.array(by_bin))
        elif kind not in ("cell", "grain", "kept"):
            yield key, ((*leading.get(kind, ()), "y", "x"), as_maps(values))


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
