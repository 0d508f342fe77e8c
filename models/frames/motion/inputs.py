"""What the network is given for one frame: a first guess, and maps that it may add to that in any amount."""

import numpy as np

from pipeline.models.frames import flow
from pipeline.models.frames.interpolation import Interpolator
from pipeline.models.frames.neighbours import Neighbours

SMOOTHING = 1, 2, 5  # cells
RIMS = 1.5, 6  # cells from which the error at a hole's rim is carried into it

# The maps of each variable, in order.
GUESS, ROUGHNESS, STILL, BEND = range(4)
CORRECTIONS = slice(2, 2 + 9 + len(SMOOTHING) + len(RIMS))
MAPS = CORRECTIONS.stop + 2 + len(RIMS)
SCALARS = 9  # numbers that hold for the whole frame


def network_inputs(
    frames: np.ndarray, usual: np.ndarray, hour: float | None, at: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The inputs for frame `at` of some anomalies from the `usual`: (variables, MAPS, y, x), and the SCALARS."""
    if not (neighbours := Neighbours.of(frames, at)):
        return None
    before, after, share = neighbours.before, neighbours.after, neighbours.share
    steps = np.array([at - before.distance, at, at + after.distance]) if neighbours.is_between else np.full(3, at)
    first, middle, last = usual[steps]
    bend = np.broadcast_to(middle - (1 - share) * first - share * last, frames.shape[1:])
    maps = [_maps(Interpolator(neighbours, c), bend[c]) for c in range(frames.shape[1])]
    scalars = [
        *(2 * share - 1, 4 * share * (1 - share), np.log(neighbours.span / 2), neighbours.is_between),
        *(1 / side.outer_distance if side.outer_distance else 0 for side in (before, after)),
        np.isfinite(neighbours.own).any(),
        *((0, 0) if hour is None else (np.sin(hour), np.cos(hour))),
    ]
    return np.array(maps, dtype="f4"), np.array(scalars, dtype="f4")


def situation(scalars: np.ndarray) -> str:
    """The kind of frame that has these SCALARS. The members' spread is calibrated for each kind."""
    _, _, log_half_span, is_between, outer_before, outer_after, has_hole, *_ = scalars
    has_context = is_between and outer_before == outer_after == 1 and not (has_hole and log_half_span)
    return f"{'hole' if has_hole else 'gap'} {'with' if has_context else 'without'} context"


def _maps(interpolator: Interpolator, bend: np.ndarray) -> list[np.ndarray]:
    """The MAPS of one variable. `bend` is how far the usual daily course lies from a straight line."""
    advected, still = interpolator.advected, interpolator.still
    guess, apart = advected.blend, advected.ends[1] - advected.ends[0]
    smoother = [flow.blurred(guess, width) - guess for width in SMOOTHING]
    errors, nearness = zip(*(flow.local_mean(interpolator.own - guess, width) for width in RIMS), strict=True)
    roughness = flow.blurred(np.abs(apart) / 2 + np.abs(smoother[0]), 1)
    return [
        guess,
        roughness,
        still.blend - guess,
        bend,
        *(apart, still.ends[1] - still.ends[0], interpolator.along(interpolator.first_motion).blend - guess),
        *_curvatures(interpolator, interpolator.motion, advected.ends),
        *_curvatures(interpolator, 0 * interpolator.motion, still.ends),
        *smoother,
        *errors,
        *(
            advected.weights
            / np.array([1 - interpolator.neighbours.share, interpolator.neighbours.share])[:, None, None]
        ),
        *nearness,
    ]


def _curvatures(interpolator: Interpolator, motion: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
    """What each outer frame would add to a straight line, as a parabola through it and the two ends."""
    neighbours, found = interpolator.neighbours, []
    for side, outer, steps, (near, far) in zip(
        interpolator.sides, interpolator.outers, interpolator.steps, (ends, ends[::-1]), strict=True
    ):
        if not (beyond := side.outer_distance) or not neighbours.is_between:
            found.append(np.zeros_like(near))
            continue
        outer = flow.moved(outer, (steps + int(np.sign(steps)) * beyond) * motion)[0]
        turn = ((near - outer) / beyond - (far - near) / neighbours.span) / (beyond + neighbours.span)
        found.append(turn * neighbours.before.distance * neighbours.after.distance)
    return found
