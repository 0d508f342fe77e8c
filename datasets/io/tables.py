"""CSV files as people and spreadsheets save them."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from pipeline.errors import DataError

MOST_BYTES = 2**28
MOST_TITLE_LINES = 50
NO_VALUE = {"", "nan", "na", "n/a", "null"}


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
    table.attrs["separator"] = separator
    return table
