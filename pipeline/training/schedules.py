"""Learning rates. A schedule has no saved state: it follows from the step and the history."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch.optim import Optimizer, lr_scheduler

from pipeline.errors import ConfigError
from pipeline.training.by_name import built, torch_class

History = Sequence[Mapping[str, float]]
CYCLE_PEAK, CYCLE_HALF_EPOCHS = 50, 4


class Schedule(Protocol):
    def set_rate(self, step: int, history: History) -> None: ...


@dataclass(frozen=True)
class Curve:
    """A schedule that gives a rate for each step."""

    optimizer: Optimizer
    rate: Callable[[int], float]

    def set_rate(self, step: int, history: History) -> None:
        for settings in self.optimizer.param_groups:
            settings["lr"] = self.rate(step)


class TorchSchedule:
    """Any scheduler of torch. It advances once for each epoch, and after a resume goes through the history again."""

    def __init__(self, optimizer: Optimizer, name: str, arguments: Mapping[str, Any], watched: str) -> None:
        kind = torch_class(lr_scheduler, lr_scheduler.LRScheduler, name, "lr_scheduler")
        self._scheduler = built(kind, optimizer, arguments, "lr_scheduler_args")
        self._optimizer, self._watched, self._epochs = optimizer, watched, 0
        self._first_rates = [settings["lr"] for settings in optimizer.param_groups]

    def set_rate(self, step: int, history: History) -> None:
        if self._epochs == 0:  # a checkpoint brings the rate that it had reached
            for settings, rate in zip(self._optimizer.param_groups, self._first_rates, strict=True):
                settings["lr"] = rate
        for row in history[self._epochs :]:
            self._advance(row)
        self._epochs = len(history)

    def _advance(self, row: Mapping[str, float]) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # that no update came in between
                if not isinstance(self._scheduler, lr_scheduler.ReduceLROnPlateau):
                    self._scheduler.step()
                elif self._watched in row:
                    self._scheduler.step(row[self._watched])
                else:
                    raise ConfigError(f"plateau_metric: the history has no '{self._watched}', but {', '.join(row)}.")
        except ValueError as error:
            raise ConfigError(f"lr_scheduler_args: {error}. A scheduler takes one step for each epoch.") from None


def warm_up(step: int, steps: int) -> float:
    """A factor that rises linearly to 1 in so many `steps`."""
    return min((step + 1) / steps, 1) if steps else 1


def linear_decay(step: int, steps: int, start: float) -> float:
    """A factor that is 1 for the share `start` of the steps, and then falls linearly to 0 at their end."""
    return min(1.0, (1 - step / steps) / (1 - start)) if start < 1 else 1.0


def rise_and_cosine(step: int, steps: int, first: float, peak: float, rising: float) -> float:
    """A rate that rises linearly from `first` to `peak` in the share `rising` of the steps, then falls as a cosine."""
    if (done := step / steps) < rising:
        return first + (peak - first) * done / rising
    return peak * (1 + math.cos(math.pi * (done - rising) / (1 - rising))) / 2


def triangular(step: int, steps_per_epoch: int) -> float:
    """A factor that goes from 1 toward CYCLE_PEAK and back, with an amplitude that shrinks from cycle to cycle."""
    cycle, place = divmod(step / (CYCLE_HALF_EPOCHS * steps_per_epoch), 2)
    return 1 + (CYCLE_PEAK - 1) * (1 - abs(place - 1)) / math.sqrt(math.log(2 + cycle))


def milestone_rate(step: int, ends: Sequence[int], rates: Sequence[float], exponent: float) -> float:
    """Linear from each rate to the next, both included, in the steps up to each of `ends`. The last rate then holds.

    In the last segment, the part above the final rate is multiplied by (the share that is left) ** exponent.
    """
    for i, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if step < end:
            done = (step - start) / (end - start - 1) if end - start > 1 else 0.5
            damping = (1 - done * (1 - 1e-7)) ** exponent if end == ends[-1] else 1
            return rates[i + 1] + (rates[i] - rates[i + 1]) * (1 - done) * damping
    return rates[-1]
