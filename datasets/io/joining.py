"""Put the steps of many files in order of time, and find those that several variables share.

A variable's steps are a table with the columns `days`, `member`, `part` and `place`, the last being the step's number
within its part. The index is the step's number in all the parts, one after the other.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from pipeline.config.reading import Duplicates
from pipeline.datasets.io.files import FilePart, NotOneSeries
from pipeline.datasets.io.times import Times

_GREGORIAN = {"standard", "proleptic_gregorian"}


def in_order(parts: Sequence[FilePart], duplicates: Duplicates, notes: list[str]) -> pd.DataFrame:
    """The table of one variable's steps, sorted by time and member."""
    columns = [(p.times.days.repeat(len(p.members)), np.tile(p.members, len(p.times.days))) for p in parts]
    days, members = map(np.concatenate, zip(*columns, strict=True))
    steps = pd.DataFrame({"days": days, "member": np.unique(members, return_inverse=True)[1]})
    steps["part"] = np.arange(len(parts)).repeat([len(own) for own, _ in columns])
    steps["place"], first = steps.groupby("part").cumcount(), parts[0].times
    if not np.isfinite(days).all():
        return _undated(parts, steps, notes).assign(days=np.nan)
    for part in parts:
        if len(calendars := {part.times.calendar, first.calendar}) > 1 and calendars != _GREGORIAN:
            raise NotOneSeries(
                f"{part.file} has the {part.times.calendar} calendar, but {parts[0].file} has {first.calendar}."
                " The files of one side must share a calendar. Name fewer files."
            )
    steps = steps.assign(second=np.round(days * 86400)).sort_values(["second", "member"], kind="stable")
    repeated = steps.duplicated(["second", "member"]).to_numpy()
    if duplicates == "refuse":
        _refuse_overlap(parts, steps, repeated)
    if duplicates == "first" and repeated.any():
        notes.append(f"left out {repeated.sum()} steps of '{parts[0].name}' whose times occur twice")
        steps = steps[~repeated]
    return steps.assign(days=replace(first, days=steps["days"].to_numpy()).centred().days)


def _undated(parts: Sequence[FilePart], steps: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Steps without dates, in the order of their files' stored times if those do not overlap."""
    stored = [part.dataset[part.layout.time].values for part in parts if part.layout.time]
    spans = [(float(each.min()), float(each.max())) for each in stored if each.dtype.kind in "fiu"]
    if len(spans) == len(parts) and all(early[1] < late[0] for early, late in pairwise(sorted(spans))):
        return steps.iloc[np.argsort(np.array(spans)[steps["part"], 0], kind="stable")]
    if len(parts) > 1:
        undated = next(part.file for part in parts if not part.times.known)
        notes.append(f"{undated} has no dates that can be decoded, so files are taken in the order of their names")
    return steps


def _refuse_overlap(parts: Sequence[FilePart], steps: pd.DataFrame, repeated: np.ndarray) -> None:
    name = parts[0].name
    if repeated.any():
        files = " and ".join(parts[i].file for i in steps["part"].iloc[repeated.argmax() - 1 :].iloc[:2].unique())
        raise NotOneSeries(
            f"{files}: duplicate times: {repeated.sum()} steps of '{name}' overlap with others, within"
            f" {Times(steps['days'].to_numpy()[repeated], parts[0].times.calendar).span()}. Remove the overlap, or give"
            " --duplicate-times first to keep the first of each, or all if they are ensemble members."
        )
    for _, own in steps.groupby("member")["part"] if len(parts) > 1 else ():
        visits = own[own.diff() != 0]
        if visits.duplicated().any():
            again = visits[visits.duplicated()].iloc[0]
            raise NotOneSeries(
                f"{parts[again].file} and {parts[visits.iloc[list(visits).index(again) + 1]].file}: the periods of"
                f" '{name}' overlap. If the files belong together, such as a file for each season, give"
                " --duplicate-times all."
            )


def shared(variables: Sequence[pd.DataFrame]) -> list[pd.DataFrame] | None:
    """The steps of each variable that all the others have too. None if there are none, or if that cannot be told."""
    days = [steps["days"].to_numpy() for steps in variables]
    dated = all(np.isfinite(each).all() for each in days)
    if len(set(map(len, days))) == 1:
        # Daily means and daily extremes are often stamped at different hours of their day.
        slack = 0.51 * np.diff(np.unique(days[0])).min(initial=np.inf if np.ptp(days[0]) > 0 else 1)
        if not dated or all((np.abs(each - days[0]) <= slack).all() for each in days):
            return list(variables)
    minutes = [pd.Series(np.round(each * 1440)) for each in days] if dated else []
    keys = [pd.MultiIndex.from_arrays([each, each.groupby(each).cumcount()]) for each in minutes]
    kept = [np.all([own.isin(other) for other in keys], axis=0) for own in keys]
    return [steps[mask] for steps, mask in zip(variables, kept, strict=True)] if kept and kept[0].any() else None
