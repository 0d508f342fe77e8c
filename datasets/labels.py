"""What is known of each step of a side: its label, as text that is empty if it has none, and its series."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from pipeline.config.data import DataConfig
from pipeline.datasets.io.packing import unpack
from pipeline.datasets.io.record import files_of, grid_of, origins, times_of
from pipeline.datasets.io.tables import NO_VALUE, parse_times, plain_numbers, read_table
from pipeline.datasets.source import Timeline
from pipeline.errors import DataError, nearest_hint

SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])
_COLUMNS = {"label": "label|class", "date": "date|time", "file": "file(name)?", "domain": "domain"}
_DATE = re.compile(r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?)(?:[T ]\s*(\d\d?):(\d\d)(?::[\d.]+)?Z?)?)?")


def step_labels(config: DataConfig, side: str, timeline: Timeline, record: xr.Dataset | None) -> np.ndarray | None:
    """The label of each step, or None if the side has none. `record` is None for the built-in scenes."""
    if config.labels_file:
        return _from_table(config.labels_file, side, len(timeline.days), record)
    name = config.labels or "label"
    if record is not None and (found := along_steps(record, name)) is not None:
        return found
    if name in ("season", "month"):
        month = _months(timeline, record)
        return SEASONS[month % 12 // 3] if name == "season" else month.astype(str)
    if config.labels:
        held = () if record is None else map(str, origins(record)[0][0].dataset.variables)
        label = "the built-in scenes" if record is None else files_of(record).label
        raise DataError(
            f"--labels: {label} has no variable '{name}' with one value"
            f" for each step. {nearest_hint(name, [*held, 'season', 'month'])} A file's name must end in .csv."
        )
    return None


def along_steps(record: xr.Dataset, name: str) -> np.ndarray | None:
    """The variable `name` as text, if every file has it with no dimension but those of its steps."""
    parts, holder, place = origins(record)
    texts = np.empty(len(holder), dtype=object)
    for index, steps in pd.Series(holder).groupby(holder).indices.items():
        if (variable := parts[index].along_steps(name)) is None:
            return None
        values = variable.values[place[steps]]
        if values.dtype.kind in "fiu":
            flags = np.atleast_1d(variable.attrs.get("flag_values", [])).tolist()
            meanings = dict(zip(flags, str(variable.attrs.get("flag_meanings", "")).split(), strict=False))
            values = np.array([meanings.get(x, f"{x:.9g}") for x in unpack(values, variable).tolist()])
        texts[steps] = values.astype(str)
    return np.array([_tidy(text) for text in texts])


def series_numbers(record: xr.Dataset, count: int) -> np.ndarray:
    """The number of each step's member or clip, in order of appearance. An image, tile or strip stands alone."""
    clips = along_steps(record, "clip")
    are_unrelated = grid_of(record).kind == "moving" or along_steps(record, "file") is not None
    if count != record.sizes["time"] or (clips is None and are_unrelated):
        return np.arange(count)
    steps = pd.DataFrame({"member": record["member label"].values, "day": record["time"].values})
    steps["clip"] = "" if clips is None else pd.Series(origins(record)[1]).astype(str) + " " + clips
    steps["repeat"] = steps.groupby(list(steps)).cumcount().fillna(0)  # members that nothing names have the same times
    return steps.groupby(["member", "clip", "repeat"], sort=False).ngroup().to_numpy()


def _months(timeline: Timeline, record: xr.Dataset | None) -> np.ndarray:
    if record is None:
        return (np.datetime64("2001-01-01") + (365 * timeline.season).astype(int)).astype("M8[M]").astype(int) % 12 + 1
    if not times_of(record).known:
        raise DataError(
            f"--labels: {files_of(record).label} has no dates that can be decoded, and so no months or seasons."
        )
    return times_of(record).day_numbers() // 100 % 100


def _from_table(path: Path, side: str, steps: int, record: xr.Dataset | None) -> np.ndarray | None:
    table = read_table(path, _COLUMNS, "label")
    table = table.assign(label=_labels(path, table), domain=table["domain"].str.lower() if "domain" in table else side)
    if len(unknown := table["domain"][~table["domain"].isin(["sim", "obs"])]):
        raise DataError(f"{path}, row {unknown.index[0]}: the domain must be sim or obs, not '{unknown.iloc[0]}'.")
    table = table[table["domain"] == side]
    rows = table.to_dict("records")
    if not rows:
        return None
    files = None if record is None else along_steps(record, "file")
    if files is not None:
        if "file" not in rows[0]:
            raise DataError(f"{path}: images have no order. Add a column 'file', with each image's path.")
        by_file = _keyed(path, [(row["file"].replace("\\", "/"), row["label"]) for row in rows])
        labels = [by_file.get(file) or by_file.get(file.rpartition("/")[2], "") for file in files]
    elif "date" in rows[0]:
        if record is None or not times_of(record).known:
            raise DataError(f"{path}: it has dates, but the {side} fields have none. Give a row for each step.")
        by_date = _keyed(path, list(zip(_dates(path, table["date"]), table["label"], strict=True)))
        times = [(date.year, date.month, date.day, date.hour, date.minute) for date in times_of(record).dates()]
        labels = [by_date.get(time) or by_date.get(time[:3]) or by_date.get(time[:2], "") for time in times]
    elif len(rows) == steps:
        labels = [row["label"] for row in rows]
    else:
        raise DataError(
            f"{path}: it has {len(rows):,} labels, and {side} has {steps:,} steps. Give a row for each, or add a"
            " column 'date' or 'domain'."
        )
    return np.array(labels)


def _labels(path: Path, table: pd.DataFrame) -> pd.Series:
    """The column of labels. Numbers must be readable as such, or each of them would become a class."""
    texts = table["label"].map(_tidy)
    plain = plain_numbers(texts, table.attrs["separator"])
    is_text = pd.to_numeric(plain, errors="coerce").isna() & (plain != "")
    if not is_text.any():
        return plain
    if plain[~is_text].str.contains(".", regex=False).any():
        line = is_text.idxmax()
        raise DataError(f"{path}, line {line}: '{texts[line]}' is no number, unlike other labels. Mend or remove it.")
    return texts


def _dates(path: Path, texts: pd.Series) -> list[tuple[int, ...]]:
    """The parts of each date, down to its month, day or minute. One that starts with the year suits any calendar."""
    matches = [_DATE.fullmatch(re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)) for text in texts]
    dates = [tuple(int(part) for part in match.groups() if part) for match in matches if match]
    if len(dates) == len(texts) and all(1 <= date[1] <= 12 and 1 <= (*date, 1)[2] <= 31 for date in dates):
        return dates
    times = parse_times(path, texts)
    return [time.timetuple()[: 5 if ":" in text else 3] for time, text in zip(times, texts, strict=True)]


def _keyed(path: Path, pairs: list[tuple[object, str]]) -> Mapping[object, str]:
    table: dict[object, str] = {}
    for key, label in pairs:
        if table.setdefault(key, label) != label:
            raise DataError(f"{path}: {key} has two labels, '{table[key]}' and '{label}'. Keep one.")
    return table


def _tidy(label: str) -> str:
    return "" if label.strip().lower() in NO_VALUE else label.strip()
