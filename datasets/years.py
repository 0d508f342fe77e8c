"""The years in which a simulation is compared with observations. In any others, its warming would pass for bias."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.datasets.splits import FEWEST_YEARS, is_a_climate
from pipeline.errors import DataError

LONGEST_BRIDGE = 10  # years by which a simulation's trend is extended, and within which a year is near another
MOST_BRIDGING_YEARS = 30  # of each side


@dataclass(frozen=True)
class YearMatch:
    """Which steps of each side are learned from.

    They are the "common" months, or if there are too few of those, the nearest years, which are "bridged" by the
    simulation's trend. A record that is too short to show a climate is taken "whole".
    """

    kind: Literal["common", "bridged", "whole"]
    steps: dict[str, np.ndarray]  # a mask for each domain


def match_years(timelines: Mapping[str, Timeline], files: Mapping[str, str]) -> YearMatch:
    """Choose the steps in which the two sides are compared. Sides that lie too far apart are refused."""
    if not all(map(is_a_climate, timelines.values())):
        return YearMatch("whole", {domain: np.ones(len(times.days), bool) for domain, times in timelines.items()})
    years = {domain: times.years() for domain, times in timelines.items()}
    months = {domain: years[domain] * 12 + times.months() - 1 for domain, times in timelines.items()}
    common, shorter = np.intersect1d(*months.values()), min(len(np.unique(each)) for each in years.values())
    if len(np.unique(common // 12)) >= min(FEWEST_YEARS, shorter / 2):
        return YearMatch("common", {domain: np.isin(each, common) for domain, each in months.items()})
    sim, obs = np.unique(years["sim"]), np.unique(years["obs"])
    if max(obs[0] - sim[-1], sim[0] - obs[-1]) > LONGEST_BRIDGE:
        raise DataError(
            f"{files['sim']} has the years {span(sim)}, and {files['obs']} has {span(obs)}. The change of climate"
            " between them would be taken for bias. Give a simulation that has observed years, such as the historical"
            " run, and check --period, --sim-period and --obs-period."
        )
    nearest = {"sim": _nearest(sim, obs.mean()), "obs": _nearest(obs, obs.mean().clip(sim[0], sim[-1]))}
    return YearMatch("bridged", {domain: np.isin(years[domain], nearest[domain]) for domain in timelines})


def span(years: np.ndarray) -> str:
    return f"{years.min()}-{years.max()}"


def _nearest(years: np.ndarray, middle: float) -> np.ndarray:
    """The years next to `middle`, from both sides of it as far as there are any."""
    places = np.arange(len(years)) - np.searchsorted(years, middle) + 0.5
    return years[np.argsort(np.abs(places), kind="stable")[:MOST_BRIDGING_YEARS]]
