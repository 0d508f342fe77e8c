"""Deal blocks of time out to training, validation and test, so that each spans the period."""

from collections.abc import Mapping

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.datasets.succession import regular_step

SPLITS = ("train", "validation", "test")
UNUSED = len(SPLITS)  # in place of a split's index: a step of a year that only one side has
FOLDS = ("first fold", "second fold")  # of cross-validation: a model learns from one, and is scored on the other
# The fold of each of eight blocks of years. Under a trend, neither fold of any of these dealings is the warmer.
DEALINGS = np.array([list(map(int, each)) for each in ("01100110", "01101001", "01011010", "00111100")])
FEWEST_YEARS = 5  # of a shorter record, two held-out years would leave too little to learn from
CLIMATE_YEARS, CLIMATE_STEPS = 2, 100
SEASONAL_GAP = 0.12  # of a year; longer than a month, so that monthly data have none
_GOLDEN = (5**0.5 - 1) / 2


def split_steps(
    steps: int, blocks: int, validation_share: float, test_share: float, fold: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Each step's block and the index of its split, for at least three steps. All folds have the same test steps."""
    blocks = min(blocks, steps)
    validation = int(np.clip(round(blocks * validation_share), 1, blocks - 2))
    test = int(np.clip(round(blocks * test_share), 1, blocks - 1 - validation))
    # Multiples of the golden ratio are evenly spread yet never periodic, so no split locks on to one season.
    order = np.argsort((np.arange(blocks) * _GOLDEN + 0.5) % 1)
    split_of_block = np.zeros(blocks, dtype="i1")
    split_of_block[np.roll(order[: blocks - test], -fold * validation)[:validation]] = SPLITS.index("validation")
    split_of_block[order[blocks - test :]] = SPLITS.index("test")
    block = np.arange(steps) * blocks // steps
    return block, split_of_block[block]


def year_numbers(timeline: Timeline) -> np.ndarray:
    """Each step's year, counted from the first. In a record of winters, a year begins in summer."""
    season = timeline.season
    covered = np.unique(season)
    gaps = np.diff(covered, append=covered[0] + 1)
    new_year = (covered + gaps / 2)[gaps.argmax()] % 1 if gaps.max() > SEASONAL_GAP else 0
    # Rounding from step to step serves every calendar.
    years = np.r_[0, np.cumsum(np.round(np.diff(timeline.days) / 365.25 - np.diff(season)))]
    numbers = np.floor(years + season - new_year).astype(int)
    return numbers - numbers.min()


def folds_of(timelines: Mapping[str, Timeline], dealing: int = 0) -> dict[str, np.ndarray]:
    """For each step of each domain, the index of its fold. Blocks of whole years are dealt to the two folds."""
    years = {}
    for domain, timeline in timelines.items():
        numbers = year_numbers(timeline)
        years[domain] = numbers + (timeline.years() - numbers).max()  # a winter belongs to the year of its January
    distinct = {domain: np.unique(each) for domain, each in years.items()}
    shared = np.array(sorted(set.intersection(*map(set, distinct.values()))))
    folds = {}
    for domain, own in distinct.items():
        dealt = shared if 2 * len(shared) > max(map(len, distinct.values())) else own
        blocks = min(DEALINGS.shape[1], len(dealt))
        block = dealt.searchsorted(years[domain]).clip(max=len(dealt) - 1) * blocks // len(dealt)
        folds[domain] = DEALINGS[dealing % len(DEALINGS) if blocks > 2 else 0, block]
    return folds


def years_of_data(timeline: Timeline) -> float:
    """How many years a record spans, where a year is only the seasons that it covers. Short gaps count as data."""
    order = np.argsort(timeline.days, kind="stable")
    days, season = timeline.days[order], np.unique(timeline.season)
    if np.isnan(step := regular_step(days)):
        return 0.0
    longest = max(SEASONAL_GAP * 365.25, 2 * step)
    gaps, in_year = np.diff(days), np.diff(season, append=season[0] + 1) * 365.25
    spanned, covered = (np.where(each > longest, step, each).sum() for each in (gaps, in_year))
    return float((spanned + step) / covered)


def is_a_climate(timeline: Timeline) -> bool:
    """Whether a record is long enough to have distributions of its own in each cell and season."""
    return len(timeline.days) >= CLIMATE_STEPS and round(years_of_data(timeline), 1) >= CLIMATE_YEARS


def whole_years(timeline: Timeline, fewest: int = FEWEST_YEARS) -> np.ndarray | None:
    """For each step, the year that it is dealt out with. None if there are too few."""
    if not timeline.is_dated:
        return None
    _, years, counts = np.unique(year_numbers(timeline), return_inverse=True, return_counts=True)
    # A stub, such as a last December, is no split of its own. It goes with the year before it, or the first.
    is_whole = counts >= np.median(counts) / 2
    return (np.cumsum(is_whole) - 1).clip(min=0)[years] if is_whole.sum() >= fewest else None


def with_held_out(timeline: Timeline, held_out: np.ndarray, validation_share: float, test_share: float) -> np.ndarray:
    """Each step's split. Those `held_out` go to validation and test in turns, by years or else in eighths."""
    own = timeline.take(np.flatnonzero(held_out))
    if (units := whole_years(own, fewest=2)) is None:
        units = np.unique(np.arange(len(own.days)) * 8 // len(own.days), return_inverse=True)[1]
    count = units.max() + 1
    tests = np.clip(round(count * test_share / (validation_share + test_share)), 1, count - 1)
    is_test = np.diff(np.arange(count + 1) * tests // count) > 0
    split = np.zeros(len(held_out), dtype="i1")
    split[held_out] = np.where(is_test[units], SPLITS.index("test"), SPLITS.index("validation"))
    return split


def with_given(dealt: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Keep the validation and test steps that the data name. A split that they lack is dealt from the rest."""
    held_out = [index for index, name in enumerate(SPLITS) if index and name in given]
    split = np.where(np.isin(dealt, held_out), 0, dealt)
    for index in held_out:
        split[given == SPLITS[index]] = index
    return split
