"""Score adapted daily fields place by place, as an impact study would, sharing no code with the product.

All files have the same cells, names and units, with time first. A variable `pr` is
in mm/day. Each score is an error, so 0 is perfect:
  cell_V    earth mover's distance of a cell's values in one season, averaged over cells and seasons
  mean_V    RMS over cells and seasons of the error of the mean
  high_V    the same for the 98th percentile
  space_V   mean error of the rank correlation between two cells, after the monthly means are taken out
  grain_V   mean absolute log ratio of the variogram of those anomalies, at 1, 2 and 4 cells
  lag_V     mean error of a cell's rank correlation from one day to the next
  cross     mean error of the rank correlation between two variables in a cell
  wet       RMS error of a cell's share of days with 1 mm or more
  dry       RMS error of a cell's mean dry spell, in days
  signal_V  RMS over cells of what the translation did to the simulated change of the mean; for pr, in % of the mean
But for the guards, where 1 is the input's weather:
  kept_V    correlation of the daily area means of input and output, after the monthly means are taken out
  local_V   the rank correlation of input and output in a cell, likewise, averaged over cells

The floor is the training years' observations, offered as the translation of the test years.
Two summaries are geometric means of error over floor, so 1 is as good as a second sample:
  marginals    cell_, mean_, high_ and wet
  dependence   space_, grain_, lag_, cross and dry
An error counts as at least half the floor's, so that luck on one score cannot pay for a fault on another. A floor
counts as at least its NEGLIGIBLE value, because with few cells it can be near zero by chance.
`kept` and `local` are the lowest over the variables.
"""

from itertools import combinations

import numpy as np
import xarray as xr
from scipy.stats import rankdata

SUMMARIES = {
    "marginals": ("cell", "mean", "high", "wet"),
    "dependence": ("space", "grain", "lag", "cross", "dry"),
    "areal": ("area", "extent", "wetarea", "joint"),  # these three are of impact_referee.py
    "slow": ("swing5", "swing30", "peak", "run", "longest"),
    "compound": ("corner",),
}
NEGLIGIBLE = {"space": 0.02, "lag": 0.02, "cross": 0.02, "grain": 0.05, "dry": 0.15, "extent": 0.005, "joint": 0.01}
NEGLIGIBLE |= {"wetarea": 0.01, "corner": 0.005, "swing5": 0.03, "swing30": 0.05, "run": 0.02}
LEVELS = (np.arange(200) + 0.5) / 200
WET = 1.0


class Series:
    """One variable of one file, as (time, cell) over the cells in `keep`."""

    def __init__(self, field: xr.DataArray, keep: np.ndarray) -> None:
        month = field["time"].dt.month.values
        self.season = month % 12 // 3
        self.follows = np.diff(field["time"].values) < np.timedelta64(36, "h")
        self.values = field.values.astype("f8")[:, keep]
        if not np.isfinite(self.values).all():
            raise SystemExit(f"{field.name}: missing values in cells that were observed")
        self.maps = field.values.astype("f8")
        self.ranks = rankdata(self.values, axis=0)
        for m in np.unique(month):
            for array in (self.maps, self.ranks):
                array[month == m] -= array[month == m].mean(axis=0)
        self.area_mean = self.maps[:, keep].mean(axis=1)
        self.maps[:, ~keep] = np.nan

    def by_season(self, statistic) -> np.ndarray:
        return np.stack([statistic(self.values[self.season == s]) for s in np.unique(self.season)])

    def lag(self) -> np.ndarray:
        return correlation(self.ranks[:-1][self.follows], self.ranks[1:][self.follows])

    def variogram(self) -> np.ndarray:
        maps = (self.maps, self.maps.swapaxes(1, 2))
        return np.log([np.nanmean((m[:, d:] - m[:, :-d]) ** 2) for m in maps for d in (1, 2, 4)])

    def dry_spell(self) -> np.ndarray:
        dry = self.values < WET
        goes_on = dry[1:] & dry[:-1] & self.follows[:, None]
        return dry.sum(axis=0) / np.maximum(dry.sum(axis=0) - goes_on.sum(axis=0), 1)


def correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = a - a.mean(axis=0), b - b.mean(axis=0)
    return (a * b).sum(axis=0) / np.sqrt((a * a).sum(axis=0) * (b * b).sum(axis=0))


def rms(error: np.ndarray) -> float:
    return float(np.sqrt(np.mean(error**2)))


def score(sim: xr.Dataset, obs: xr.Dataset, adapted: xr.Dataset, future: list[xr.Dataset] | None = None) -> dict:
    names = list(obs.data_vars)
    keep = obs.to_dataarray().notnull().all(["time", "variable"]).values
    series = {name: [Series(data[name], keep) for data in (sim, obs, adapted)] for name in names}
    result = {}
    for name, (s, o, a) in series.items():

        def error(statistic, o=o, a=a):
            return a.by_season(statistic) - o.by_season(statistic)

        result[f"cell_{name}"] = np.abs(error(lambda x: np.quantile(x, LEVELS, axis=0))).mean()
        result[f"mean_{name}"] = rms(error(lambda x: x.mean(axis=0)))
        result[f"high_{name}"] = rms(error(lambda x: np.quantile(x, 0.98, axis=0)))
        result[f"space_{name}"] = np.abs(np.corrcoef(a.ranks.T) - np.corrcoef(o.ranks.T)).mean()
        if keep.ndim == 2 and min(keep.shape) > 4:
            result[f"grain_{name}"] = np.abs(a.variogram() - o.variogram()).mean()
        result[f"lag_{name}"] = np.abs(a.lag() - o.lag()).mean()
        result[f"kept_{name}"] = correlation(s.area_mean, a.area_mean)
        result[f"local_{name}"] = correlation(s.ranks, a.ranks).mean()
        if name == "pr":
            result["wet"] = rms(error(lambda x: (x >= WET).mean(axis=0)))
            result["dry"] = rms(a.dry_spell() - o.dry_spell())
        if future:
            before = [x.values.mean(axis=0) for x in (s, a)]
            after = [data[name].values[:, keep].mean(axis=0, dtype="f8") for data in future]
            raw, kept = (100 * y / x if name == "pr" else y - x for x, y in zip(before, after, strict=True))
            result[f"signal_{name}"] = rms(kept - raw)
    if len(names) > 1:
        result["cross"] = np.mean(
            [
                np.abs(correlation(x[2].ranks, y[2].ranks) - correlation(x[1].ranks, y[1].ranks)).mean()
                for x, y in combinations(series.values(), 2)
            ]
        )
    return {key: round(float(value), 4) for key, value in result.items()}


def summarised(errors: dict, floor: dict) -> dict:
    summary = {}
    for title, kinds in SUMMARIES.items():
        keys = [(key, kind) for key in floor if (kind := key.split("_")[0]) in kinds]
        ratios = [max(errors[key] / max(floor[key], NEGLIGIBLE.get(kind, 0)), 0.5) for key, kind in keys]
        if ratios:
            summary[title] = round(float(np.exp(np.log(ratios).mean())), 3)
    for guard in ("kept", "local"):
        summary[guard] = min(value for key, value in errors.items() if key.startswith(f"{guard}_"))
    return {**summary, **errors}
