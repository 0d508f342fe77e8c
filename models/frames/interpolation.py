"""Estimates of a missing frame that need no training. They are the baselines, and what the network starts from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.models.frames import flow
from pipeline.models.frames.neighbours import KnownFrame, Neighbours

UNSEEN_WEIGHT = np.float32(0.02)  # the weight of a value that comes from beyond the edge of the map, or from a hole


@dataclass(frozen=True)
class Interpolated:
    """Both ends of a gap advected to the wanted frame, as (2, y, x), and the weight of each."""

    ends: np.ndarray
    weights: np.ndarray

    @cached_property
    def blend(self) -> np.ndarray:
        return np.asarray((self.weights * self.ends).sum(axis=0) / self.weights.sum(axis=0))


class Interpolator:
    """Interpolates one variable between known frames. The variable should have a spread of about 1."""

    def __init__(self, neighbours: Neighbours, variable: int) -> None:
        self.neighbours, self.own, self.sides = (
            neighbours,
            neighbours.own[variable],
            (neighbours.before, neighbours.after),
        )
        given = [side.end[variable] for side in self.sides]
        self.is_known = [np.isfinite(end).astype("f4") for end in given]
        # What one end lacks, the other may know.
        self.ends = [flow.inpainted(np.where(np.isnan(one), other, one)) for one, other in (given, given[::-1])]
        self.outers = [self._outer(side, end, variable) for side, end in zip(self.sides, self.ends, strict=True)]

    @cached_property
    def still(self) -> Interpolated:
        return self.along(np.zeros((*self.own.shape, 2), dtype="f4"))

    @cached_property
    def advected(self) -> Interpolated:
        return self.along(self.motion)

    @cached_property
    def first_motion(self) -> np.ndarray:
        """A first estimate of the motion, in cells per step. Consecutive frames show it best, so they are preferred."""
        pairs = zip(self.sides, [(self.outers[0], self.ends[0]), (self.ends[1], self.outers[1])], strict=True)
        if found := [flow.flow(*pair) for side, pair in pairs if side.outer_distance == 1]:
            return np.asarray(np.mean(found, axis=0))
        return flow.common_shift(*self.ends) / self.neighbours.span

    @cached_property
    def motion(self) -> np.ndarray:
        """The first, mended so that the two ends meet."""
        if not self.neighbours.is_between:
            return self.first_motion
        return self.first_motion + flow.flow(*self.along(self.first_motion).ends) / self.neighbours.span

    def along(self, motion: np.ndarray) -> Interpolated:
        share, ends, weights = self.neighbours.share, [], []
        for end, is_known, steps, weight in zip(self.ends, self.is_known, self.steps, (1 - share, share), strict=True):
            moved, inside = flow.moved(end, steps * motion)
            inside = inside if is_known.all() else inside * flow.moved(is_known, steps * motion)[0].clip(0, 1)
            ends.append(moved)
            weights.append(weight * (inside + UNSEEN_WEIGHT))
        if not self.neighbours.is_between and self.sides[1].outer_distance + self.sides[0].outer_distance:
            real = int(bool(self.sides[1].outer_distance))  # its mirror image has moved the wrong way
            ends[1 - real] = ends[real]
        return Interpolated(np.stack(ends), np.stack(weights))

    @property
    def steps(self) -> tuple[int, int]:
        """The signed number of steps from each end of the gap to the wanted frame."""
        return self.sides[0].distance, -self.sides[1].distance

    @staticmethod
    def _outer(side: KnownFrame, end: np.ndarray, variable: int) -> np.ndarray:
        return np.where(np.isnan(side.outer[variable]), end, side.outer[variable]) if side.outer_distance else end
