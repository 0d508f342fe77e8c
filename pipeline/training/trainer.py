"""The training loop."""

import math
import time
from collections import defaultdict
from typing import Any

import torch

from pipeline.config.training import TrainingConfig
from pipeline.errors import DivergedError
from pipeline.training.progress import Progress, write_history
from pipeline.training.randomness import seeded
from pipeline.training.recipe import Group, Phase, Recipe, Statistics
from pipeline.training.run_folder import RunFolder
from pipeline.training.tensor_file import load_tensors, save_tensors

STATE_FORMAT = 1


class Trainer:
    def __init__(self, recipe: Recipe, config: TrainingConfig, run: RunFolder) -> None:
        self.recipe, self.config, self.run = recipe, config, run
        self.step = 0
        self.history: list[dict[str, float]] = []
        self._full_rates = {
            name: [group["lr"] for group in each.optimizer.param_groups] for name, each in recipe.groups.items()
        }

    def train(self) -> None:
        """Bring the recipe to the end of `config.last_epoch`, from the saved state if there is one."""
        saved = load_tensors(self.run.state, "checkpoint", STATE_FORMAT) if self.run.state.exists() else None
        # An earlier epoch than the saved one is trained again from the start, and must not replace the later state.
        replaying = saved is not None and len(saved["history"]) > self.config.last_epoch
        if saved and not replaying:
            self._restore(saved)
        with Progress(self.run, self.config, self.step) as progress:
            while len(self.history) < self.config.last_epoch:
                self.history.append(self._train_epoch(progress))
                if not replaying:
                    save_tensors(self.run.state, "checkpoint", STATE_FORMAT, self._state())
                    write_history(self.run.history, self.history)
                progress.epoch_done(self.history[-1])
        write_history(self.run.history, saved["history"] if saved and replaying else self.history)

    def _train_epoch(self, progress: Progress) -> dict[str, float]:
        started = time.perf_counter()
        statistics = defaultdict(list)
        for _ in range(self.config.steps_per_epoch):
            with seeded(self.config.seed, self.step) as rng:
                for phase in self.recipe.phases(self.step, rng):
                    for name, value in self._update(phase).items():
                        statistics[name].append(value.detach())
            self.step += 1
            progress.step_done()
        means = {name: torch.stack(values).mean().item() for name, values in statistics.items()}
        epoch = len(self.history) + 1
        for name, mean in means.items():
            if not math.isfinite(mean):
                raise DivergedError(f"{self.run.path}: training diverged in epoch {epoch}: {name} is {mean}. Lower lr.")
        return {"epoch": epoch, "step": self.step, "seconds": round(time.perf_counter() - started, 3), **means}

    def _update(self, phase: Phase) -> Statistics:
        group = self.recipe.groups[phase.group]
        parameters = list(group.network.parameters())
        loss, statistics = phase.loss()
        group.optimizer.zero_grad()
        loss.backward(inputs=parameters)  # and no others, although the loss may pass through another group
        if self.config.clip_norm:
            torch.nn.utils.clip_grad_norm_(parameters, self.config.clip_norm)
        for settings, full_rate in zip(group.optimizer.param_groups, self._full_rates[phase.group], strict=True):
            settings["lr"] = full_rate * rate_factor(self.step, self.config)
        group.optimizer.step()
        self._update_average(group)
        return {f"{phase.group}_loss": loss, **statistics}

    @torch.no_grad()
    def _update_average(self, group: Group) -> None:
        if group.average is not None:
            # A plain mean at first, so that the initial weights do not linger in a short run.
            weight = max(1 - self.config.ema_decay, 1 / (self.step + 1))
            for average, current in zip(group.average.parameters(), group.network.parameters(), strict=True):
                average.lerp_(current, weight)

    def _parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = dict(self.recipe.extras)
        for name, group in self.recipe.groups.items():
            parts |= {name: group.network, f"{name}.optimizer": group.optimizer, f"{name}.average": group.average}
        return {name: part for name, part in parts.items() if part is not None}

    def _state(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {"step": self.step, "history": self.history, "parts": parts}

    def _restore(self, state: dict[str, Any]) -> None:
        self.step, self.history = state["step"], state["history"]
        for name, part in self._parts().items():
            part.load_state_dict(state["parts"][name])


def rate_factor(step: int, config: TrainingConfig) -> float:
    """1 until `decay_start`, then falling linearly to 0 at the planned end."""
    left = 1 - step / (config.epochs * config.steps_per_epoch)
    return min(1.0, left / (1 - config.decay_start)) if config.decay_start < 1 else 1.0
