"""One step of training: precision, accumulated gradients, clipping, the rate and the moving average."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch

from pipeline.config.training import TrainingConfig
from pipeline.training.randomness import seeded
from pipeline.training.ranks import Ranks
from pipeline.training.recipe import Learner, Loss, OptimiserGroup, Phase, Statistics
from pipeline.training.schedules import History

T = TypeVar("T")

_AVERAGED_SHARE = 1 / 8  # of the steps so far, at most, so that early weights do not linger in a short run
_PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Stepper:
    """Carries out the updates that a recipe yields for a step."""

    def __init__(self, recipe: Learner, config: TrainingConfig, ranks: Ranks) -> None:
        self.recipe, self.config, self.ranks = recipe, config, ranks
        # Small gradients vanish in fp16 unless the loss is scaled up. Otherwise a scaler does nothing.
        scales = config.precision == "fp16"
        self.scalers = {name: torch.GradScaler(ranks.device.type, enabled=scales) for name in recipe.groups}
        self._parameters = {name: list(group.network.parameters()) for name, group in recipe.groups.items()}

    def step(self, step: int, history: History = ()) -> Statistics:
        statistics: Statistics = {}
        with seeded(self.config.seed, step, self.ranks.rank) as rng:
            phases = self.recipe.phases(step, rng)
            while phase := self._forward(partial(next, phases, None)):
                statistics |= self._accumulate(phase)
                self._update(phase.group, step, history)
        return statistics

    def _forward(self, work: Callable[[], T]) -> T:
        """Run `work` in the chosen precision, as all forward passes are. Updates stay in full precision."""
        dtype = _PRECISIONS.get(self.config.precision)
        with torch.autocast(self.ranks.device.type, dtype, enabled=dtype is not None):
            return work()

    def _accumulate(self, phase: Phase) -> Statistics:
        self.recipe.groups[phase.group].optimizer.zero_grad()
        totals: Statistics = {}
        for statistics in phase.lanes.run([partial(self._backward, phase, part) for part in phase.losses]):
            for key, value in statistics.items():
                totals[key] = totals.get(key, 0) + value
        return totals

    def _backward(self, phase: Phase, part: Loss) -> Statistics:
        name, (loss, statistics) = phase.group, self._forward(part)
        # Only these parameters, although the loss may pass through another group.
        self.scalers[name].scale(loss / phase.divisor).backward(inputs=self._parameters[name])
        statistics = {f"{name}_loss": loss, **statistics}
        return {key: value.detach().float() / phase.divisor for key, value in statistics.items()}

    def _update(self, name: str, step: int, history: History) -> None:
        group, scaler, parameters = self.recipe.groups[name], self.scalers[name], self._parameters[name]
        self.ranks.average_gradients(parameters)
        if self.config.clip_norm:
            scaler.unscale_(group.optimizer)
            torch.nn.utils.clip_grad_norm_(parameters, self.config.clip_norm)
        if group.schedule:
            group.schedule.set_rate(step, history)
        scaler.step(group.optimizer)
        scaler.update()
        if group.constrain:
            group.constrain()
        self._update_average(group, parameters, step)

    @torch.no_grad()
    def _update_average(self, group: OptimiserGroup, parameters: list[torch.nn.Parameter], step: int) -> None:
        if group.average is not None:
            weight = max(1 - self.config.ema_decay, 1 / (1 + _AVERAGED_SHARE * step))
            weight = 1 - group.average_decay(step) if group.average_decay else weight
            torch._foreach_lerp_(list(group.average.parameters()), list(parameters), weight)
            for average, current in zip(group.average.buffers(), group.network.buffers(), strict=True):
                average.lerp_(current, weight) if average.is_floating_point() else average.copy_(current)
