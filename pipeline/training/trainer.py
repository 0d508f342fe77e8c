"""The training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from pipeline.cluster.stopping import Stopped, deferred, stop_reason
from pipeline.config.training import TrainingConfig
from pipeline.errors import ConfigError, DivergedError
from pipeline.training.checkpoints import State, load_state, save_state
from pipeline.training.logs import Listener
from pipeline.training.progress import Progress, write_history
from pipeline.training.randomness import seeded
from pipeline.training.ranks import Ranks
from pipeline.training.recipe import Group, Phase, Recipe, Statistics
from pipeline.training.run_folder import RunFolder

ALONE = Ranks(torch.device("cpu"))


class Trainer:
    def __init__(self, recipe: Recipe, config: TrainingConfig, run: RunFolder, ranks: Ranks = ALONE) -> None:
        self.recipe, self.config, self.run, self.ranks = recipe, config, run, ranks
        self.step = 0
        self.history: list[dict[str, float]] = []
        self._statistics: dict[str, list[torch.Tensor]] = defaultdict(list)  # of the epoch in progress
        self._seconds = 0.0  # likewise
        self._writes = ranks.leads
        self._saved_at = time.monotonic()
        self._full_rates = {
            name: [group["lr"] for group in each.optimizer.param_groups] for name, each in recipe.groups.items()
        }

    def train(self, checkpoint_seconds: float = math.inf, listeners: Sequence[Listener] = ()) -> None:
        """Bring the recipe to the end of `config.last_epoch`, from the saved state if there is one.

        On a signal or at a deadline, save and raise `Stopped`.
        """
        last_step = self.config.last_epoch * self.config.steps_per_epoch
        self._resume(last_step)
        with deferred(), Progress(self.run, self.config, self.step, silent=not self.ranks.leads) as progress:
            while self.step < last_step:
                self._train_step()
                progress.step_done()
                reason = stop_reason()
                stops, is_due = self.ranks.any(bool(reason), time.monotonic() - self._saved_at >= checkpoint_seconds)
                if self.step % self.config.steps_per_epoch == 0:
                    self._end_epoch()
                    self._save()
                    for listener in (progress.epoch_done, *(listeners if self._writes else ())):
                        listener(self.history[-1])
                elif stops or is_due:
                    self._save()
                if stops:
                    progress.say(f"Saved at step {self.step}")
                    self.ranks.gather("saved")  # a launcher kills all ranks once one has gone
                    raise Stopped(reason or "another rank")

    def _train_step(self) -> None:
        started = time.perf_counter()
        with seeded(self.config.seed, self.step, self.ranks.rank) as rng:
            for phase in self.recipe.phases(self.step, rng):
                for name, value in self._update(phase).items():
                    self._statistics[name].append(value.detach())
        self.step += 1
        self._seconds += time.perf_counter() - started

    def _update(self, phase: Phase) -> Statistics:
        group = self.recipe.groups[phase.group]
        parameters = list(group.network.parameters())
        loss, statistics = phase.loss()
        group.optimizer.zero_grad()
        loss.backward(inputs=parameters)  # and no others, although the loss may pass through another group
        self.ranks.average_gradients(parameters)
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

    def _end_epoch(self) -> None:
        """The history holds the leader's statistics, but a NaN on any rank ends them all."""
        own = {name: torch.stack(values).mean().item() for name, values in self._statistics.items()}
        means, epoch = self.ranks.gather(own), len(self.history) + 1
        for name, mean in (item for each in means for item in each.items()):
            if not math.isfinite(mean):
                raise DivergedError(f"{self.run.path}: training diverged in epoch {epoch}: {name} is {mean}. Lower lr.")
        self.history.append({"epoch": epoch, "step": self.step, "seconds": round(self._seconds, 3), **means[0]})
        self._statistics.clear()
        self._seconds = 0.0

    def _parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = dict(self.recipe.extras)
        for name, group in self.recipe.groups.items():
            parts |= {name: group.network, f"{name}.optimizer": group.optimizer, f"{name}.average": group.average}
        return {name: part for name, part in parts.items() if part is not None}

    def _buffers(self) -> list[torch.Tensor]:
        """Running statistics follow a rank's own batches. They are all that differs between ranks."""
        return [buffer for part in self._parts().values() if isinstance(part, nn.Module) for buffer in part.buffers()]

    def _save(self) -> None:
        buffers = self.ranks.gather([] if self.ranks.leads else [buffer.cpu() for buffer in self._buffers()])
        if self._writes:
            parts = {name: part.state_dict() for name, part in self._parts().items()}
            statistics = {name: torch.stack(values) for name, values in self._statistics.items()}
            epoch = {"statistics": statistics, "seconds": self._seconds}
            position = {"step": self.step, "history": self.history, "epoch": epoch}
            save_state(self.run, position | {"parts": parts, "buffers": buffers})
            if self.history and not statistics:
                write_history(self.run.history, self.history)
        self._saved_at = time.monotonic()

    def _resume(self, last_step: int) -> None:
        state = self._leaders_state(self.run)
        if state and state["history"] and self._writes:
            write_history(self.run.history, state["history"])
        if state and state["step"] > last_step:
            # An earlier epoch than the saved one is trained again from the start, and must not replace the later state.
            state, self._writes = None, False
        if state:
            self._restore(state)
        elif origin := self.config.extend or self.config.init_from:
            self._start_from(RunFolder(origin))

    def _leaders_state(self, run: RunFolder) -> State | None:
        return self.ranks.gather(load_state(run) if self.ranks.leads else None)[0]

    def _restore(self, state: State) -> None:
        self.step, self.history, self._seconds = state["step"], state["history"], state["epoch"]["seconds"]
        for name, values in state["epoch"]["statistics"].items():
            self._statistics[name] = list(values.to(self.ranks.device))
        for name, part in self._parts().items():
            part.load_state_dict(state["parts"][name])
        if 0 < self.ranks.rank < len(state["buffers"]):
            for buffer, saved in zip(self._buffers(), state["buffers"][self.ranks.rank], strict=True):
                buffer.copy_(saved)

    def _start_from(self, origin: RunFolder) -> None:
        if not (state := self._leaders_state(origin)):
            raise ConfigError(f"{origin.path}: this run has no checkpoint. Train it again first.")
        try:
            if self.config.extend:
                self._restore(state)
            else:
                for name, group in self.recipe.groups.items():
                    group.network.load_state_dict(state["parts"][name])
        except (KeyError, RuntimeError, ValueError):
            raise ConfigError(
                f"{origin.path}: its networks have another shape. Keep the sizes and variables of {origin.config}"
            ) from None


def rate_factor(step: int, config: TrainingConfig) -> float:
    """1 until `decay_start`, then falling linearly to 0 at the planned end."""
    left = 1 - step / (config.epochs * config.steps_per_epoch)
    return min(1.0, left / (1 - config.decay_start)) if config.decay_start < 1 else 1.0
