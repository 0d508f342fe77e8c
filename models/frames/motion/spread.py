"""Calibration of the members' spread, which comes out too small when it is learned from the CRPS alone."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from pipeline.models.frames.motion.examples import GapBatch
from pipeline.models.frames.motion.inputs import situation
from pipeline.models.frames.motion.network import Corrector, textured

FACTORS = np.geomspace(0.5, 4, 13)  # those that are tried


def widened(amplitudes: Tensor, factors: Tensor) -> Tensor:
    """Amplitudes of (..., variables, NOISE_WIDTHS, y, x) whose noise is larger by a factor for each variable.

    All added variance goes to the broadest scale, so that the members keep the texture that they have learned.
    """
    factors = factors[:, None, None, None]
    added = (factors.square() - 1).clamp(min=0) * amplitudes.square().sum(dim=-3, keepdim=True)
    fine, broad = (amplitudes * factors.clamp(max=1)).tensor_split([-1], dim=-3)
    return torch.cat([fine, (broad.square() + added).sqrt()], dim=-3)


@torch.no_grad()
def spread_factors(network: Corrector, batches: Iterable[GapBatch], lowest: Tensor) -> dict[str, list[float]]:
    """For each situation and variable, the factor at which members lie as far from the best guess as the truth does."""
    sums: dict[str, Tensor] = {}
    generator = torch.Generator().manual_seed(0)
    for batch in batches:
        estimate = network(batch.maps, batch.scalars)
        noise = textured(torch.randn(estimate.amplitudes.shape, generator=generator)).to(lowest.device)
        tried = (widened(estimate.amplitudes, lowest.new_full((len(lowest),), factor)) for factor in FACTORS)
        members = [(estimate.mean + (amplitudes * noise).sum(dim=2)).maximum(lowest) for amplitudes in tried]
        squares = (torch.stack([batch.truth, *members]) - estimate.mean.maximum(lowest)).square()
        by_example = (squares * batch.weights).sum(dim=(3, 4)).unbind(dim=1)
        for name, own in zip(map(situation, batch.scalars.cpu().numpy()), by_example, strict=True):
            sums[name] = sums.get(name, 0) + own
    return {
        name: [float(np.interp(error, spreads, FACTORS)) if error else 1.0 for error, *spreads in own.T.sqrt().tolist()]
        for name, own in sums.items()
    }
