"""What is known around a frame that is to be filled."""

from dataclasses import dataclass, replace

import numpy as np

ENOUGH_COVER = 0.9  # of what the best frame covers of a hole; a nearer frame that covers so much is preferred


@dataclass(frozen=True)
class KnownFrame:
    """What lies before a frame, or after it. Maps are (variables, y, x), and NaN where nothing is known."""

    end: np.ndarray  # the frame that the filling starts from
    distance: int  # in steps
    outer: np.ndarray  # the next known frame beyond it
    outer_distance: int  # from the end; 0 if there is none

    @classmethod
    def among(cls, outward: np.ndarray, wanted: np.ndarray) -> "KnownFrame | None":
        """The known frame to fill from, among frames in order of distance. None if they lack all `wanted` cells."""
        cover = np.array([np.count_nonzero(wanted & ~np.isnan(frame)) for frame in outward])
        if not cover.any():
            return None
        at = int((cover >= ENOUGH_COVER * cover.max()).argmax())
        further = next((i for i in range(at + 1, len(outward)) if cover[i] >= cover[at] / 2), at)
        return cls(outward[at], at + 1, outward[further], further - at)


@dataclass(frozen=True)
class Neighbours:
    own: np.ndarray  # the frame itself: all NaN in a gap, and partly so if it has a hole
    before: KnownFrame
    after: KnownFrame
    is_between: bool  # if not, one side stands for both

    @classmethod
    def of(cls, frames: np.ndarray, at: int) -> "Neighbours | None":
        """The known frames on both sides of frame `at`. None if no frame has a cell that it lacks."""
        wanted = np.isnan(frames[at])
        before, after = KnownFrame.among(frames[:at][::-1], wanted), KnownFrame.among(frames[at + 1 :], wanted)
        if before and after:
            return cls(frames[at], before, after, True)
        if only := before or after:
            mirrored = replace(only, outer_distance=0)
            return cls(frames[at], before or mirrored, after or mirrored, False)
        return None

    @property
    def span(self) -> int:
        """Steps from end to end."""
        return self.before.distance + self.after.distance

    @property
    def share(self) -> float:
        """How much of the span has passed at the frame."""
        return self.before.distance / self.span
