"""The report's tables, as text that the template lays out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from pipeline.evaluation.results import AdjustmentResult, Estimate, FeatureDistances, Number, RadiativeErrors
from pipeline.report.wording import interval, number, series_names, units_text, variable_labels

_HEADLINE = ("score", "jsd", "emd", "joint", "spectrum", "kept", "tail")


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""  # an interval, set under the text


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]  # the first cell names the row
    marked: int | None = None  # the row to stress


def score_tables(result: AdjustmentResult) -> dict[str, Table | None]:
    """The tables of pooled scores, by their names in the template. One that would be empty is None."""
    variables, units, names = variable_labels(result), result.data.variables, series_names(result)
    plain = {name: name for name in variables}
    pairs = {f"{first},{second}": f"{first}, {second}" for first, second in combinations(variables, 2)}
    reference, raw = (result.estimates[series] for series in ("reference", "identity"))
    with_zeros = {name: name for name in variables if reference[f"zeros/{name}"].value or raw[f"zeros/{name}"].value}
    closures = {f"closure/{name}": f"closure of {name} ({units_text(units[name])})" for name in result.data.totals}
    distances = {
        "jsd_distance": "marginal JSD (nats)",
        "emd_distance": "pairwise EMD (share of range)",
        "joint_distance": "pairwise JSD (nats)",
        "spectrum_distance": "spectral distance (log ratio)",
    }
    return {
        "headline": _by_series(result, {key: key for key in _HEADLINE}, ".3f", difference=True),
        "distances": _by_series(result, distances | closures, "#.3g"),
        "jsd": _by_name(result, "jsd_distance", plain, ".4f"),
        "emd": _by_name(result, "emd_distance", pairs, ".4f"),
        "joint": _by_name(result, "joint_distance", pairs, ".4f"),
        "spectrum": _by_name(result, "spectrum_distance", plain, ".3f"),
        "tails": _by_name(result, "p99.9", variables, "#.4g"),
        "zeros": _by_name(result, "zeros", with_zeros, ".1%"),
        "bias": _by_name(result, "bias", variables, "#.3g"),
        "lag": _by_name(result, "lag_correlation", plain, ".3f"),
        "kept": _by_name(result, "kept", plain, ".3f"),
        "two_sample": _two_sample(result.two_sample, names) if result.two_sample else None,
        "features": _features(result.features, names) if result.features else None,
        "radiation": _radiation(result.radiation, names) if result.radiation else None,
    }


def _two_sample(accuracies: dict[str, Estimate], names: dict[str, str]) -> Table:
    names = {series: name for series, name in names.items() if series in accuracies}
    return Table(["", *names.values()], [[Cell("accuracy"), *(estimate_cell(accuracies[s], ".1%") for s in names)]])


def _features(features: FeatureDistances, names: dict[str, str]) -> Table:
    columns = {
        "frechet_distance": ("Fréchet distance", "#.3g"),
        "kid": ("KID", "#.3g"),
        "precision": ("precision", ".2f"),
        "recall": ("recall", ".2f"),
        "inception_score": ("Inception Score", ".2f"),
        "samples": ("samples", "d"),
    }
    return _plain(features.series, names, columns)


def _radiation(radiation: RadiativeErrors, names: dict[str, str]) -> Table:
    targets = radiation.targets
    columns = {f"rmse/{name}": (f"{name} ({units_text(units)})", "#.3g") for name, units in targets.items()}
    names = names | {"surrogate": "the surrogate itself"}
    return _plain(radiation.series, names, columns | {"beyond_training": ("beyond training", ".2%")})


def _plain(found: dict[str, dict[str, Number]], names: dict[str, str], columns: dict[str, tuple[str, str]]) -> Table:
    """A table of values without intervals. `columns` has each key's heading and format."""
    keys, shown = [key for key in columns if key in found["model"]], [series for series in names if series in found]
    rows = [[Cell(names[s]), *(Cell(number(found[s].get(key), columns[key][1])) for key in keys)] for s in shown]
    return Table(["", *(columns[key][0] for key in keys)], rows, marked=shown.index("model"))


def _by_series(result: AdjustmentResult, columns: dict[str, str], form: str, difference: bool = False) -> Table:
    estimates, names = result.estimates, series_names(result)
    keys = [key for key in columns if estimates["model"][key].value is not None]
    labels = {series: label for series, label in names.items() if series != "reference"}
    labels |= {"identity": f"{names['identity']}, unadjusted", "floor": f"{names['floor']} (noise floor)"}
    rows = [[Cell(label), *(estimate_cell(estimates[s].get(key), form) for key in keys)] for s, label in labels.items()]
    if difference and "quantile" in names:
        cells = (estimate_cell(estimates["model - quantile"].get(key), "+.3f") for key in keys)
        rows.append([Cell("adjusted − quantile mapping"), *cells])
    return Table(["", *(columns[key] for key in keys)], rows, marked=list(labels).index("model"))


def _by_name(result: AdjustmentResult, measure: str, labels: dict[str, str], form: str) -> Table | None:
    names = series_names(result)
    found = {series: [result.estimates[series].get(f"{measure}/{name}") for name in labels] for series in names}
    shown = {series: column for series, column in found.items() if any(e and e.value is not None for e in column)}
    rows = [
        [Cell(label), *(estimate_cell(column[i], form) for column in shown.values())]
        for i, label in enumerate(labels.values())
    ]
    return Table(["", *(names[series] for series in shown)], rows) if shown else None


def estimate_cell(estimate: Estimate | None, form: str) -> Cell:
    if estimate is None:
        return Cell("")
    value, low, high = (number(part, form) for part in estimate)
    return Cell(value, "" if low == high else interval(estimate, form))
