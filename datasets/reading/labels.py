"""What is known of each step of a side: its label, as text that is empty if it has none, and its series."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pipeline.config.data import DataConfig
from pipeline.datasets.reading.domain import Domain
from pipeline.datasets.reading.packing import unpack
from pipeline.datasets.source import Timeline
from pipeline.errors import DataError, nearest_hint

SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])
_NO_LABEL = {"", "nan", "na", "n/a", "null"}
_DATE = re.compile(r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?)(?:[T ]\s*(\d\d?):(\d\d)(?::[\d.]+)?Z?)?)?")


def step_labels(config: DataConfig, side: str, timeline: Timeline, domain: Domain | None) -> np.ndarray | None:
    """`domain` is None for the built-in scenes."""
    if config.labels_file:
        return _from_table(config.labels_file, side, len(timeline.days), domain)
    name = config.labels or "label"
    if domain and (found := along_steps(domain, name)) is not None:
        return found
    if name in ("season", "month"):
        month = _months(timeline, domain)
        return SEASONS[month % 12 // 3] if name == "season" else month.astype(str)
    if config.labels:
        held = map(str, domain.catalogue.open(domain.first.pieces[0].file).variables) if domain else ()
        raise DataError(
            f"--labels: {domain.label if domain else 'the built-in scenes'} has no variable '{name}' with one value"
            f" for each step. {nearest_hint(name, [*held, 'season', 'month'])} A file's name must end in .csv."
        )
    return None


def along_steps(domain: Domain, name: str) -> np.ndarray | None:
    """The variable `name` as text, if every file has it with no dimension but those of its steps."""
    steps = domain.first.steps
    texts = np.empty(len(steps), dtype=object)
    for index in np.unique(steps.piece):
        piece = domain.first.pieces[index]
        variable = domain.catalogue.open(piece.file).variables.get(name)
        if variable is None or not set(variable.dims) <= set(piece.layout.step_dims):
            return None
        sizes = dict(zip(piece.layout.step_dims, piece.layout.step_shape, strict=True))
        values = variable.set_dims(sizes).values.ravel()
        if values.dtype.kind in "fiu":
            flags = np.atleast_1d(variable.attrs.get("flag_values", [])).tolist()
            meanings = dict(zip(flags, str(variable.attrs.get("flag_meanings", "")).split(), strict=False))
            values = np.array([meanings.get(x, f"{x:.9g}") for x in unpack(values, variable).tolist()])
        texts[steps.piece == index] = values.astype(str)[steps.local[steps.piece == index]]
    return np.array([_tidy(text) for text in texts])


def series_numbers(domain: Domain, count: int) -> np.ndarray:
    """For each of `count` steps, its series, counted in order of appearance. An image, tile or strip stands alone."""
    steps, clips = domain.first.steps, along_steps(domain, "clip")
    are_unrelated = domain.grid.kind == "moving" or along_steps(domain, "file") is not None
    if count != len(steps) or (clips is None and are_unrelated):
        return np.arange(count)
    pieces, seen, numbers = domain.first.pieces, Counter[object](), dict[object, int]()
    series = np.empty(count, dtype=int)
    for i, (piece, local, day) in enumerate(zip(steps.piece, steps.local, steps.times.days.tolist(), strict=True)):
        key = pieces[piece].members[local % len(pieces[piece].members)], None if clips is None else (piece, clips[i])
        repeat = 0 if np.isnan(day) else seen[key, day]  # members that nothing names have the same times
        seen[key, day] += 1
        series[i] = numbers.setdefault((key, repeat), len(numbers))
    return series


def _months(timeline: Timeline, domain: Domain | None) -> np.ndarray:
    if domain is None:
        return (np.datetime64("2001-01-01") + (365 * timeline.season).astype(int)).astype("M8[M]").astype(int) % 12 + 1
    if not domain.times.known:
        raise DataError(f"--labels: {domain.label} has no dates that can be decoded, and so no months or seasons.")
    return domain.times.day_numbers() // 100 % 100


def _from_table(path: Path, side: str, steps: int, domain: Domain | None) -> np.ndarray | None:
    rows = [row for row in _read_table(path) if row.get("domain", side).lower() == side]
    if not rows:
        return None
    files = along_steps(domain, "file") if domain else None
    if files is not None:
        if "file" not in rows[0]:
            raise DataError(f"{path}: images have no order. Add a column 'file', with each image's path.")
        by_file = _keyed(path, [(row["file"].replace("\\", "/"), row["label"]) for row in rows])
        labels = [by_file.get(file) or by_file.get(file.rpartition("/")[2], "") for file in files]
    elif "date" in rows[0]:
        if not (domain and domain.times.known):
            raise DataError(f"{path}: it has dates, but the {side} fields have none. Give a row for each step.")
        by_date = _keyed(path, [(_date(path, row["date"]), row["label"]) for row in rows])
        times = [(date.year, date.month, date.day, date.hour, date.minute) for date in domain.times.dates()]
        labels = [by_date.get(time) or by_date.get(time[:3]) or by_date.get(time[:2], "") for time in times]
    elif len(rows) == steps:
        labels = [row["label"] for row in rows]
    else:
        raise DataError(
            f"{path}: it has {len(rows):,} labels, and {side} has {steps:,} steps. Give a row for each, or add a"
            " column 'date' or 'domain'."
        )
    return np.array(labels)


def _read_table(path: Path) -> list[dict[str, str]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError):
        raise DataError(f"{path}: cannot read it as text. Save it as CSV in UTF-8.") from None
    text = re.sub(r"\Asep=.\r?\n", "", text).lstrip()
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    try:
        header, *lines = csv.reader(io.StringIO(text or "\n", newline=""), delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise DataError(f"{path}: cannot read this table: {error}. Save it as CSV.") from None
    aliases = {"class": "label", "time": "date", "filename": "file"}
    columns = [aliases.get(name.strip().lower(), name.strip().lower()) for name in header]
    if "label" not in columns:
        raise DataError(f"{path}: its first line must name a column 'label', but is '{delimiter.join(header)[:80]}'.")
    rows = []
    for number, line in enumerate(lines, start=2):
        if any(cell.strip() for cell in line[len(columns) :]):
            raise DataError(f"{path}, row {number}: it has more cells than the first line. Quote a label's commas.")
        if "".join(line).strip():
            row = dict(zip(columns, [*map(str.strip, line), *[""] * len(columns)], strict=False))
            if row.get("domain", "sim").lower() not in ("sim", "obs"):
                raise DataError(f"{path}, row {number}: the domain must be sim or obs, not '{row['domain']}'.")
            rows.append(row | {"label": _tidy(row["label"])})
    return rows


def _date(path: Path, text: str) -> tuple[int, ...]:
    match = _DATE.fullmatch(re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text))
    if not (match and 1 <= int(match[2]) <= 12 and 1 <= int(match[3] or 1) <= 31):
        raise DataError(f"{path}: '{text}' is no date. Write 2001-06, 2001-06-30 or 2001-06-30 12:00.")
    return tuple(int(part) for part in match.groups() if part)


def _keyed(path: Path, pairs: list[tuple[object, str]]) -> Mapping[object, str]:
    table: dict[object, str] = {}
    for key, label in pairs:
        if table.setdefault(key, label) != label:
            raise DataError(f"{path}: {key} has two labels, '{table[key]}' and '{label}'. Keep one.")
    return table


def _tidy(label: str) -> str:
    return "" if label.strip().lower() in _NO_LABEL else label.strip()
