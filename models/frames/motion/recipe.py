"""One training step of the motion model."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.datasets.clips import find_clips
from pipeline.models.frames.config import FrameConfig
from pipeline.models.frames.motion.examples import GapBatch, GapExamples, GapPatches
from pipeline.models.frames.motion.inputs import BEND, GUESS, STILL
from pipeline.models.frames.motion.network import Corrector, textured
from pipeline.models.frames.motion.spread import spread_factors
from pipeline.models.frames.optimiser import training_group
from pipeline.models.shared.anomalies import Anomalies
from pipeline.models.shared.climate import DomainClimate
from pipeline.models.shared.one_domain import shape_for
from pipeline.training.recipe import Phase, Setup, Statistics, micro_batches

RIM = 8  # cells around a patch
REUSE = 2  # how often a cell of an epoch's examples is drawn, on average
VALIDATION_CELLS = 2**20
MEMBER_WEIGHT, TEXTURE_WEIGHT = 0.3, 0.1
TEXTURE_CELLS = 1, 2, 4
TYPICAL_ERROR_CELLS = 2**18


class MotionRecipe:
    def __init__(self, config: FrameConfig, setup: Setup) -> None:
        self.config, self.setup, store = config, setup, setup.store
        self.shape, self.extras = shape_for(config, store), dict[str, nn.Module]()
        find_clips(store, "validation", self.shape)  # their lack shows before any training
        self.anomalies = Anomalies.fit(
            store.source(self.shape.domain, "train"), DomainClimate.of(store, with_shapes=False)
        )
        self.network = Corrector(config, len(store.schema.names)).to(setup.device)
        self.groups = {"training": training_group(self.network, config)}
        setup.speed_up(*self.network.blocks)
        self._side = config.patch_size + 2 * RIM
        self._cells = config.steps_per_epoch * config.batch_size * self._side**2 // REUSE
        self._patches: tuple[int, GapPatches] | None = None
        physics = store.transforms.physics
        lows = np.array([physics.limits(name)[0] for name in physics.names], dtype="f4")[:, None, None]
        # Of a variable that is centred by place, this is only about where its bound lies.
        lowest = (lows - self.anomalies.without_places().level) / self.anomalies.spread
        self._lowest = torch.from_numpy(
            np.where(self.anomalies.is_centred[:, None, None], -np.inf, lowest).astype("f4")
        ).to(setup.device)

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        config, patches = self.config, self._patches_of(step // self.config.steps_per_epoch)
        batch = patches.draw(rng, config.batch_size, config.augment)
        self.network.train()
        parts = micro_batches(config.batch_size, config.micro_batch)
        yield Phase("training", *(partial(self._loss, batch[part]) for part in parts))

    def validate(self) -> dict[str, float]:
        errors = self._validation_errors()
        return {"validation_score": -errors["model"], "validation_rmse_of_flow": errors["flow"]}

    def export(self) -> dict[str, Any]:
        return {
            "transforms": self.setup.store.transforms.plain(),
            "clips": self.shape.model_dump_json(),
            "anomalies": self.anomalies.plain(),
            "corrector": self._saved().state_dict(),
            "validation_errors": self._validation_errors(),
            "spread_factors": self._spread_factors(),
        }

    def _loss(self, batch: GapBatch) -> tuple[Tensor, Statistics]:
        """The loss of the mean and the members, in units of the first guess's error so that no variable dominates."""
        estimate, unit = self.network(batch.maps, batch.scalars), self._typical_error

        def mean(values: Tensor, weights: Tensor = batch.weights) -> Tensor:
            return (values * weights).mean(dim=(0, 2, 3))

        squared = (mean((estimate.mean - batch.truth).square()) / unit**2).mean()
        noise = textured(torch.randn((2, *estimate.amplitudes.shape), device=unit.device))
        one, other = (estimate.member(each).maximum(self._lowest) for each in noise)
        crps = (mean((one - batch.truth).abs() + (other - batch.truth).abs() - (one - other).abs()) / (2 * unit)).mean()
        texture = torch.zeros_like(crps)
        for axis, cells in ((axis, cells) for axis in (2, 3) for cells in TEXTURE_CELLS if cells < one.shape[axis]):
            weights = torch.minimum(*_pairs(batch.weights, axis, cells))
            made, real = (
                mean(torch.sub(*_pairs(x, axis, cells)).square(), weights) + 1e-3 * unit**2 for x in (one, batch.truth)
            )
            texture = texture + (made / real).log().square().mean()
        loss = squared + MEMBER_WEIGHT * crps + TEXTURE_WEIGHT * texture
        return loss, {"squared_error": squared, "crps": crps, "texture_error": texture}

    @cached_property
    def _typical_error(self) -> Tensor:
        examples = self._examples("train", min(self._cells, TYPICAL_ERROR_CELLS), 0)
        errors = np.ma.masked_invalid(examples.maps[:, :, -1] - examples.maps[:, :, GUESS])
        typical = np.sqrt(np.square(errors).mean(axis=(0, 2, 3)).filled(1))
        return torch.tensor(typical.clip(min=1e-2), dtype=torch.float32, device=self.setup.device)

    def _patches_of(self, epoch: int) -> GapPatches:
        """The patches to train on, which are drawn anew for each epoch."""
        if not self._patches or self._patches[0] != epoch:
            self._patches = None  # so that two sets are never held
            examples = self._examples("train", self._cells, self.config.seed, epoch, self.setup.rank)
            self._patches = epoch, GapPatches(examples, self._side, self.setup.device)
        return self._patches[1]

    def _examples(self, split: str, cells: int, *seed: int, **more: Any) -> GapExamples:
        return GapExamples.drawn(
            self.setup.store, split, self.shape, self.anomalies, cells, np.random.default_rng(seed), **more
        )

    @cached_property
    def _validation(self) -> GapExamples:
        return self._examples("validation", min(self._cells, VALIDATION_CELLS), 0, holes=0)

    @torch.no_grad()
    def _validation_errors(self) -> dict[str, float]:
        """The RMSE in gaps, of the network and of each baseline. It is a mean over variables, in their spreads."""
        totals: dict[str, Tensor] = {}
        for batch in self._validation.batches(self.setup.device):
            guess = batch.maps[:, :, GUESS]
            still = guess + batch.maps[:, :, STILL]
            made = {
                "model": self._saved()(batch.maps, batch.scalars).mean.maximum(self._lowest),
                "flow": guess.maximum(self._lowest),
                **({"anomalies": still} if self.anomalies.climate else {}),
                "linear": still - batch.maps[:, :, BEND],
            }
            for name, each in (*((name, (x - batch.truth).square()) for name, x in made.items()), ("cells", 1)):
                totals[name] = totals.get(name, 0) + (each * batch.weights).sum(dim=(0, 2, 3))
        cells = totals.pop("cells").clamp(min=1)
        return {name: float((total / cells).sqrt().mean()) for name, total in totals.items()}

    def _spread_factors(self) -> dict[str, list[float]]:
        holes = self._examples("validation", min(self._cells, VALIDATION_CELLS), 1, holes=1)
        batches = (batch for examples in (self._validation, holes) for batch in examples.batches(self.setup.device))
        return spread_factors(self._saved(), batches, self._lowest)

    def _saved(self) -> Corrector:
        return cast(Corrector, self.groups["training"].saved.eval())


def _pairs(maps: Tensor, axis: int, cells: int) -> tuple[Tensor, Tensor]:
    length = maps.shape[axis] - cells
    return maps.narrow(axis, cells, length), maps.narrow(axis, 0, length)
