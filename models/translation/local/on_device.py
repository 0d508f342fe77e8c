"""The two look-ups of `Quantiles` in torch, for the device that a network is on. The tables stay there."""

import numpy as np
import torch
from torch import Tensor, special

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.distribution import KNOTS, Distribution, Quantiles
from pipeline.models.translation.local.quantity import KNOT_GAP, MARGIN, RAREST, TOP_SCORE

SMALL = 1e-20


class DeviceQuantiles(Quantiles):
    def __init__(self, distribution: Distribution, times: Timeline) -> None:
        super().__init__(distribution, times)
        self._cycle, self._knots = distribution.uploaded

    def scores(self, values: np.ndarray, ties: np.ndarray | None = None) -> np.ndarray:
        (centre, spread, low, high), quantity = (
            self._of_steps(self._cycle, *self._in_cycle[1:3]).unbind(1),
            self.quantity,
        )
        given = linked = self._upload(values)
        if quantity.kind == "fraction":
            linked = special.logit((given - quantity.low) / (quantity.high - quantity.low), MARGIN)
        standard, knots = (linked - centre) / spread.clamp(min=SMALL), self._of_steps(self._knots, *self._in_shape)
        below = (knots[:, 1:-1] <= standard[:, None]).sum(dim=1)
        start, end = _around(knots, below)
        scores = (below + ((standard - start) / (end - start).clamp(min=SMALL)).clamp(0, 1)) * KNOT_GAP - TOP_SCORE
        if quantity.kind != "free":
            tie = 0.5 if ties is None else special.ndtr(self._upload(ties).double())
            level = low + (1 - low - high).clamp(min=0) * special.ndtr(scores.double())
            level = level.where(~(given <= quantity.low), tie * low).where(~(given >= quantity.high), 1 - tie * high)
            scores = special.ndtri(level.clamp(RAREST, 1 - RAREST))
        return self._download(scores)

    def values(self, scores: np.ndarray) -> np.ndarray:
        (centre, spread, low, high), quantity = (
            self._of_steps(self._cycle, *self._in_cycle[1:3]).unbind(1),
            self.quantity,
        )
        inner = self._upload(scores)
        if quantity.kind != "free":
            level = (special.ndtr(inner.double()) - low) / (1 - low - high).clamp(min=SMALL)
            inner = special.ndtri(level.clamp(RAREST, 1 - RAREST)).float()
        place = (inner.clamp(-TOP_SCORE, TOP_SCORE) + TOP_SCORE) / KNOT_GAP
        below = place.nan_to_num().clamp(max=len(KNOTS) - 2).long()
        values = centre + spread * torch.lerp(
            *_around(self._of_steps(self._knots, *self._in_shape), below), place - below
        )
        if quantity.kind == "fraction":
            values = quantity.low + (quantity.high - quantity.low) * values.sigmoid()
            values = values.masked_fill((level >= 1) & (high > 0), quantity.high)
        return self._download(values if quantity.kind == "free" else values.masked_fill(level < 0, quantity.low))

    def values_with(self, scores: np.ndarray, *others: Quantiles) -> list[np.ndarray]:
        return [each.values(scores) for each in (self, *others)]

    def _of_steps(self, table: Tensor, rows: np.ndarray, weights: np.ndarray) -> Tensor:
        early, late = table[torch.from_numpy(rows.T).to(table.device)]
        return early + torch.from_numpy(weights).to(table.device)[:, None, None] * (late - early)

    def _upload(self, maps: np.ndarray) -> Tensor:
        return torch.tensor(maps, dtype=torch.float32, device=self._cycle.device).flatten(1)

    def _download(self, values: Tensor) -> np.ndarray:
        return values.float().cpu().numpy().reshape(self._grid)


def _around(knots: Tensor, below: Tensor) -> tuple[Tensor, Tensor]:
    return knots.gather(1, below[:, None])[:, 0], knots.gather(1, below[:, None] + 1)[:, 0]
