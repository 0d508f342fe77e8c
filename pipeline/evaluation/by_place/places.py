"""The error of each single place, so that no average hides a ruined one."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.evaluation.by_place.extremes import mean_of_steps
from pipeline.evaluation.by_place.records import Records
from pipeline.evaluation.by_place.statistics import Measured
from pipeline.evaluation.results import WorstPlace
from pipeline.metrics.distances import mean_of_defined, ratio


def place_names(records: Records) -> np.ndarray:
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


def place_errors(folds: Sequence[Mapping[str, Measured]], names: list[str]) -> dict[str, np.ndarray]:
    """By series, (variables, cells): the error of a cell's distributions over that of the floor.

    One cell's floor can be small by luck, so it counts as at least the mean floor of all cells.
    """

    def distance(measured: Mapping[str, Measured], series: str, key: str) -> np.ndarray:
        apart = np.abs(measured[series][key] - measured["reference"][key])
        return mean_of_steps(apart.reshape(-1, apart.shape[-1]))

    def distances(series: str) -> np.ndarray:
        return np.mean([[distance(fold, series, f"cell/{name}") for name in names] for fold in folds], axis=0)

    floor = np.stack([np.fmax(each, mean_of_defined(each)) for each in distances("floor")])
    return {series: ratio(distances(series), floor) for series in folds[0] if series != "reference"}


def worst_places(errors: Mapping[str, np.ndarray], names: list[str], places: np.ndarray) -> dict[str, WorstPlace]:
    """Of each series that has an error anywhere. `places` names the cells."""
    found = {}
    for series, own in errors.items():
        if np.isfinite(own).any():
            variable, cell = np.unravel_index(np.nanargmax(own), own.shape)
            found[series] = WorstPlace(place=str(places[cell]), variable=names[variable], error=np.nanmax(own))
    return found
