"""The supervised family's settings and its default search space."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import NonNegativeFloat, PositiveInt, TypeAdapter, ValidationError, model_validator

from pipeline.config.section import AbsolutePath, Arguments, CommaList, Names, redefault, setting
from pipeline.config.training import Conditions, TrainingConfig, conditions_setting

Backbone = Literal["fcn", "resnet9", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152"]
Milestones = Annotated[tuple[PositiveInt, ...], CommaList]
_OF_MILESTONES = ("milestones", "target_lrs", "final_lr", "exp_factor")


class SupervisedConfig(TrainingConfig):
    targets: Names = setting(
        (),
        "What to predict: variables, fluxes, lwcre, swcre or radiation (those two and clt); or label, or domain. "
        "Default: the labels if there are any, else radiation.",
    )
    predictors: Names = setting((), "What to predict from. Default: all other variables, and rsdt for swcre.")
    conditions: Conditions = conditions_setting()
    domains: Annotated[tuple[Literal["sim", "obs"], ...], CommaList] = setting(
        (), "The domains to learn from. Of two, the network is told which it sees. Default: all that are given."
    )
    problem: Literal["auto", "classification", "regression"] = setting(
        "auto", "classification or regression. auto classifies text, whole-number labels and --class-edges."
    )
    granularity: Literal["auto", "field", "pixel"] = setting(
        "auto", "Predict for each field or for each pixel. auto takes fields for labels, and pixels for variables."
    )
    class_edges: Annotated[tuple[float, ...], CommaList] = setting((), "Values that cut a variable into classes.")
    label_count: int | None = setting(None, "Learn from only this many steps, balanced by class.", ge=1)
    patch_size: int | None = setting(
        None, "Height and width of the training patches, in cells. Default: whole fields, or 16 for pixels.", ge=2
    )
    batch_size: int = redefault(TrainingConfig, "batch_size", 32)
    steps_per_epoch: int = redefault(TrainingConfig, "steps_per_epoch", 250)
    shuffle: bool = setting(True, "Take the examples in a new order in each pass.")
    augment: Annotated[tuple[Literal["flip", "turn", "crop", "cutout", "colour"], ...], CommaList] = setting(
        (), "Random changes to the examples: flip, turn, crop, cutout, colour."
    )
    valid_iters: int = setting(50, "Most batches to validate on after an epoch. -1 is all, and 0 none.", ge=-1)

    network: Backbone = setting("fcn", "fcn (small and fully convolutional), resnet9, or resnet18, 34, 50, 101 or 152.")
    width: int | None = setting(None, "Channels of the first layer. Default: 32 for fcn, and 64 for ResNets.", ge=1)
    head: Literal["linear", "mlp"] = setting("linear", "linear, or mlp for a hidden layer.")
    regression_loss: Literal["l1", "l2"] = setting("l1", "l1 or l2, on standardised targets.")
    pretrained: AbsolutePath | None = setting(None, "A model.pt whose backbone to start from.", hashed=False)
    finetune: bool = setting(True, "Let the loss reach the backbone. If false, only the head learns.")
    head_steps: int = setting(0, "Steps at the start in which only the head learns.", ge=0)

    optimizer: str = setting("Adam", "Any class of torch.optim, or FusedAdam.")
    optimizer_args: Arguments = setting({}, "Its further arguments, as in {betas: [0.8, 0.999]}.")
    weight_decay: float = setting(1e-5, "The optimiser's weight decay.", ge=0)
    lr: float = setting(1e-2, "Peak learning rate.", gt=0)
    final_lr: float = setting(1e-6, "Learning rate at the last milestone, and after it.", ge=0)
    milestones: Milestones = setting(
        (), "Epochs at which the rate changes course. The last is the default --epochs. Default: a fifth, and the end."
    )
    target_lrs: Annotated[tuple[NonNegativeFloat, ...], CommaList] = setting(
        (), "The rates at the start and at each milestone. One value v means 0, v, 0. Default: 0, lr, final_lr."
    )
    exp_factor: float = setting(0.0, "Above 0, the last segment falls sooner than linearly; below, later.", gt=-1)
    lr_scheduler: str = setting("milestones", "milestones, or a class of torch.optim.lr_scheduler, stepped each epoch.")
    lr_scheduler_args: Arguments = setting({}, "Its arguments, as in {factor: 0.5, patience: 2}.")
    plateau_metric: str = setting("validation_loss", "The column of history.csv that ReduceLROnPlateau watches.")
    ema_decay: float = redefault(TrainingConfig, "ema_decay", 0.0)

    @model_validator(mode="before")
    @classmethod
    def _end_at_the_last_milestone(cls, given: dict[str, Any]) -> dict[str, Any]:
        with suppress(ValidationError):  # the field has the message
            if milestones := TypeAdapter(Milestones).validate_python(given.get("milestones", ())):
                return {"epochs": milestones[-1], **given}
        return given

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        by_milestones = self.lr_scheduler == "milestones"
        self.refuse_changed(
            ("lr_scheduler_args",) if by_milestones else _OF_MILESTONES, f"with lr_scheduler {self.lr_scheduler}"
        )
        if self.lr_scheduler.lower() != "reducelronplateau":
            self.refuse_changed(("plateau_metric",), "without lr_scheduler ReduceLROnPlateau")
        elif not self.valid_iters and self.plateau_metric.startswith("validation"):
            raise ValueError(f"plateau_metric {self.plateau_metric} needs validation. Raise valid_iters")
        if self.target_lrs:
            self.refuse_changed(("lr", "final_lr"), "with target_lrs")
        if sorted(set(self.milestones)) != list(self.milestones):
            raise ValueError("milestones must rise")
        if len(self.rates) != len(self.milestones or (0, 0)) + 1:
            raise ValueError("target_lrs needs a rate for the start, and one for each milestone")
        if key := min(self.optimizer_args.keys() & {"lr", "weight_decay"}, default=None):
            raise ValueError(f"{key} is a setting of its own. Take it out of optimizer_args")
        return self

    @model_validator(mode="after")
    def _check_problem(self) -> Self:
        if self.patience and not self.valid_iters:
            raise ValueError("patience needs validation. Raise valid_iters")
        if sorted(set(self.class_edges)) != list(self.class_edges):
            raise ValueError("class_edges must rise")
        if self.class_edges and self.problem == "regression":
            raise ValueError("class_edges make classes, and problem is regression. Leave one out")
        return self

    @property
    def rates(self) -> tuple[float, ...]:
        if len(self.target_lrs) == 1:
            return 0.0, *self.target_lrs, 0.0
        if self.target_lrs:
            return self.target_lrs
        rises = len(self.milestones) != 1
        return *[0.0] * rises, *[self.lr] * max(1, len(self.milestones) - 1), self.final_lr

    @property
    def milestone_steps(self) -> list[int]:
        return [epoch * self.steps_per_epoch for epoch in self.milestones] or [self.steps // 5, self.steps]

    def domains_read(self, given: Collection[str]) -> tuple[str, ...]:
        return tuple(domain for domain in ("sim", "obs") if domain in (self.domains or given))

    def files_read(self) -> tuple[Path, ...]:
        return (self.pretrained,) if self.pretrained else ()


SPACE = {
    "lr": {"low": 1e-4, "high": 1e-2, "log": True},
    "final_lr": {"low": 1e-7, "high": 1e-4, "log": True},
    "weight_decay": {"low": 1e-7, "high": 1e-3, "log": True},
    "exp_factor": {"low": -0.5, "high": 2.0},
}
