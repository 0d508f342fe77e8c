"""CSV files as people and spreadsheets save them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.errors import DataError

MOST_BYTES = 2**28
MOST_TITLE_LINES = 50
NO_VALUE = {"", "nan", "na", "n/a", "null"}
_ZONE = r"(?<=\d:\d\d)(\.\d+)?\s*(Z|(UTC|GMT)?\s*[-+]\d\d(:?\d\d)?)$"


def read_table(path: Path, columns: Mapping[str, str], wanted: str) -> pd.DataFrame:
    """A table's cells as text. `columns` has a pattern for each name, and the header is the first line with `wanted`.

    The index holds the numbers of the lines, and `attrs` the separator.
    """
    try:
        if path.stat().st_size > MOST_BYTES:
            raise DataError(f"{path}: a table may have up to {MOST_BYTES // 2**20} MiB. Save it as NetCDF.")
        with path.open(encoding="utf-8-sig") as file:
            lines = [file.readline() for _ in range(MOST_TITLE_LINES)]
        for title, line in enumerate(lines):
            separator = max(",;\t", key=line.count)
            if pd.Index(line.split(separator)).str.strip('" \n').str.fullmatch(columns[wanted], case=False).any():
                options = {"dtype": str, "na_filter": False, "skipinitialspace": True, "skip_blank_lines": False}
                cells = pd.read_csv(path, sep=separator, skiprows=title, header=None, encoding="utf-8-sig", **options)
                break
        else:
            raise DataError(f"{path}: its first line must name a column '{wanted}', but is '{lines[0].strip()[:80]}'.")
    except (OSError, UnicodeDecodeError):
        raise DataError(f"{path}: cannot read it as text. Save it as CSV in UTF-8.") from None
    except pd.errors.ParserError as error:
        raise DataError(
            f"{path}: a row has more cells than the header, or an open quote ({str(error).strip()}). Quote its commas."
        ) from None
    cells = cells.apply(lambda column: column.str.strip()).set_axis(cells.index + title + 1)
    header = cells.iloc[0]
    for name, pattern in columns.items():
        header = header.mask(header.str.fullmatch(pattern, case=False), name)
    if len(repeated := header[header.duplicated() & (header != "")]):
        raise DataError(f"{path}: two columns stand for '{repeated.iloc[0]}'. Rename or remove one.")
    table = cells.iloc[1:].set_axis(list(header), axis=1).loc[(cells.iloc[1:] != "").any(axis=1), list(header != "")]
    if table.empty:
        raise DataError(f"{path}: it has no rows below its header. Check that it is the right file.")
    table.attrs["separator"] = separator
    return table


def plain_numbers(cells: pd.Series, separator: str) -> pd.Series:
    """A column's text, with its numbers spelled as Python reads them."""
    texts = cells.str.normalize("NFKC").str.replace("−", "-")
    is_grouped = texts.str.fullmatch(r"-?\d{1,3}((,\d{3})+\.|(\.\d{3})+,|( \d{3})+[.,])\d+")
    texts = texts.mask(is_grouped, texts[is_grouped].str.replace(r"[ ,.](?=.*[.,])", "", regex=True))
    # Among decimal points, a comma may stand for either.
    has_decimal_commas = separator != "," and not texts.str.contains(".", regex=False).any()
    return texts.str.replace(",", ".") if has_decimal_commas else texts


def parse_times(path: Path, texts: pd.Series) -> pd.Series:
    """A column's times. Daily ones keep their local dates, and shorter steps are in UTC, as a model's are."""
    local = texts.str.replace(_ZONE, "", regex=True)
    times = _in_utc(path, local)
    is_daily = not (np.diff(np.unique(times)) < np.timedelta64(20, "h")).any()
    return times if is_daily or local.equals(texts) else _in_utc(path, texts)


def _in_utc(path: Path, texts: pd.Series) -> pd.Series:
    """Parse dates that start with the year, or with the day or the month if only one of those fits every row."""
    plain = texts.str.replace(r"^(\d\d?)[./-](\d\d?)[./-](\d{4})", r"\3-\1-\2", regex=True)
    swapped = texts.str.replace(r"^(\d\d?)[./-](\d\d?)[./-](\d{4})", r"\3-\2-\1", regex=True)
    readings = [pd.to_datetime(each, format="ISO8601", errors="coerce", utc=True) for each in (plain, swapped)]
    in_words = texts.where(texts.str.fullmatch(r"(\d\d?\W+[a-z]{3,}|[a-z]{3,}\W+\d\d?)\W+\d{4}\b.*", case=False))
    readings = [each.fillna(pd.to_datetime(in_words, format="mixed", errors="coerce", utc=True)) for each in readings]
    best, other = sorted(readings, key=lambda times: times.isna().sum())
    if (is_unread := best.isna() | texts.str.fullmatch(r"\d{1,7}")).any():
        line = is_unread.idxmax()
        raise DataError(f"{path}, line {line}: '{texts[line]}' is no date. Write 2001-06-30 or 2001-06-30 12:00.")
    if other.notna().all() and not best.equals(other):
        raise DataError(
            f"{path}: in dates like {texts.iloc[-1]}, either the day or the month is first. Write 2001-06-30."
        )
    return best.dt.tz_localize(None).rename("time")
