"""What a family gives the trainer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from pipeline.datasets.store import Store
from pipeline.training.lanes import InTurn
from pipeline.training.schedules import Curve, Schedule

Statistics = dict[str, Tensor]
Loss = Callable[[], tuple[Tensor, Statistics]]


@dataclass(frozen=True)
class Setup:
    """What a recipe is built from, besides its settings."""

    store: Store
    device: torch.device
    rank: int = 0
    processes: int = 1
    prerequisite: Path | None = None  # the model file of the run that this one builds on
    compile: bool = False

    def speed_up(self, *networks: nn.Module) -> None:
        """Compile the networks, if asked to. None may be under a gradient penalty, which needs a second derivative."""
        for network in networks if self.compile else ():
            # Without CUDA graphs: a replay overwrites earlier outputs, which chained blocks and micro-batches keep.
            network.compile()


@dataclass(frozen=True)
class OptimiserGroup:
    """Networks that one optimiser updates."""

    network: nn.Module
    optimizer: Optimizer
    schedule: Schedule | None = None  # None leaves the rate as it is
    average: nn.Module | None = None  # a copy, in which the trainer keeps a moving average of the weights
    constrain: Callable[[], None] | None = None  # called after each update
    average_decay: Callable[[int], float] | None = None  # for each step, in place of `ema_decay`

    @property
    def saved(self) -> nn.Module:
        """The networks that are validated and exported."""
        return self.network if self.average is None else self.average


class Phase:
    """One update of one group. Several losses are those of equal parts of the batch, and are taken in turn."""

    def __init__(self, group: str, *losses: Loss) -> None:
        self.group, self.losses, self.divisor, self.lanes = group, losses, len(losses), InTurn()


class SummedPhase(Phase):
    """An update whose losses add up. They share no part of their graphs, so `lanes` may take them side by side."""

    def __init__(self, group: str, losses: Sequence[Loss], lanes: InTurn) -> None:
        super().__init__(group, *losses)
        self.divisor, self.lanes = 1, lanes


def micro_batches(size: int, most: int | None) -> list[slice]:
    """The fewest equal parts of a batch that have no more than `most` samples."""
    part = max(part for part in range(1, min(size, most or size) + 1) if size % part == 0)
    return [slice(first, first + part) for first in range(0, size, part)]


class Learner(Protocol):
    """Networks, and the updates that they get. It is all that a `Stepper` needs."""

    @property
    def groups(self) -> Mapping[str, OptimiserGroup]: ...

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        """Draw the step's batch, and yield its updates in order. They may share a forward pass."""


class Recipe(Learner, Protocol):
    """What the trainer needs of a family: its updates, its validation, and the contents of its model file."""

    @property
    def extras(self) -> Mapping[str, nn.Module]:
        """Whatever else changes in training, and so belongs in a checkpoint."""

    def validate(self) -> Mapping[str, float]:
        """Scores after an epoch, or none. The epoch with the highest `validation_score` is the best."""

    def export(self) -> dict[str, Any]:
        """The contents of a model file."""


@runtime_checkable
class Successor(Protocol):
    """A recipe whose networks were trained in another way by an earlier release."""

    def take_over(self, parts: Mapping[str, Any]) -> bool:
        """If these parts of a checkpoint are that release's, start from their weights and return True."""


def adam_group(
    network: nn.Module, rate: Callable[[int], float], betas: tuple[float, float], averaged: bool = False, **more: Any
) -> OptimiserGroup:
    """A group that Adam updates, at a rate for each step. `more` are further arguments of AdamW."""
    optimizer = torch.optim.AdamW(network.parameters(), rate(0), betas, fused=True, **{"weight_decay": 0.0, **more})
    return OptimiserGroup(network, optimizer, Curve(optimizer, rate), deepcopy(network) if averaged else None)
