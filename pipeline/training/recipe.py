"""What a family gives the trainer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

Statistics = dict[str, Tensor]


@dataclass(frozen=True)
class Group:
    """Networks that one optimiser updates."""

    network: nn.Module
    optimizer: Optimizer
    average: nn.Module | None = None  # a copy, in which the trainer keeps a moving average of the weights


@dataclass(frozen=True)
class Phase:
    """One update of one group."""

    group: str
    loss: Callable[[], tuple[Tensor, Statistics]]


class Recipe(Protocol):
    @property
    def groups(self) -> Mapping[str, Group]: ...

    @property
    def extras(self) -> Mapping[str, nn.Module]:
        """Whatever else changes in training, and so belongs in a checkpoint."""

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        """Draw the step's batch, and yield its updates in order. They may share a forward pass."""

    def export(self) -> dict[str, Any]:
        """The contents of a model file."""
