"""Which frames and clips go on from one level to the next. Real and generated clips are thinned alike."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from pipeline.models.tgan.config import TGANConfig


@dataclass(frozen=True)
class Thinning:
    frames: int
    clips: int
    place: float  # in [0, 1): which of the possible first frames is taken
    averages: bool

    def __call__(self, clips: Tensor) -> Tensor:
        """Keep some of the clips and frames of (clips, frames, ...)."""
        clips, length = clips[:: self.clips], clips.shape[1]
        kept = max(1, length // self.frames)
        if self.averages:
            return clips[:, : kept * self.frames].unflatten(1, (kept, -1)).mean(dim=2)
        first = int(self.place * (length - (kept - 1) * self.frames))
        return clips[:, first :: self.frames][:, :kept]


def draw_thinnings(config: TGANConfig, rng: np.random.Generator) -> list[Thinning]:
    factors = zip(config.frame_thinning, config.batch_thinning or [1] * len(config.frame_thinning), strict=True)
    return [Thinning(frames, clips, rng.random(), config.average_frames) for frames, clips in factors]


def pyramid(clips: Tensor, thinnings: list[Thinning]) -> list[Tensor]:
    """Whole clips as each level has them: the coarsest with all frames, and the finest with the fewest."""
    levels = [clips]
    for thin in thinnings:
        levels.append(thin(levels[-1]))
    return [_pooled(level, 2 ** (len(thinnings) - index)) for index, level in enumerate(levels)]


def by_level(classes: Tensor, thinnings: list[Thinning]) -> list[Tensor]:
    return [classes[:: int(stride)] for stride in np.cumprod([1, *(thin.clips for thin in thinnings)])]


def _pooled(clips: Tensor, side: int) -> Tensor:
    return functional.avg_pool2d(clips.flatten(0, 1), side).unflatten(0, clips.shape[:2]) if side > 1 else clips
