"""Which step follows which. A series is an ensemble member, or a clip; steps of different series are unrelated."""

import numpy as np

SLACK = 0.25  # of a time step, because months differ in length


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
    """(clips, length): every window of consecutive steps."""
    clips = np.arange(len(successors))[:, None]
    while clips.shape[1] < length and len(clips):
        following = successors[clips[:, -1]]
        clips = np.column_stack([clips, following])[following >= 0]
    return clips.reshape(-1, length)
