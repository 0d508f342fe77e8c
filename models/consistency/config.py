"""The consistency family's settings, its chain of stages and its default search space."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from pipeline.config.section import AbsolutePath, Integers, redefault, setting
from pipeline.config.training import (
    OneDomainConfig,
    Settings,
    conditional_setting,
    decay_start_setting,
    micro_batch_setting,
    settings_of,
    warmup_setting,
)
from pipeline.models.family import Prerequisite

Backbone = Literal["small", "ddpmpp", "adm", "edm2-s", "edm2-m", "edm2-l", "edm2-xl"]

NETWORK = (
    "network",
    "width",
    "multipliers",
    "blocks",
    "attention_resolutions",
    "patch_size",
    "conditional",
    "warp",
)
_TUNING = ("ratio_q", "ratio_k", "ratio_b", "ratio_limit", "ratio_levels", "distill", "huber", "squared")
_ONLY_OF_TUNING = ("first_level", "t_mean", "t_std", "t_df")
_TRUNCATED = ("transition", "truncated_mean", "truncated_std", "truncated_df", "boundary_share", "boundary_lambda")
_OPTIMISING = (
    "seed",
    "epochs",
    "steps_per_epoch",
    "batch_size",
    "micro_batch",
    "precision",
    "clip_norm",
    "augment",
    "dropout",
    "dropout_resolutions",
    "optimizer",
    "beta1",
    "beta2",
    "eps",
    "lr",
    "warmup_steps",
    "sqrt_decay_steps",
    "decay_start",
    "ema_decay",
    "ema_gamma",
)
_STAGE_DEFAULTS: dict[str, dict[str, Any]] = {
    "denoising": {"t_mean": -0.8, "t_std": 1.4, "weighting": "cout_sq", "epochs": 3, "lr": 3e-3},
    "truncated": {"epochs": 2, "lr": 3e-4, "ratio_levels": 1},
}


class ConsistencyConfig(OneDomainConfig):
    stage: Literal["denoising", "tuning", "truncated"] = setting(
        "tuning", "The last stage to train: denoising, tuning or truncated. Earlier ones inherit its settings."
    )
    denoising: Settings = settings_of("denoising", "the denoising warm-up")
    tuning: Settings = settings_of("tuning", "the tuning that comes before a truncated stage")
    teacher: AbsolutePath | None = setting(
        None, "A model.pt of the stage before, to build on in place of training that.", hashed=False
    )
    noise_level: float | None = setting(
        None, "The noise that a translation adds and removes. Default: chosen from the spectra.", gt=0, le=80
    )

    network: Backbone = setting("small", "small, ddpmpp, adm, or edm2-s, -m, -l or -xl.")
    width: int | None = setting(None, "Channels of the first level. Default: the backbone's.", ge=2, le=1024)
    multipliers: Integers = setting((), "Each level's width, in multiples of --width. Default: the backbone's.")
    blocks: int | None = setting(None, "Blocks of each level. Default: the backbone's.", ge=1)
    attention_resolutions: Integers | None = setting(
        None, "Sides of the feature maps that get attention. Default: the backbone's."
    )
    dropout: float = setting(0.0, "Share of the features that each block drops in training.", ge=0, lt=1)
    dropout_resolutions: Integers = setting((), "Sides of the feature maps that get dropout. Default: all.")
    conditional: bool = conditional_setting()
    warp: float = setting(
        0.0, "Chance of each flip, scaling, rotation, stretch and shift. The network is told.", ge=0, le=1
    )

    epochs: int = redefault(OneDomainConfig, "epochs", 6)
    patch_size: int = redefault(OneDomainConfig, "patch_size", 32)
    batch_size: int = redefault(OneDomainConfig, "batch_size", 8)
    micro_batch: int | None = micro_batch_setting()
    optimizer: Literal["Adam", "RAdam"] = setting("Adam", "Adam or RAdam.")
    eps: float = setting(1e-8, "The optimiser's epsilon.", gt=0)
    lr: float = redefault(OneDomainConfig, "lr", 1e-3)
    warmup_steps: int = warmup_setting(50)
    sqrt_decay_steps: int = setting(0, "Steps after which the rate falls as 1 / √steps. 0 is never.", ge=0)
    decay_start: float = decay_start_setting(0.3)
    ema_gamma: float | None = setting(None, "Average the weights with this power of time, in place of ema_decay.", gt=0)

    t_mean: float = setting(-1.1, "Centre of the logarithm of the training noise level t.")
    t_std: float = setting(2.0, "Its scale.", gt=0)
    t_df: float | None = setting(None, "Its degrees of freedom as a Student's t. Default: it is normal.", gt=0)
    t_lower: float = setting(0.002, "Least t.", gt=0)
    t_upper: float = setting(80.0, "Greatest t, from which sampling starts.", gt=0)

    weighting: Literal["gap", "sqrt_gap", "cout", "cout_sq", "one"] = setting(
        "gap", "Divide a sample's loss by t − r (gap), its root (sqrt_gap), c_out (cout), its square (cout_sq), or one."
    )
    huber: float = setting(0.0, "Above 0, the RMS error below which the loss is quadratic.", ge=0)
    squared: bool = setting(False, "Take the squared error in place of its root.")
    ratio_q: float = setting(2.0, "Each level divides the gap between the two noise levels, t − r, by this.", gt=1)
    ratio_k: float = setting(8.0, "At small t, that gap is wider by up to 1 + k / 2.", ge=0)
    ratio_b: float = setting(1.0, "How soon that widening fades as t grows.", ge=0)
    ratio_limit: float = setting(0.999, "Greatest r / t.", ge=0, lt=1)
    ratio_levels: int = setting(6, "Levels of the gap. Each has an equal share of the run.", ge=1, le=100)
    first_level: int = setting(0, "The level at which tuning starts. At -1, r is 0.", ge=-1, le=100)
    distill: bool = setting(False, "Step from t to r with the frozen warm-up, in place of the known noise.")

    transition: float = setting(1.0, "The noise level below which a truncated model is its teacher.", gt=0)
    truncated_mean: float = setting(
        0.0, "Takes the place of t_mean in the truncated stage, where t is above the transition."
    )
    truncated_std: float = setting(0.2, "Takes the place of t_std there.", gt=0)
    truncated_df: float | None = setting(0.01, "Takes the place of t_df there.", gt=0)
    boundary_share: float = setting(0.25, "Share of each batch that lies at the transition.", gt=0, lt=1)
    boundary_lambda: float = setting(0.1, "Weight of the loss there.", ge=0)

    @model_validator(mode="before")
    @classmethod
    def _default_by_stage(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _STAGE_DEFAULTS.get(str(given.get("stage")), {}) | given

    @model_validator(mode="after")
    def _check_stage(self) -> Self:
        unused = {
            "denoising": (*_TUNING, *_TRUNCATED, "first_level", "denoising", "tuning", "teacher"),
            "tuning": (*_TRUNCATED, "tuning"),
        }
        self.refuse_changed(unused.get(self.stage, ()), f"when stage is {self.stage}")
        self.refuse_changed(("patience",), "on a consistency model, whose loss cannot rank its epochs")
        if self.huber:
            self.refuse_changed(("squared",), "with huber")
        if self.ema_gamma:
            self.refuse_changed(("ema_decay",), "with ema_gamma")
        if self.network == "small":
            self.refuse_changed(("attention_resolutions",), "on the small network")
        if self.t_lower >= self.t_upper:
            raise ValueError("t_lower must be below t_upper")
        if self.stage == "truncated" and self.transition >= self.t_upper:
            raise ValueError("transition must be below t_upper")
        return self

    @property
    def prerequisite(self) -> str | None:
        has_its_start = self.init_from and self.stage == "tuning" and not self.distill
        return None if self.teacher or has_its_start else self.stage_before

    @property
    def stage_before(self) -> str | None:
        return {"tuning": "denoising", "truncated": "tuning"}.get(self.stage)

    @property
    def has_classes(self) -> bool:
        return self.conditional

    def files_read(self) -> tuple[Path, ...]:
        return (self.teacher,) if self.teacher else ()

    def identity(self) -> dict[str, Any]:
        return {name: value for name, value in self.hashed().items() if name != "noise_level"}


_WARM_UP = Prerequisite(
    "denoising",
    "consistency",
    ConsistencyConfig,
    {"stage": "denoising", "suffix": "denoising"},
    inherited=_OPTIMISING,
    shared=NETWORK,
    follows_presets=True,
)
_FIRST_STAGE = Prerequisite(
    "tuning",
    "consistency",
    ConsistencyConfig,
    inherited=(*_OPTIMISING, *_TUNING, "weighting"),
    shared=(*NETWORK, *_ONLY_OF_TUNING, "t_lower", "t_upper", "denoising"),
    follows_presets=True,
)


def earlier_stages(given: Mapping[str, Any]) -> tuple[Prerequisite, ...]:
    stage = str(given.get("stage", "tuning"))
    return {"tuning": (_WARM_UP,), "truncated": (_WARM_UP, _FIRST_STAGE)}.get(stage, ())


SPACE = {
    "lr": {"low": 3e-5, "high": 2e-3, "log": True},
    "dropout": {"low": 0.0, "high": 0.4},
    "t_mean": {"low": -1.5, "high": 0.0},
    "ratio_q": [2, 4],
}
