"""The error of each single place, so that no average hides a ruined one."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from pipeline.evaluation.comparisons.by_place import PlaceScoring, SeriesStatistics
from pipeline.evaluation.comparisons.folds import ComparedRecords
from pipeline.evaluation.results import WorstPlace
from pipeline.evaluation.statistics.record import mean_of_steps
from pipeline.metrics.distances import mean_of_defined, ratio


def place_names(records: ComparedRecords) -> np.ndarray:
    """(y, x): a station's name, or else where the cell lies. Stations of one name are told apart by that too."""
    shape = records.reference.maps.shape[2:]
    if records.positions is None:
        where = [f"row {y * records.stride}, column {x * records.stride}" for y, x in np.ndindex(shape)]
    else:
        latitudes, longitudes = records.positions.reshape(2, -1)
        where = [
            f"{abs(lat):.2f}°{'NS'[int(lat < 0)]} {abs(lon):.2f}°{'EW'[int(lon < 0)]}"
            for lat, lon in zip(latitudes, (longitudes + 180) % 360 - 180, strict=True)
        ]
    names = [""] * len(where) if records.stations is None else records.stations.ravel().tolist()
    counts = Counter(names)
    told_apart = [
        name if name and counts[name] == 1 else f"{name} {at}".strip() for name, at in zip(names, where, strict=True)
    ]
    return np.reshape(told_apart, shape)


def place_errors(scoring: PlaceScoring) -> dict[str, np.ndarray]:
    """By series, (variables, cells): the error of a cell's distributions over that of the floor.

    One cell's floor can be small by luck, so it counts as at least the mean floor of all cells.
    """

    def distance(fold: SeriesStatistics, series: str, key: str) -> np.ndarray:
        return mean_of_steps(np.abs(fold[series][key] - fold["reference"][key]).reshape(-1, scoring.cells.count))

    def distances(series: str) -> np.ndarray:
        keys = [f"cell/{name}" for name in scoring.cells.variables.names]
        return np.mean([[distance(fold, series, key) for key in keys] for fold in scoring.by_fold], axis=0)

    floor = np.stack([np.fmax(each, mean_of_defined(each)) for each in distances("floor")])
    return {series: ratio(distances(series), floor) for series in scoring.statistics if series != "reference"}


def worst_places(scoring: PlaceScoring, errors: Mapping[str, np.ndarray]) -> dict[str, WorstPlace]:
    """The worst place of each series that has an error anywhere."""
    found, names, places = {}, scoring.cells.variables.names, place_names(scoring.records)[scoring.cells.mask]
    for series, own in errors.items():
        if np.isfinite(own).any():
            variable, cell = np.unravel_index(np.nanargmax(own), own.shape)
            found[series] = WorstPlace(place=str(places[cell]), variable=names[variable], error=np.nanmax(own))
    return found
