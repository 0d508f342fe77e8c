"""What the network is given for one frame: a first guess, and maps that it may add to that in any amount."""

import numpy as np

from pipeline.models.frames import flow
from pipeline.models.frames.guesses import Guesses
from pipeline.models.frames.situation import Situation

SMOOTHING = 1, 2, 5  # cells
RIMS = 1.5, 6  # cells from which the error at a hole's rim is carried into it

# The maps of each variable, in order.
GUESS, ROUGHNESS, STILL, BEND = range(4)
CORRECTIONS = slice(2, 2 + 9 + len(SMOOTHING) + len(RIMS))
MAPS = CORRECTIONS.stop + 2 + len(RIMS)
FACTS = 9  # numbers that hold for the whole frame


def clues(frames: np.ndarray, usual: np.ndarray, hour: float | None, at: int) -> tuple[np.ndarray, np.ndarray] | None:
    """For one of some consecutive frames of anomalies from the `usual`: (variables, MAPS, y, x), and its FACTS."""
    if not (situation := Situation.of(frames, at)):
        return None
    before, after, share = situation.before, situation.after, situation.share
    steps = np.array([at - before.distance, at, at + after.distance]) if situation.is_between else np.full(3, at)
    first, middle, last = usual[steps]
    bend = np.broadcast_to(middle - (1 - share) * first - share * last, frames.shape[1:])
    maps = [_maps(Guesses(situation, c), bend[c]) for c in range(frames.shape[1])]
    facts = [
        *(2 * share - 1, 4 * share * (1 - share), np.log(situation.span / 2), situation.is_between),
        *(1 / side.outer_distance if side.outer_distance else 0 for side in (before, after)),
        np.isfinite(situation.own).any(),
        *((0, 0) if hour is None else (np.sin(hour), np.cos(hour))),
    ]
    return np.array(maps, dtype="f4"), np.array(facts, dtype="f4")


def _maps(guesses: Guesses, bend: np.ndarray) -> list[np.ndarray]:
    """`bend` is how far the usual course lies from a straight line. A day may have more or less of that."""
    advected, still = guesses.advected, guesses.still
    guess, apart = advected.blend, advected.ends[1] - advected.ends[0]
    smoother = [flow.blurred(guess, width) - guess for width in SMOOTHING]
    errors, nearness = zip(*(flow.spread_out(guesses.own - guess, width) for width in RIMS), strict=True)
    roughness = flow.blurred(np.abs(apart) / 2 + np.abs(smoother[0]), 1)
    return [
        guess,
        roughness,
        still.blend - guess,
        bend,
        *(apart, still.ends[1] - still.ends[0], guesses.along(guesses.first_motion).blend - guess),
        *_curvatures(guesses, guesses.motion, advected.ends),
        *_curvatures(guesses, 0 * guesses.motion, still.ends),
        *smoother,
        *errors,
        *(advected.weights / np.array([1 - guesses.situation.share, guesses.situation.share])[:, None, None]),
        *nearness,
    ]


def _curvatures(guesses: Guesses, motion: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
    """What each outer frame would add to a straight line, as a parabola through it and the two ends."""
    situation, found = guesses.situation, []
    for side, outer, steps, (near, far) in zip(
        guesses.sides, guesses.outers, guesses.steps, (ends, ends[::-1]), strict=True
    ):
        if not (beyond := side.outer_distance) or not situation.is_between:
            found.append(np.zeros_like(near))
            continue
        outer = flow.moved(outer, (steps + int(np.sign(steps)) * beyond) * motion)[0]
        turn = ((near - outer) / beyond - (far - near) / situation.span) / (beyond + situation.span)
        found.append(turn * situation.before.distance * situation.after.distance)
    return found
