"""Score adjusted daily fields on what impact models integrate, which correlations between pairs do not settle.

The files are those of local_referee.py, and the summaries are formed as they are there.
  areal      area_V     earth mover's distance of the daily mean over the cells, by season
             extent_V   the same for the share of cells in their highest tenth; wetarea, for the share that is wet
             joint_V    mean error of the chance that a cell is in its highest twentieth, given that another is
  slow       swingN_V   mean error of the log of the standard deviation of N-day means, for 5 and 30 days
             peak_V     mean error of the 99th percentile of 5-day means
             run_V      mean error of the share of the highest tenth that comes in runs of three days or more
             longest    mean error of the log of a year's longest dry spell
  compound   corner     mean error of the share of days on which two variables are both in an outer quarter
"""

from itertools import combinations, product

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import label
from scipy.stats import rankdata

from benchmarks.local_referee import WET, rms

LEVELS = np.linspace(0.005, 0.995, 100)


class Daily:
    """One file, with each variable as (time, cell) over the cells in `keep`."""

    def __init__(self, data: xr.Dataset, names: list[str], keep: np.ndarray) -> None:
        dates = data.indexes["time"]
        self.day, self.season = (dates - dates[0]).days.values, dates.month.values % 12 // 3
        self.year = dates.year.values + (dates.month.values == 12)
        self.values = {name: data[name].values[:, keep].astype("f8") for name in names}
        self.anomalies, self.ranks = ({name: each.copy() for name, each in self.values.items()} for _ in range(2))
        for (name, values), month in product(self.values.items(), set(dates.month)):
            own = values[days := dates.month == month]
            self.anomalies[name][days] = own - own.mean(axis=0)
            self.ranks[name][days] = (rankdata(own, axis=0) - 0.5) / len(own)

    def running_means(self, values: np.ndarray, days: int) -> np.ndarray:
        has_no_gap = np.ptp(sliding_window_view(self.day, days), axis=1) < days
        return sliding_window_view(values, days, axis=0).mean(axis=-1)[has_no_gap]

    def spells(self, holds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each day, the length of its spell, and the days of it up to that day. Both are zero outside a spell."""
        calendar = np.zeros((self.day[-1] + 1, holds.shape[1]), bool)
        calendar[self.day] = holds
        spell = label(calendar, [[0, 1, 0]] * 3)[0]
        count = calendar.cumsum(axis=0)
        so_far = count - np.maximum.accumulate(count * ~calendar)
        return (np.bincount(spell.ravel())[spell] * calendar)[self.day], so_far[self.day]

    def mean_yearly_maximum(self, values: np.ndarray) -> np.ndarray:
        years = [values[self.year == year] for year in np.unique(self.year)]
        usual = np.median([len(each) for each in years])
        return np.mean([each.max(axis=0) for each in years if len(each) > 0.8 * usual], axis=0)

    def statistics(self) -> dict[str, np.ndarray]:
        found, quarters = {}, []
        for name, values in self.values.items():
            ranks, area = self.ranks[name], values.mean(axis=1)
            high, highest = ranks > 0.9, 1.0 * (ranks > 0.95)
            found |= {
                f"area_{name}": np.array([np.quantile(area[self.season == s], LEVELS) for s in np.unique(self.season)]),
                f"extent_{name}": np.quantile(high.mean(axis=1), LEVELS),
                f"joint_{name}": highest.T @ highest / highest.sum(axis=0).clip(min=1),
                f"swing5_{name}": np.log(self.running_means(self.anomalies[name], 5).std(axis=0)),
                f"swing30_{name}": np.log(self.running_means(self.anomalies[name], 30).std(axis=0)),
                f"peak_{name}": np.quantile(self.running_means(values, 5), 0.99, axis=0),
                f"run_{name}": (self.spells(high)[0] >= 3).sum(axis=0) / high.sum(axis=0).clip(min=1),
            }
            quarters.append((values < WET if name == "pr" else ranks < 0.25, ranks > 0.75))
        is_dry = self.values["pr"] < WET
        corners = [one & other for pair in combinations(quarters, 2) for one, other in product(*pair)]
        return found | {
            "wetarea": np.quantile(1 - is_dry.mean(axis=1), LEVELS),
            "longest": np.log(self.mean_yearly_maximum(self.spells(is_dry)[1])),
            "corner": np.mean(corners, axis=1),
        }

    def extremes(self) -> dict[str, np.ndarray]:
        rain, (cold, warm) = self.values["pr"], np.quantile(self.anomalies["tas"], [0.02, 0.98], axis=0)
        return {"low_tas": cold, "high_tas": warm, "high_pr": np.quantile(rain, 0.98, axis=0)}


def impact_errors(obs: xr.Dataset, adjusted: xr.Dataset) -> dict[str, float]:
    wanted, found = (each.statistics() for each in _daily(obs, obs, adjusted))
    return {key: float(np.abs(found[key] - wanted[key]).mean()) for key in wanted}


def change_errors(obs: xr.Dataset, *simulated_then_adjusted: xr.Dataset) -> dict[str, float]:
    """The RMS over cells of what a method did to the change of extremes, in K or points. Each past has a future."""
    past, future, new_past, new_future = (each.extremes() for each in _daily(obs, *simulated_then_adjusted))

    def change(key: str, before: dict, after: dict) -> np.ndarray:
        return 100 * after[key] / before[key] if key.endswith("_pr") else after[key] - before[key]

    return {f"change_{key}": rms(change(key, new_past, new_future) - change(key, past, future)) for key in past}


def _daily(obs: xr.Dataset, *files: xr.Dataset) -> list[Daily]:
    keep = obs.to_dataarray().notnull().all(["time", "variable"]).values
    return [Daily(each, list(obs.data_vars), keep) for each in files]
