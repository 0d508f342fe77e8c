"""Which step follows which. A series is an ensemble member, or a clip; steps of different series are unrelated."""

import numpy as np

SLACK = 0.25  # of a time step, because months differ in length
COARSEN_IN_TIME = (
    "Bring the finer one to the other's steps first: with `cdo daymean` for states and rates, but with `cdo daysum` for"
    " amounts, such as rain in mm"
)


def usual_gap(gaps: np.ndarray) -> float:
    """The lower median of the gaps above zero. NaN if there is none."""
    return float(np.quantile(gaps[gaps > 0], 0.5, method="lower")) if (gaps > 0).any() else np.nan


def succession(days: np.ndarray, series: np.ndarray, empty: np.ndarray | None = None) -> tuple[np.ndarray, float]:
    """Each step's successor, or -1, and the time step in days. A step that is `empty` is a gap too."""
    order = np.argsort(series, kind="stable")
    follows, gaps = np.diff(series[order]) == 0, np.diff(days[order])
    time_step = usual_gap(gaps[follows])
    if np.isfinite(days).all():
        follows &= np.abs(gaps - time_step) < SLACK * time_step
    if empty is not None:
        follows &= ~(empty[order[:-1]] | empty[order[1:]])
    successors = np.full(len(days), -1)
    successors[order[:-1][follows]] = order[1:][follows]
    return successors, time_step


def clip_steps(successors: np.ndarray, length: int) -> np.ndarray:
    """Every window of `length` consecutive steps, as (clips, length)."""
    clips = np.arange(len(successors))[:, None]
    while clips.shape[1] < length and len(clips):
        following = successors[clips[:, -1]]
        clips = np.column_stack([clips, following])[following >= 0]
    return clips.reshape(-1, length)


def regular_step(days: np.ndarray) -> float:
    """The days between steps where none is missing, which may be the lesser part of a record. NaN for one date."""
    gaps = np.diff(np.unique(days))
    return float(np.quantile(gaps, 0.1, method="lower")) if len(gaps) else np.nan


def are_alike(step: float, other: float) -> bool:
    return abs(step - other) < SLACK * max(step, other)


def step_text(days: float) -> str:
    if 27 < days < 32:
        return "1 month"
    count, unit = (days, "day") if days >= 1 else (days * 24, "hour") if days * 24 > 0.99 else (days * 1440, "minute")
    return f"{count:.3g} {unit}" + "s" * (f"{count:.3g}" != "1")


def members(days: np.ndarray) -> np.ndarray:
    """Each step's rank among those of its date. The members of an ensemble come in the same order on every date."""
    order = np.argsort(days, kind="stable")
    ranks = np.empty(len(days), dtype=int)
    ranks[order] = np.arange(len(days)) - np.searchsorted(days[order], days[order])
    return ranks


def adjacent_steps(days: np.ndarray, time_step: float) -> tuple[np.ndarray, np.ndarray]:
    """For each step, the one a time step before it and the one after it, or itself where there is none."""
    member = members(days)
    order = np.lexsort((days, member))
    follows = (np.diff(member[order]) == 0) & (np.abs(np.diff(days[order]) - time_step) < SLACK * time_step)
    before, after = np.arange(len(days)), np.arange(len(days))
    before[order[1:][follows]], after[order[:-1][follows]] = order[:-1][follows], order[1:][follows]
    return before, after
