"""Bring the contents of a model file of an earlier format to today's, so that all models take one path."""

import re
from typing import Any

import numpy as np

from pipeline.datasets.transforms import Transforms


def converted(contents: dict[str, Any]) -> dict[str, Any]:
    if contents["format"] > 2 or "local" not in contents:  # format 1 has no tables by place
        return contents
    sides = Transforms.from_plain(contents["transforms"]).schema.sides
    years = {domain: [int(year) for year in re.findall(r"\d+", side.period)] for domain, side in sides.items()}
    for entries in (contents, contents.get("held_out", {})):
        if "local" in entries:
            entries["local"] = _tables(entries["local"], years)
    return contents


def _tables(local: dict[str, Any], years: dict[str, list[int]]) -> dict[str, Any]:
    """Format 2 has the same arrays, but no trends, and one set of seasons, in thirds of a month, for all cells."""
    scores = local["scores"]
    known, thirds = np.asarray(scores["known"]), np.asarray(scores["covered"]).reshape(12, 3)
    # A day or two of a month may lie in the third next to it.
    months = thirds[:, 1] if scores["time_step"] < 10 else thirds.any(axis=1) | np.roll(thirds[:, 2], 1)
    return {
        "ranges": local["ranges"],
        "windows": scores["atlases"]["sim"]["windows"],
        "arrays": {domain: atlas["sheets"] for domain, atlas in scores["atlases"].items()},
        "learned": months[:, None, None, None] & known,
        "known": known,
        "positions": scores["positions"],
        "time_step": scores["time_step"],
        "by_month": False,
        "years": years,
        "record_years": min(last - first for first, last in years.values()),
        "trend_start": 0,
    }
