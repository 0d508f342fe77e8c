"""The report's tables, as text that the template lays out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from pipeline.reporting.wording import Estimate, Record, interval, number, series_names, units_text, variable_labels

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


def score_tables(record: Record) -> dict[str, Table | None]:
    """None stands for a table that would be empty."""
    variables, units = variable_labels(record), record["data"]["variables"]
    plain = {name: name for name in variables}
    pairs = {f"{first},{second}": f"{first}, {second}" for first, second in combinations(variables, 2)}
    reference, raw = (record["estimates"][series] for series in ("reference", "identity"))
    with_zeros = {name: name for name in variables if reference[f"zeros/{name}"][0] or raw[f"zeros/{name}"][0]}
    closures = {
        f"closure/{name}": f"closure of {name} ({units_text(units[name])})" for name in record["data"]["totals"]
    }
    distances = {
        "jsd_distance": "marginal JSD (nats)",
        "emd_distance": "pairwise EMD (share of range)",
        "joint_distance": "pairwise JSD (nats)",
        "spectrum_distance": "spectral distance (log ratio)",
    }
    return {
        "headline": _by_series(record, {key: key for key in _HEADLINE}, ".3f", difference=True),
        "distances": _by_series(record, distances | closures, "#.3g"),
        "jsd": _by_name(record, "jsd_distance", plain, ".4f"),
        "emd": _by_name(record, "emd_distance", pairs, ".4f"),
        "joint": _by_name(record, "joint_distance", pairs, ".4f"),
        "spectrum": _by_name(record, "spectrum_distance", plain, ".3f"),
        "tails": _by_name(record, "p99.9", variables, "#.4g"),
        "zeros": _by_name(record, "zeros", with_zeros, ".1%"),
        "bias": _by_name(record, "bias", variables, "#.3g"),
        "lag": _by_name(record, "lag_correlation", plain, ".3f"),
        "kept": _by_name(record, "kept", plain, ".3f"),
        "two_sample": _two_sample(record) if "two_sample" in record else None,
        "features": _features(record) if "features" in record else None,
        "radiation": _radiation(record) if "radiation" in record else None,
    }


def _two_sample(record: Record) -> Table:
    names = {series: name for series, name in series_names(record).items() if series in record["two_sample"]}
    return Table(
        ["", *names.values()], [[Cell("accuracy"), *(estimate_cell(record["two_sample"][s], ".1%") for s in names)]]
    )


def _features(record: Record) -> Table:
    columns = {
        "frechet_distance": ("Fréchet distance", "#.3g"),
        "kid": ("KID", "#.3g"),
        "precision": ("precision", ".2f"),
        "recall": ("recall", ".2f"),
        "inception_score": ("Inception Score", ".2f"),
        "samples": ("samples", "d"),
    }
    return _plain(record["features"]["series"], series_names(record), columns)


def _radiation(record: Record) -> Table:
    targets = record["radiation"]["targets"]
    columns = {f"rmse/{name}": (f"{name} ({units_text(units)})", "#.3g") for name, units in targets.items()}
    names = series_names(record) | {"surrogate": "the surrogate itself"}
    return _plain(record["radiation"]["series"], names, columns | {"beyond_training": ("beyond training", ".2%")})


def _plain(found: Record, names: dict[str, str], columns: dict[str, tuple[str, str]]) -> Table:
    """Of values without intervals. `columns` has each key's heading and format."""
    keys, shown = [key for key in columns if key in found["model"]], [series for series in names if series in found]
    rows = [[Cell(names[s]), *(Cell(number(found[s].get(key), columns[key][1])) for key in keys)] for s in shown]
    return Table(["", *(columns[key][0] for key in keys)], rows, marked=shown.index("model"))


def _by_series(record: Record, columns: dict[str, str], form: str, difference: bool = False) -> Table:
    estimates, names = record["estimates"], series_names(record)
    keys = [key for key in columns if estimates["model"][key][0] is not None]
    labels = {series: label for series, label in names.items() if series != "reference"}
    labels |= {"identity": f"{names['identity']}, untranslated", "floor": f"{names['floor']} (noise floor)"}
    rows = [[Cell(label), *(estimate_cell(estimates[s].get(key), form) for key in keys)] for s, label in labels.items()]
    if difference and "quantile" in names:
        cells = (estimate_cell(estimates["model - quantile"].get(key), "+.3f") for key in keys)
        rows.append([Cell("adapted − quantile mapping"), *cells])
    return Table(["", *(columns[key] for key in keys)], rows, marked=list(labels).index("model"))


def _by_name(record: Record, measure: str, labels: dict[str, str], form: str) -> Table | None:
    names = series_names(record)
    found = {series: [record["estimates"][series].get(f"{measure}/{name}") for name in labels] for series in names}
    shown = {series: column for series, column in found.items() if any(e and e[0] is not None for e in column)}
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
