"""A small classifier that learns to tell two sets of patches apart."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.models.supervised.config import SupervisedConfig
from pipeline.models.supervised.networks import SupervisedNetwork
from pipeline.models.supervised.recipe import training_group
from pipeline.training.randomness import INITIALISATION, seeded
from pipeline.training.ranks import Ranks
from pipeline.training.recipe import Phase
from pipeline.training.stepper import Stepper

PAIRS = 16  # in a batch
MOST_PASSES = 10
WIDTH = 16


class TwoSampleClassifier:
    """Learns to tell apart the two patches of standardised (pairs, 2, variables, y, x), which share their gaps."""

    def __init__(self, pairs: np.ndarray, most_steps: int, device: torch.device) -> None:
        steps = min(most_steps, -(-MOST_PASSES * len(pairs) // PAIRS))
        config = SupervisedConfig(epochs=1, steps_per_epoch=steps)
        self._pairs, self._device = torch.from_numpy(pairs), device
        with seeded(config.seed, INITIALISATION):
            self._network = SupervisedNetwork("fcn", WIDTH, "linear", pairs.shape[2], 1, pooled=True).to(device)
        self.groups = {"classifier": training_group(self._network, config)}
        stepper = Stepper(self, config, Ranks(device))
        for step in range(steps):
            stepper.step(step)
        self._network.eval()

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        pairs = self._pairs[rng.integers(len(self._pairs), size=PAIRS)]
        yield Phase("classifier", lambda: (functional.softplus(-self._margins(pairs)).mean(), {}))

    @torch.no_grad()
    def is_right(self, pairs: np.ndarray) -> np.ndarray:
        """Whether each patch is classified rightly, as (pairs, 2)."""
        return (torch.cat([self._margins(some) for some in torch.from_numpy(pairs).split(64)]) > 0).cpu().numpy()

    def _margins(self, pairs: Tensor) -> Tensor:
        logits = self._network(pairs.flatten(0, 1).to(self._device)).view(-1, 2)
        return logits * logits.new_tensor([-1, 1])
