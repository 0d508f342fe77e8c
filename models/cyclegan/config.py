"""The CycleGAN's settings, its default search space and its ablations."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, NonNegativeFloat, model_validator

from pipeline.config.data import DataConfig
from pipeline.config.local import LOCAL_SPACE, LocalConfig
from pipeline.config.quantities import CLOUD
from pipeline.config.section import YamlText, setting
from pipeline.config.training import (
    Conditions,
    Flips,
    TrainingConfig,
    conditions_setting,
    decay_start_setting,
    flips_setting,
    penalty_name,
)
from pipeline.errors import ConfigError, nearest_hint

Penalty = Annotated[Literal["zero_centred", "gulrajani", "meschederreal", "none"], BeforeValidator(penalty_name)]

IDENTITY, CONSISTENCY, CYCLE = "identity_lambda", "segmentation_consistency_lambda", "cycled_lambda"
OF_PATCHES = "patch_size", "augment", "cycled_lambda", "difference", "pretrain", "reg", "sliced_lambda"
OF_CRITICS = "df_disc", "disc_lr", "n_critic", "gan_loss", "gan_lambda", "const"
OF_PENALTY = "gradient_penalty_mode", "gradient_penalty_weight", "gradient_penalty_every"
LEFT_OUT = {
    "full": (),
    "no identity": (IDENTITY,),
    "no consistency": (CONSISTENCY,),
    "no identity, no consistency": (IDENTITY, CONSISTENCY),
    "no cycle, no consistency": (CYCLE, CONSISTENCY),
}


def _dependence_factor(between: str) -> Any:
    return setting(1.0, f"By place: a factor on the part of that loss which is {between}.", hashed="if changed", ge=0)


class CycleGANConfig(LocalConfig, TrainingConfig):
    direction: Literal["sim2obs", "obs2sim"] = setting(
        "sim2obs", "sim2obs, or obs2sim to make obs look simulated.", hashed="if changed"
    )
    patch_size: int = setting(16, "Height and width of the training patches, in cells.", ge=4, le=512)
    conditions: Conditions = conditions_setting()
    scaling: Literal["scores", "minmax"] = setting(
        "scores", "scores: quantile mapping, calibration and exact physics. minmax: log1p on [0, 1], and none of those."
    )
    augment: Flips = flips_setting()
    full: bool = setting(True, "Train on the whole training split. If false, on 16 of its steps.")
    dummy: bool = setting(False, "Draw the batches but skip the updates, to try a setup.")

    generator: Literal["residual", "separable"] = setting("residual", "residual, or the reference study's separable.")
    df_gen: int = setting(32, "Width of the generators.", ge=1, le=2048)
    noise_channels: int = setting(3, "Noise fields that a generator draws texture from.", ge=0, le=64)
    normtype: Literal["no", "batchnorm", "instancenorm"] = setting(
        "no", "A separable generator's normalisation: no, batchnorm or instancenorm."
    )
    dropout: float = setting(0.0, "A separable generator's dropout.", ge=0, lt=1)
    gen_groups: int = setting(1, "Groups of a separable generator's convolutions from df_gen to df_gen.", ge=1)
    critic: Literal["paired", "strided"] = setting(
        "paired", "paired (a judge of cells and one of texture), or the reference study's strided."
    )
    df_disc: int = setting(32, "Width of the critics.", ge=1, le=2048)
    activation: Literal["linear", "relu", "softplus", "elu", "sigmoid", "swish", "tanh"] = setting(
        "linear", "After a strided critic's last convolution: linear, relu, softplus, elu, sigmoid, swish or tanh."
    )
    disc_groups: int = setting(1, "Groups of a strided critic's second convolution.", ge=1)

    lr: float = setting(2e-3, "Learning rate of the generators.", gt=0)
    disc_lr: float | None = setting(3e-3, "Learning rate of the critics. null takes lr.", gt=0)
    beta1: float = setting(0.0, "Adam's decay of the mean gradient.", ge=0, lt=1)
    beta2: float = setting(0.99, "Adam's decay of the mean squared gradient.", ge=0, lt=1)
    decay_start: float = decay_start_setting(0.2)
    clr: bool = setting(False, "Cycle the learning rates between 1 and about 50 times their value, every 8 epochs.")
    n_critic: int = setting(1, "Critics update on every batch, and generators on every n-th.", ge=1)
    pretrain: int = setting(0, "First epochs with a hundredth of cycled and identity loss, and no consistency.", ge=0)

    gan_loss: Literal["wasserstein", "logistic"] = setting("wasserstein", "wasserstein, or logistic for cross-entropy.")
    gan_lambda: float = setting(1.0, "Weight of the critics' verdict.", ge=0)
    cycled_lambda: float = setting(0.05, "Weight of the round trip's error.", ge=0)
    identity_lambda: float = setting(0.13, "Weight of the change to the input. It keeps the weather.", ge=0)
    identity_weights: Annotated[dict[str, NonNegativeFloat], YamlText] = setting(
        {}, "Factors on the identity loss by variable, as in {clt: 5}."
    )
    difference: Literal["blocks", "cells"] = setting(
        "blocks", "What those two losses measure: squared differences of 4×4 blocks, or absolute ones of cells."
    )
    sliced_lambda: float = setting(0.5, "Weight of the sliced Wasserstein loss on cells and their neighbours.", ge=0)
    spectrum_lambda: float = setting(1.0, "Weight of the loss on power spectra.", ge=0)
    dependence_lambda: float = setting(
        1.0,
        "For data with places: weight of the loss on correlations in space, in time and between variables.",
        hashed="if changed",
        ge=0,
    )
    dependence_space: float = _dependence_factor("between cells")
    dependence_time: float = _dependence_factor("from step to step")
    dependence_variables: float = _dependence_factor("between variables")
    water_path_lambda: float = setting(0.0, "Weight of the RMS of cwp - lwp - iwp, under minmax scaling.", ge=0)
    segmentation_consistency_lambda: float = setting(
        0.0, "Weight of radiative consistency. Above 0, a surrogate is trained first, from the fluxes.", ge=0
    )
    diagnose_clt: bool = setting(False, "With consistency and minmax scaling, take clt from the surrogate.")
    reg: bool = setting(False, "Add an L2 penalty on the generators' convolutions.")
    gradient_penalty_mode: Penalty = setting("zero_centred", "zero_centred, gulrajani, meschederreal (R1) or none.")
    gradient_penalty_weight: float = setting(0.05, "Weight of the critics' gradient penalty.", ge=0)
    gradient_penalty_every: int = setting(2, "Apply the penalty on every n-th step, n times as strongly.", ge=1)
    const: float | None = setting(None, "Clip the critics' weights to ± this after each update. Default: never.", gt=0)

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        for part, wanted, names in (
            ("generator", "separable", ("normtype", "dropout", "gen_groups")),
            ("critic", "strided", ("activation", "disc_groups")),
            ("scaling", "minmax", ("water_path_lambda", "diagnose_clt")),
        ):
            if getattr(self, part) != wanted:
                self.refuse_changed(names, f"unless {part} is {wanted}, as under --config reference")
        for width, groups in (("df_gen", "gen_groups"), ("df_disc", "disc_groups")):
            if getattr(self, width) % getattr(self, groups):
                raise ValueError(f"{width} must be a multiple of {groups}")
        return self

    @property
    def needs_pooling(self) -> list[str]:
        """The settings that ask for networks or losses which exist for pooled patches alone."""
        return self._changed("scaling", "generator", "critic", "segmentation_consistency_lambda", "full", "dummy")

    @property
    def idle_by_place(self) -> list[str]:
        return self._changed(*OF_PATCHES, *OF_CRITICS, *OF_PENALTY)

    @property
    def changed_by_place(self) -> list[str]:
        of_dependence = "dependence_lambda", "dependence_space", "dependence_time", "dependence_variables"
        return [*super().changed_by_place, *self._changed(*of_dependence)]

    def identity_weights_of(self, names: Sequence[str]) -> list[float]:
        if name := min(self.identity_weights.keys() - {*names, *CLOUD}, default=None):
            raise ConfigError(f"identity_weights: there is no variable '{name}'. {nearest_hint(name, names)}")
        return [self.identity_weights.get(name, 1.0) for name in names]

    def _changed(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) != type(self).model_fields[name].default]

    @property
    def prerequisite(self) -> str | None:
        return "surrogate" if self.segmentation_consistency_lambda else None


SPACE = {
    "lr": {"low": 2e-3, "high": 1e-2, "log": True},
    "disc_lr": {"low": 2e-3, "high": 8e-3, "log": True},
    "identity_lambda": {"low": 0.04, "high": 0.2, "log": True},
    "sliced_lambda": {"low": 0.15, "high": 1.0, "log": True},
    "spectrum_lambda": {"low": 1.0, "high": 5.0, "log": True},
}

BY_PLACE_SPACE = LOCAL_SPACE | {
    "identity_lambda": {"low": 0.04, "high": 0.4, "log": True},
    **{f"dependence_{part}": {"low": 0.4, "high": 3, "log": True} for part in ("space", "time", "variables")},
}


def ablations(config: CycleGANConfig, data: DataConfig) -> dict[str, dict[str, Any]]:
    """The reference study's ablations: the settings that each variant changes, by its name."""
    if name := next((name for name in (IDENTITY, CONSISTENCY, CYCLE) if not getattr(config, name)), None):
        raise ConfigError(f"{name} is 0, so there is nothing to leave out. Raise it, or give --config reference.")
    shared: dict[str, Any] = {}
    if data.sim and data.by_place == "auto" and config.needs_pooling == [CONSISTENCY]:
        shared["by_place"] = "no"  # or else only the runs without consistency would be by place
    return {name: shared | dict.fromkeys(off, 0) for name, off in LEFT_OUT.items()}
