"""One training step of a supervised model, and its validation."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.errors import ConfigError
from pipeline.metrics.prediction import prediction_scores, prediction_sums
from pipeline.models.model_file import read_model
from pipeline.models.supervised.config import SupervisedConfig
from pipeline.models.supervised.encoding import fit_encoding
from pipeline.models.supervised.examples import Batch, ExampleBatches, ExampleTiles
from pipeline.models.supervised.networks import SupervisedNetwork
from pipeline.models.supervised.predictor import ARCHITECTURE, NetworkPredictor, make_network
from pipeline.models.supervised.problem import find_problem
from pipeline.training.by_name import optimizer_by_name
from pipeline.training.recipe import OptimiserGroup, Phase, Setup, Statistics
from pipeline.training.schedules import Curve, Schedule, TorchSchedule, milestone_rate


class SupervisedRecipe:
    def __init__(self, config: SupervisedConfig, setup: Setup) -> None:
        self.config, self.setup, problem = config, setup, find_problem(config, setup.store)
        self.encoding = fit_encoding(problem, config.conditions, setup.store)
        self.architecture = {key: getattr(config, key) for key in ARCHITECTURE}
        self.network = make_network(self.architecture, self.encoding).to(setup.device)
        if config.batch_size < 2 and (config.network != "fcn" or config.head == "mlp"):
            raise ConfigError("Batch normalisation needs two examples in each process. Raise --batch-size.")
        if config.pretrained:
            self._load_backbone(config.pretrained)
        self.groups, self.extras = {"training": training_group(self.network, config)}, dict[str, nn.Module]()
        setup.speed_up(self.network.backbone)
        splits = ("train", "validation") if config.valid_iters else ("train",)
        self.examples = {
            s: ExampleBatches(config, ExampleTiles(config, setup.store, problem, s), self.encoding, setup.device)
            for s in splits
        }

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        count = self.config.batch_size
        batch = self.examples["train"].training((step * self.setup.processes + self.setup.rank) * count, count, rng)
        yield Phase("training", partial(self._loss, batch, self.config.finetune and step >= self.config.head_steps))

    def validate(self) -> dict[str, float]:
        config, targets, network = self.config, self.encoding.targets, self._saved_network()
        if not config.valid_iters:
            return {}
        sums, loss = [], np.zeros(2)
        most_batches = config.valid_iters if config.valid_iters > 0 else None
        count = config.batch_size * self.setup.processes
        for inputs, truth in self.examples["validation"].in_order(count, most_batches):
            outputs = network(inputs)
            loss += [term.item() for term in self._total_loss(outputs.double(), truth)]
            predicted = (outputs.softmax(dim=1) if targets.classes else outputs).cpu().numpy()
            sums.append(prediction_sums(predicted, truth.cpu().numpy(), targets.classes))
        score = prediction_scores(np.sum(sums, axis=0), targets.names, targets.classes)["score"]
        return {"validation_loss": float(loss[0] / max(loss[1], 1)), "validation_score": score}

    def export(self) -> dict[str, Any]:
        return NetworkPredictor(self._saved_network(), self.architecture, self.encoding, self.setup.device).plain()

    def _saved_network(self) -> SupervisedNetwork:
        return cast(SupervisedNetwork, self.groups["training"].saved.eval())

    def _loss(self, batch: Batch, backbone_learns: bool) -> tuple[Tensor, Statistics]:
        inputs, truth = batch
        self.network.train()
        self.network.backbone.train(backbone_learns)  # a frozen one keeps its running statistics too
        with torch.set_grad_enabled(backbone_learns):
            features = self.network.features(inputs)
        outputs = self.network.from_features(features, inputs.shape[2:])
        total, count = self._total_loss(outputs, truth)
        hits = outputs.argmax(dim=1, keepdim=True) == truth
        return total / count.clamp(min=1), {
            "accuracy": hits.sum() / count.clamp(min=1)
        } if self.encoding.targets.classes else {}

    def _total_loss(self, outputs: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        """The sum over the known targets, and their number."""
        known = ~truth.isnan()
        if self.encoding.targets.classes:
            return functional.cross_entropy(outputs, truth[:, 0].nan_to_num(-100).long(), reduction="sum"), known.sum()
        error = (outputs - truth.nan_to_num()) * known
        return (error.abs() if self.config.regression_loss == "l1" else error.square()).sum(), known.sum()

    def _load_backbone(self, path: Path) -> None:
        """Strictly: the head is all that is left out."""
        donor = cast(NetworkPredictor, read_model(path).predictor)
        try:
            self.network.backbone.load_state_dict(donor.network.backbone.state_dict())
        except RuntimeError:
            raise ConfigError(
                f"{path}: its backbone is {donor.architecture['network']} of width"
                f" {donor.architecture['width'] or 'default'} on {donor.encoding.channels} input channels, and this"
                f" run has {self.encoding.channels}. Give the same --network, --width and number of predictors."
            ) from None


def training_group(network: nn.Module, config: SupervisedConfig) -> OptimiserGroup:
    has_no_decay = config.optimizer.lower() == "rprop" and not config.weight_decay
    decay = {} if has_no_decay else {"weight_decay": config.weight_decay}
    optimizer = optimizer_by_name(
        config.optimizer, network.parameters(), {"lr": config.lr, **decay, **config.optimizer_args}
    )
    schedule: Schedule
    if config.lr_scheduler == "milestones":
        rate = partial(milestone_rate, ends=config.milestone_steps, rates=config.rates, exponent=config.exp_factor)
        schedule = Curve(optimizer, rate)
    else:
        maximises = config.plateau_metric in ("validation_score", "accuracy")
        arguments = {"mode": "max"} | config.lr_scheduler_args if maximises else config.lr_scheduler_args
        schedule = TorchSchedule(optimizer, config.lr_scheduler, arguments, config.plateau_metric)
    return OptimiserGroup(network, optimizer, schedule, deepcopy(network) if config.ema_decay else None)
