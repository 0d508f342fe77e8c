"""Fill every table of the docs from the stored results: python -m benchmarks.tables

A page asks for a table with the lines `<!-- table: NAME -->` and `<!-- /table -->`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.stored import Row, load

ROOT = Path(__file__).parent.parent
PLACE = re.compile(r"^(<!-- table: (\S+) -->\n).*?^(<!-- /table -->)", re.DOTALL | re.MULTILINE)

Column = tuple[str, str]  # a key of the stored rows, and its format. With ± at its end, it has the range over seeds.

WORDS = {
    "scenes": "cloud scenes, synthetic",
    "forecast": "rain forecast, real",
    "climate": "rain climate, real",
    "brisbane": "Brisbane radar",
    "netherlands": "Dutch radar",
    "era5": "ERA5 temperature",
    "era5, tas": "ERA5, hourly",
    "eobs, tas": "E-OBS, temperature",
    "eobs, pr": "E-OBS, rain",
}
OURS = ("sim2obs", "the network", "the filter")  # they follow the peers
REGIONS = {
    "racmo": "RACMO to E-OBS, Iberia",
    "ncep": "NCEP to E-OBS, Iberia",
    "stations": "RACMO to stations",
    "germany": "A global model, Germany",
    "years": "NCEP to E-OBS, whole years",
    "gauges": "NCEP to stations",
}


def number(value: Any, form: str, spread: bool = False) -> str:
    """Of a list, the median."""
    values = value if isinstance(value, list) else [value]
    middle, low, high = (format(pick(values), form).replace("-", "−") for pick in (median, min, max))
    return f"{middle} ({low} to {high})" if spread and low != high else middle


def markdown(heading: Sequence[str], numeric: Sequence[bool], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |\n" for cells in (heading, *rows)]
    return "".join([lines[0], "".join("|---:" if right else "|---" for right in numeric) + "|\n", *lines[1:]])


def listed(source: str, columns: Mapping[str, Column], cases: Sequence[str] = (), **only: str) -> str:
    """The rows of `source`, of `cases` only if there are any. A case is named in its first row."""
    rows = [row for row in load(source) if only.items() <= row.items()]
    order = list(cases or dict.fromkeys(row.get("case") for row in rows))
    figures = {key for key, form in columns.values() if form}
    rows = [row for row in rows if row.get("case") in order and (not figures or figures & row.keys())]
    if not rows:
        raise SystemExit(f"benchmarks/results/{source}.json has no such rows. Run its benchmark.")
    if order != [None]:
        rows.sort(key=lambda row: (order.index(row["case"]), row.get("method", "").startswith(OURS)))
    lines = [
        [
            "" if key == "case" and i and rows[i - 1][key] == row[key] else _cell(row, key, form)
            for key, form in columns.values()
        ]
        for i, row in enumerate(rows)
    ]
    return markdown(list(columns), [bool(form) for _, form in columns.values()], lines)


def _cell(row: Row, key: str, form: str) -> str:
    if key not in row:
        return ""
    return number(row[key], form.removesuffix("±"), form.endswith("±")) if form else WORDS.get(row[key], row[key])


def headline() -> str:
    """marginals / dependence of the published methods and ours, by case."""
    found = {(row["case"], row["method"]): row for row in load("places")}
    cases = [case for case in REGIONS if (case, "sim2obs, default") in found]
    methods = dict.fromkeys(method for _, method in found if not method.startswith(("QDM,", "sim2obs with")))

    def pair(row: Row | None) -> str:
        return " / ".join(number(row[key], ".2f") for key in ("marginals", "dependence")) if row else ""

    ours_last = sorted(methods, key=lambda method: method.startswith(OURS))
    lines = [[method, *(pair(found.get((case, method))) for case in cases)] for method in ours_last]
    return markdown(["Method", *map(REGIONS.get, cases)], [False, *[True] * len(cases)], lines)


def sweeps() -> str:
    """The stored rows are of single sweeps."""
    lines = []
    for (case, candidates), rows in _grouped("tuning", "case", "candidates").items():
        errors = (number([row[key]["error"] for row in rows], ".3f", spread=True) for key in ("defaults", "tuned"))
        spent = (number([row[key] for row in rows], ".0f") for key in ("cores", "minutes", "trials"))
        replaced = f"{sum(row['outcome'] == 'replaced' for row in rows)} of {len(rows)}"
        lines.append([WORDS.get(case, case), candidates, *spent, replaced, *errors])
    heading = (
        "Case",
        "`--candidates`",
        "Cores",
        "Minutes",
        "Trials",
        "Replaced",
        "Error of the defaults",
        "Of the winner",
    )
    return markdown(heading, [False, False, *[True] * 6], lines)


def _grouped(source: str, *keys: str) -> dict[tuple[str, ...], list[Row]]:
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in load(source):
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def as_stored(source: str) -> str:
    """For rows whose cells are all text."""
    return listed(source, {key: (key, "") for key in load(source)[0] if key != "transcribed"})


def named(form: str, *keys: str) -> dict[str, Column]:
    return {key: (key, form) for key in keys}


CASE, METHOD = {"Case": ("case", "")}, {"Method": ("method", "")}
POOLED = named(".3f", "jsd", "emd", "joint", "spectrum", "kept", "tail")
SECONDS = {"CPU s": ("cpu_seconds", ".0f")}
PEAK = {"Peak memory, GB": ("peak", ".1f")}
SCRATCH = {"Scratch over input": ("scratch", ".1f")}
RACE = (
    {"Cells": ("case", "")}
    | METHOD
    | {"Seconds": ("seconds", ",.0f"), "Over quantile mapping": ("ratio", ".2f")}
    | {"Error of tas, K": ("tas", ".2f"), "Error of pr, mm/day": ("pr", ".2f")}
    | PEAK
    | SCRATCH
)
FILLING = (
    CASE
    | METHOD
    | {"RMSE": ("rmse", ".3f"), "Over the blend's": ("ratio", ".3f±"), "CRPS": ("crps", ".3f")}
    | {"Sharpness": ("sharpness", ".2f"), "Spread over error": ("spread", ".2f")}
)
LISTED: dict[str, tuple[Any, ...]] = {
    "archives-race": ("archives_race", RACE),
    "archives-limits": ("archives_limits", {"Job": ("job", "")} | METHOD | PEAK | SCRATCH),
    "archives-tables": ("archives_tables", {"Grid": ("grid", ""), "Model file, GB": ("gigabytes", ".2f")}),
    "places": (
        "places",
        CASE
        | METHOD
        | named(".2f", "marginals")
        | named(".2f±", "dependence")
        | named(".2f", "areal", "slow", "compound")
        | named(".3f", "kept", "local"),
    ),
    "scenario": (
        "places",
        CASE
        | METHOD
        | {
            "Mean of tas, K": ("signal_tas", ".3f"),
            "Its 2nd percentile": ("change_low_tas", ".2f"),
            "Its 98th": ("change_high_tas", ".2f"),
            "Mean of pr, points": ("signal_pr", ".1f"),
            "Its 98th percentile": ("change_high_pr", ".1f"),
        },
        ["racmo", "stations", "germany"],
    ),
    "scenes": (
        "pooled",
        METHOD | POOLED | named(".3f±", "emd", "joint", "spectrum") | named(".1f", "closure") | SECONDS,
        ["scenes"],
    ),
    "rain": (
        "pooled",
        CASE
        | METHOD
        | named(".2f±", "jsd", "spectrum")
        | {"spectrum, other cut": ("other_cut", ".2f±")}
        | named(".3f", "kept", "tail")
        | SECONDS,
        ["forecast", "climate"],
    ),
    "tuning-noise": (
        "tuning_noise",
        CASE
        | {"Family": ("family", ""), "Seed, in a trial": ("seeds", ".1%"), "Sample": ("sample", ".1%")}
        | {"Seed, on test": ("seeds_on_test", ".1%"), "Settings, on test": ("settings", ".1%")}
        | {"Epoch 1": ("first", ".2f"), "Epoch 4": ("middle", ".2f"), "Test": ("with_test", ".2f")},
    ),
    "recovery": (
        "recovery",
        {"Search": ("method", ""), "Trials": ("trials", "d")}
        | {"Minutes until as good": ("until", ".1f"), "Error of the bad settings": ("bad", ".2f")}
        | {"Of the winner": ("tuned", ".2f"), "Of the defaults": ("defaults", ".2f")},
    ),
    "consistency": ("consistency", {"Noise level": ("method", "")} | POOLED, ["scenes"]),
    "downscaling": (
        "downscaling",
        METHOD
        | {"CRPS of tas, K": ("crps_tas", ".3f"), "Of pr, mm/day": ("crps_pr", ".3f")}
        | {"Spread over error, tas": ("spread_tas", ".2f"), "pr": ("spread_pr", ".2f")}
        | {"marginals": ("marginals", ".2f"), "dependence": ("dependence", ".2f±"), "kept": ("kept", ".2f")},
    ),
    "generation": (
        "generation",
        CASE | METHOD | named(".2f±", "cells", "spectrum", "lag") | named(".2f", "cycle", "checker", "nearest"),
    ),
}
REFERENCE = (
    {"Recipe": ("recipe", "")} | named(".2f", "jsd", "emd", "joint", "spectrum", "kept") | named(".0f", "closure")
)
TABLES: dict[str, Callable[[], str]] = {
    "reference": partial(listed, "reference", REFERENCE, epoch="best on validation data"),
    "headline": headline,
    "tuning": sweeps,
    "gaps": partial(listed, "filling", FILLING, hidden="gap"),
    "swaths": partial(listed, "filling", FILLING, hidden="swath"),
    "speed": partial(as_stored, "speed"),
    "memory": partial(as_stored, "memory"),
} | {name: partial(listed, *arguments) for name, arguments in LISTED.items()}


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def filled(text: str) -> str:
    return PLACE.sub(lambda place: f"{place[1]}\n{_table(place[2])}\n{place[3]}", text)


def _table(name: str) -> str:
    if name not in TABLES:
        raise SystemExit(f"There is no table '{name}'. Choose from {', '.join(TABLES)}.")
    return TABLES[name]()


def main() -> None:
    for page in pages():
        text = page.read_text(encoding="utf-8")
        if (new := filled(text)) != text:
            page.write_text(new, encoding="utf-8")
            print(f"Updated {page.relative_to(ROOT)}.")


if __name__ == "__main__":
    main()
