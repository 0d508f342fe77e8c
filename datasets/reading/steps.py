"""Put the steps of many files in order of time, and find those that several variables share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from pipeline.config.reading import Duplicates
from pipeline.datasets.reading.pieces import NotOneSeries, Piece
from pipeline.datasets.reading.times import Times

_GREGORIAN = {"standard", "proleptic_gregorian"}


@dataclass(frozen=True)
class Steps:
    piece: np.ndarray  # for each step, the piece that holds it
    local: np.ndarray  # and where it is in that piece
    times: Times

    def __len__(self) -> int:
        return len(self.piece)

    def take(self, steps: np.ndarray) -> "Steps":
        return Steps(self.piece[steps], self.local[steps], self.times.take(steps))

    def keys(self) -> np.ndarray:
        """The minute of each step, and its rank among the steps of that minute, as one number."""
        minutes = np.round(self.times.days * 1440).astype("i8")
        return minutes * 2**24 + np.arange(len(self)) - np.searchsorted(minutes, minutes)


def arrange(pieces: Sequence[Piece], duplicates: Duplicates, notes: list[str]) -> Steps:
    counts = [len(piece.times.days) * len(piece.members) for piece in pieces]
    days = np.concatenate([piece.times.days.repeat(len(piece.members)) for piece in pieces])
    steps = Steps(
        np.arange(len(pieces)).repeat(counts),
        np.concatenate([np.arange(count) for count in counts]),
        replace(pieces[0].times, days=days),
    )
    if not steps.times.known:
        return _undated(pieces, steps, notes)
    for piece in pieces:
        if len(calendars := {piece.times.calendar, steps.times.calendar}) > 1 and calendars != _GREGORIAN:
            raise NotOneSeries(
                f"{piece.file} has the {piece.times.calendar} calendar, but {pieces[0].file} has"
                f" {steps.times.calendar}. The files of one side must share a calendar. Name fewer files."
            )
    labels = {label: index for index, label in enumerate(sorted({m for piece in pieces for m in piece.members}))}
    member = np.concatenate([np.tile([labels[m] for m in piece.members], len(piece.times.days)) for piece in pieces])
    order = np.lexsort((member, np.round(days * 86400)))
    steps, member = steps.take(order), member[order]
    repeated = np.r_[False, (np.diff(np.round(steps.times.days * 86400)) == 0) & (np.diff(member) == 0)]
    if duplicates != "all":
        if duplicates == "refuse":
            _refuse_overlap(pieces, steps, member, repeated)
        if repeated.any():
            notes.append(f"left out {repeated.sum()} steps of '{pieces[0].name}' whose times occur twice")
        steps = steps.take(np.flatnonzero(~repeated))
    return replace(steps, times=steps.times.centred())


def _undated(pieces: Sequence[Piece], steps: Steps, notes: list[str]) -> Steps:
    stamps = [piece.stamps for piece in pieces if piece.stamps]
    if len(stamps) == len(pieces) and all(early[1] < late[0] for early, late in pairwise(sorted(stamps))):
        steps = steps.take(np.argsort(np.array(stamps)[steps.piece, 0], kind="stable"))
    elif len(pieces) > 1:
        undated = next(piece.file for piece in pieces if not piece.times.known)
        notes.append(f"{undated} has no dates that can be decoded, so files are taken in the order of their names")
    return replace(steps, times=Times(np.full(len(steps), np.nan)))


def _refuse_overlap(pieces: Sequence[Piece], steps: Steps, member: np.ndarray, repeated: np.ndarray) -> None:
    name = pieces[0].name
    if repeated.any():
        second = int(repeated.argmax())
        files = " and ".join(dict.fromkeys(pieces[index].file for index in steps.piece[second - 1 : second + 1]))
        raise NotOneSeries(
            f"{files}: duplicate times: {repeated.sum()} steps of '{name}' overlap with others, within"
            f" {steps.times.take(repeated).span()}. Remove the overlap, or give --duplicate-times first to keep the"
            " first of each, or all if they are ensemble members."
        )
    for label in np.unique(member) if len(pieces) > 1 else ():
        own = steps.take(np.flatnonzero(member == label))
        visits = own.piece[np.r_[True, np.diff(own.piece) != 0]]
        if len(visits) > len(set(visits)):
            again = next(index for position, index in enumerate(visits) if index in visits[:position])
            between = visits[list(visits).index(again) + 1]
            raise NotOneSeries(
                f"{pieces[again].file} and {pieces[between].file}: the periods of '{name}' overlap. If the files"
                " belong together, such as a file for each season, give --duplicate-times all."
            )


def shared(variables: Sequence[Steps]) -> list[np.ndarray] | None:
    """For each variable, its steps that all the others have too. None if that cannot be told."""
    first = variables[0]
    dated = all(steps.times.known for steps in variables)
    if len({len(steps) for steps in variables}) == 1:
        # Daily means and daily extremes are often stamped at different hours of their day.
        gaps = np.diff(np.unique(first.times.days))
        slack = 0.51 * (gaps.min() if gaps.size else 1)
        if not dated or all((np.abs(steps.times.days - first.times.days) <= slack).all() for steps in variables):
            return [np.arange(len(first))] * len(variables)
    if not dated:
        return None
    common = first.keys()
    for steps in variables[1:]:
        common = np.intersect1d(common, steps.keys())
    return [np.searchsorted(steps.keys(), common) for steps in variables] if common.size else None
