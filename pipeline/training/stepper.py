"""One step of training: precision, gradients, clipping, the rate and the moving average."""

from collections.abc import Iterator

import torch

from pipeline.config.training import TrainingConfig
from pipeline.training.randomness import seeded
from pipeline.training.ranks import Ranks
from pipeline.training.recipe import Group, Phase, Statistics, Steps
from pipeline.training.schedules import History

_AVERAGED_SHARE = 1 / 8  # of the steps so far, at most, so that early weights do not linger in a short run
_PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Stepper:
    def __init__(self, recipe: Steps, config: TrainingConfig, ranks: Ranks) -> None:
        self.recipe, self.config, self.ranks = recipe, config, ranks
        # Small gradients vanish in fp16 unless the loss is scaled up. Otherwise a scaler does nothing.
        scales = config.precision == "fp16"
        self.scalers = {name: torch.GradScaler(ranks.device.type, enabled=scales) for name in recipe.groups}
        self._parameters = {name: list(group.network.parameters()) for name, group in recipe.groups.items()}

    def step(self, step: int, history: History = ()) -> Statistics:
        statistics: Statistics = {}
        with seeded(self.config.seed, step, self.ranks.rank) as rng:
            for phase, loss, more in self._losses(self.recipe.phases(step, rng)):
                self._update(phase.group, loss, step, history)
                statistics |= {f"{phase.group}_loss": loss, **more}
        return {name: value.detach().float() for name, value in statistics.items()}

    def _losses(self, phases: Iterator[Phase]) -> Iterator[tuple[Phase, torch.Tensor, Statistics]]:
        """Forward passes, shared ones too, run in the chosen precision. Updates do not."""
        dtype = _PRECISIONS.get(self.config.precision)
        while True:
            with torch.autocast(self.ranks.device.type, dtype, enabled=dtype is not None):
                if (phase := next(phases, None)) is None:
                    return
                loss, statistics = phase.loss()
            yield phase, loss, statistics

    def _update(self, name: str, loss: torch.Tensor, step: int, history: History) -> None:
        group, scaler, parameters = self.recipe.groups[name], self.scalers[name], self._parameters[name]
        group.optimizer.zero_grad()
        scaler.scale(loss).backward(inputs=parameters)  # and no others, although it may pass through another group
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
    def _update_average(self, group: Group, parameters: list[torch.nn.Parameter], step: int) -> None:
        if group.average is not None:
            weight = max(1 - self.config.ema_decay, 1 / (1 + _AVERAGED_SHARE * step))
            torch._foreach_lerp_(list(group.average.parameters()), list(parameters), weight)
            for average, current in zip(group.average.buffers(), group.network.buffers(), strict=True):
                average.lerp_(current, weight) if average.is_floating_point() else average.copy_(current)
