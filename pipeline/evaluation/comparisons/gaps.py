"""Hide the inner frames of held-out clips, and have them filled."""

from collections.abc import Mapping

import numpy as np

from pipeline.config.generation import FillingConfig
from pipeline.datasets.clips import with_context
from pipeline.datasets.patches import Spread
from pipeline.datasets.schema import ClipShape
from pipeline.datasets.source import ArraySource, Provenance
from pipeline.datasets.succession import clip_steps
from pipeline.evaluation.comparisons.clip_sets import HeldOutClips
from pipeline.models.protocols import Filler


def filled_gaps(
    filler: Filler, held_out: HeldOutClips, shape: ClipShape, real: Spread, methods: Mapping[str, FillingConfig]
) -> dict[str, np.ndarray]:
    """The inner frames of each clip, as each method fills them. It also sees one frame beyond each end."""
    source = held_out.store.source(shape.domain, held_out.split)
    clips, positions = clip_steps(source.successors, shape.length), source.provenance.positions
    steps = with_context(clips[clips[:, 0].searchsorted(real.starts)], source.successors, 1)
    wanted, made = range(2, shape.length), {name: np.empty_like(real.values[:, 1:-1]) for name in methods}
    ready: dict[tuple[int, ...], Filler] = {}
    for number, (own, corner) in enumerate(zip(steps, real.corners.tolist(), strict=True)):
        scored = slice(corner[0], corner[0] + shape.size[0]), slice(corner[1], corner[1] + shape.size[1])
        # Without positions, a model by place would not know where a window lies.
        is_whole = positions is None and "anomalies" in filler.baselines
        read, cut = ((slice(None),) * 2, scored) if is_whole else (scored, (slice(None),) * 2)
        frames = np.concatenate([source.read(step, step + 1, *read).values for step in own.clip(min=0)])
        frames[wanted], frames[own < 0] = np.nan, np.nan
        here = Provenance(True, None if positions is None else positions[:, *read])
        periodic = source.periodic and frames.shape[3] == source.shape[3]
        series = ArraySource(frames, source.timeline.take(own), None, periodic, here)
        if tuple(corner) not in ready:
            ready[tuple(corner)] = filler.on(series)
        for name, config in methods.items():
            made[name][number] = ready[tuple(corner)].fill(series, wanted, config, (0, number))[..., *cut]
    return made
