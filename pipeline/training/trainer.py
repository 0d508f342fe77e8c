"""The training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from pipeline.cluster.stopping import Stopped, deferred, stop_reason
from pipeline.config.training import TrainingConfig
from pipeline.errors import ConfigError, DivergedError
from pipeline.training.logs import Listener
from pipeline.training.progress import TrainingProgress, write_history
from pipeline.training.randomness import INITIALISATION, seeded
from pipeline.training.ranks import Ranks
from pipeline.training.recipe import Recipe, Successor
from pipeline.training.run_folder import RunFolder
from pipeline.training.schedules import History
from pipeline.training.stepper import Stepper
from pipeline.training.tensor_file import State, load_state, save_state

ALONE = Ranks(torch.device("cpu"))

SCORE = "validation_score"


class Trainer:
    """Trains a recipe epoch by epoch, with validation, checkpoints and resuming."""

    def __init__(self, recipe: Recipe, config: TrainingConfig, run: RunFolder, ranks: Ranks = ALONE) -> None:
        self.recipe, self.config, self.run, self.ranks = recipe, config, run, ranks
        self.step = 0
        self.history: list[dict[str, float]] = []
        self._statistics: dict[str, list[torch.Tensor]] = defaultdict(list)  # of the epoch in progress
        self._seconds = 0.0  # likewise
        self._writes = ranks.leads
        self._saved_at = time.monotonic()
        self._stepper = Stepper(recipe, config, ranks)
        self._best: State = {}  # by group: the saved networks as they were after the best epoch
        self._inherited = 0  # epochs of the run that this one extends

    @property
    def stopped_by(self) -> str:
        """Why the run ended before its time, or nothing."""
        return early_stop(self.history, self.config.patience, self._inherited)

    def go_back_to_best(self) -> None:
        for name, weights in self._best.items():
            self.recipe.groups[name].saved.load_state_dict(weights)

    def train(self, checkpoint_seconds: float = math.inf, listeners: Sequence[Listener] = ()) -> None:
        """Bring the recipe to the end of `config.last_epoch`, from the saved state if there is one.

        On a signal or at a deadline, save and raise `Stopped`.
        """
        last_step = self.config.last_epoch * self.config.steps_per_epoch
        self._resume(last_step)
        with deferred(), TrainingProgress(self.run, self.config, self.step, silent=not self.ranks.leads) as progress:
            while self.step < last_step and not self.stopped_by:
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
            if self.stopped_by:
                progress.say(f"Stopped early by {self.stopped_by}. The best epoch was {best_epoch(self.history)}")

    def _train_step(self) -> None:
        started = time.perf_counter()
        for name, value in self._stepper.step(self.step, self.history).items():
            self._statistics[name].append(value)
        self.step += 1
        self._seconds += time.perf_counter() - started

    def _end_epoch(self) -> None:
        """Validate, and add a row to the history. It has the leader's statistics, but a NaN on any rank ends all."""
        started, epoch = time.perf_counter(), len(self.history) + 1
        means = self.ranks.gather({name: torch.stack(each).mean().item() for name, each in self._statistics.items()})
        row = next((each for each in means if not_finite(each)), means[0])
        if (name := not_finite(row)) is None:
            with torch.no_grad(), seeded(self.config.seed, INITIALISATION):  # the same noise in every epoch
                row |= self.ranks.gather(self.recipe.validate() if self.ranks.leads else {})[0]
        elif not (self.config.patience and self._best):
            raise DivergedError(
                f"{self.run.path}: training diverged in epoch {epoch}: {name} is {row[name]}. Lower lr."
            )
        seconds = round(self._seconds + time.perf_counter() - started, 3)
        self.history.append({"epoch": epoch, "step": self.step, "seconds": seconds, **row})
        if best_epoch(self.history) == epoch:
            self._best = {name: deepcopy(group.saved.state_dict()) for name, group in self.recipe.groups.items()}
        self._statistics.clear()
        self._seconds = 0.0

    def _parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = dict(self.recipe.extras)
        for name, group in self.recipe.groups.items():
            parts |= {name: group.network, f"{name}.optimizer": group.optimizer, f"{name}.average": group.average}
        parts |= {f"{name}.scaler": scaler for name, scaler in self._stepper.scalers.items() if scaler.is_enabled()}
        return {name: part for name, part in parts.items() if part is not None}

    def _buffers(self) -> list[torch.Tensor]:
        """The running statistics of the networks. They follow a rank's own batches, and so differ between ranks."""
        return [buffer for part in self._parts().values() if isinstance(part, nn.Module) for buffer in part.buffers()]

    def _save(self) -> None:
        buffers = self.ranks.gather([] if self.ranks.leads else [buffer.cpu() for buffer in self._buffers()])
        if self._writes:
            parts = {name: part.state_dict() for name, part in self._parts().items()}
            statistics = {name: torch.stack(values) for name, values in self._statistics.items()}
            epoch = {"statistics": statistics, "seconds": self._seconds}
            position = {"step": self.step, "history": self.history, "epoch": epoch, "inherited": self._inherited}
            save_state(self.run, position | {"parts": parts, "buffers": buffers, "best": self._best})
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
        """None also if the recipe can only take its first weights from it, which it then has."""
        state = self.ranks.gather(load_state(run) if self.ranks.leads else None)[0]
        is_taken_over = state and isinstance(self.recipe, Successor) and self.recipe.take_over(state["parts"])
        return None if is_taken_over else state

    def _restore(self, state: State) -> None:
        self.step, self.history, self._seconds = state["step"], state["history"], state["epoch"]["seconds"]
        self._best, self._inherited = state["best"], state["inherited"]
        for name, values in state["epoch"]["statistics"].items():
            self._statistics[name] = list(values.to(self.ranks.device))
        for name, part in self._parts().items():
            part.load_state_dict(state["parts"][name])
        if 0 < self.ranks.rank < len(state["buffers"]):
            for buffer, saved in zip(self._buffers(), state["buffers"][self.ranks.rank], strict=True):
                buffer.copy_(saved)

    def _start_from(self, origin: RunFolder) -> None:
        try:
            if not (state := self._leaders_state(origin)):
                if origin.state.exists():
                    return
                raise ConfigError(f"{origin.path}: this run has no checkpoint. Train it again first.")
            if self.config.extend:
                self._restore(state)
                self._inherited = len(self.history)
            else:
                for name, group in self.recipe.groups.items():
                    group.network.load_state_dict(state["parts"][name])
        except (KeyError, RuntimeError, ValueError):
            raise ConfigError(
                f"{origin.path}: its networks have another shape. Keep the sizes and variables of {origin.config}"
            ) from None


def not_finite(row: Mapping[str, float]) -> str | None:
    """The first training statistic that is not a finite number."""
    return next((name for name, x in row.items() if not (name.startswith("validation_") or math.isfinite(x))), None)


def best_epoch(history: History) -> int | None:
    """The first epoch with the highest validation score, or None if none was scored."""
    scored = [row for row in history if math.isfinite(row.get(SCORE, math.nan))]
    return int(max(scored, key=lambda row: row[SCORE])["epoch"]) if scored else None


def early_stop(history: History, patience: int | None, since: int = 0) -> str:
    """Why the run is over, or nothing. Epochs up to `since` belong to the run that this one extends."""
    if patience is None or len(history) <= since:
        return ""
    if not_finite(history[-1]):
        return "divergence"
    return "a plateau" if len(history) - max(best_epoch(history) or 0, since) >= patience else ""
