"""TGAN's settings and its default search space."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from pipeline.config.section import AbsolutePath, Integers, redefault, setting
from pipeline.config.training import (
    OneDomainConfig,
    clip_length_setting,
    conditional_setting,
    decay_start_setting,
    feature_model_setting,
    penalty_name,
)

Penalty = Annotated[Literal["meschederreal", "meschederfake", "gulrajani", "none"], BeforeValidator(penalty_name)]


LSTM_SETTINGS = ("latent_size", "lstm_width", "lstm_layers", "lstm_stride", "lstm_offset", "multipliers", "normtype")
LSTM_EPOCHS = 6  # it does not start from a Gaussian field, and has more to learn


class TGANConfig(OneDomainConfig):
    architecture: Literal["field", "lstm"] = setting(
        "field", "field reshapes a Gaussian field, and lstm is the generator of TGANv2."
    )
    clip_length: int = clip_length_setting(8, least=2)
    epochs: int = redefault(OneDomainConfig, "epochs", 3)
    patch_size: int = redefault(OneDomainConfig, "patch_size", 32)
    batch_size: int = redefault(OneDomainConfig, "batch_size", 8)
    conditional: bool = conditional_setting()

    latent_size: int = setting(64, "Random numbers from which a clip is drawn.", ge=1)
    lstm_width: int = setting(48, "Channels of the ConvLSTM.", ge=1, le=4096)
    lstm_layers: int = setting(1, "Its layers.", ge=1)
    lstm_stride: int = setting(1, "Its steps from one frame to the next.", ge=1)
    lstm_offset: int = setting(0, "Most steps that it takes before the first frame, in training.", ge=0)
    df_gen: int = setting(16, "Width of the generator.", ge=1, le=2048)
    multipliers: Integers = setting((3, 2, 1), "Each up-block's width, in multiples of --df-gen.", min_length=1)
    normtype: Literal["no", "batchnorm", "groupnorm"] = setting(
        "batchnorm", "no, batchnorm or groupnorm, in the generator."
    )
    frame_thinning: Integers = setting(
        (2, 2), "After each level but the last, every n-th frame goes on. It sets the levels."
    )
    batch_thinning: Integers = setting((), "Likewise, every n-th clip. Default: all.")
    average_frames: bool = setting(False, "Thin frames by averaging them, and not by dropping.")
    single_level: bool = setting(False, "Judge only the last level, with its frames thinned as usual.")
    df_disc: int = setting(12, "Width of the critics.", ge=1, le=2048)
    disc_layers: int = setting(2, "Blocks of a critic after its first. Each doubles the width.", ge=0)

    gan_loss: Literal["logistic", "wasserstein"] = setting("logistic", "wasserstein, or logistic for cross-entropy.")
    gradient_penalty_mode: Penalty = setting(
        "meschederreal", "meschederreal (R1), meschederfake (R2), gulrajani (for WGAN-GP) or none."
    )
    gradient_penalty_weight: float = setting(1.0, "Weight of the critics' gradient penalty, a mean over clips.", ge=0)
    gradient_penalty_every: int = setting(4, "Apply the penalty on every n-th step, n times as strongly.", ge=1)
    n_critic: int = setting(1, "Critics update on every batch, and the generator on every n-th.", ge=1)
    lr: float = redefault(OneDomainConfig, "lr", 1e-3)
    disc_lr: float | None = setting(None, "Learning rate of the critics. Default: lr.", gt=0)
    beta1: float = redefault(OneDomainConfig, "beta1", 0.0)
    decay_start: float = decay_start_setting(0.5)

    feature_model: AbsolutePath | None = feature_model_setting(
        "that classifies fields, for an Inception Score after each epoch"
    )
    inception_samples: int = setting(64, "Clips behind that score.", ge=2)

    @model_validator(mode="before")
    @classmethod
    def _default_by_architecture(cls, given: dict[str, Any]) -> dict[str, Any]:
        default = LSTM_EPOCHS if given.get("architecture") == "lstm" else cls.model_fields["epochs"].default
        return given | {"epochs": default} if given.get("epochs") is None else given

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        self.refuse_changed(("patience",), "on a TGAN, whose losses cannot rank its epochs")
        if not self.feature_model:
            self.refuse_changed(("inception_samples",), "without a feature_model")
        if self.architecture == "field":
            self.refuse_changed(LSTM_SETTINGS, "unless architecture is lstm")
        elif len(self.frame_thinning) >= len(self.multipliers):
            raise ValueError("each level needs an up-block, so frame_thinning must be shorter than multipliers")
        if self.batch_thinning and len(self.batch_thinning) != len(self.frame_thinning):
            raise ValueError("batch_thinning needs as many factors as frame_thinning")
        return self

    @property
    def frames_in_a_clip(self) -> int:
        return self.clip_length

    @property
    def has_classes(self) -> bool:
        return self.conditional

    def files_read(self) -> tuple[Path, ...]:
        return (self.feature_model,) if self.feature_model else ()


SPACE = {
    "gradient_penalty_weight": {"low": 0.1, "high": 100.0, "log": True},
    "lr": {"low": 2e-4, "high": 2e-3, "log": True},
    "disc_lr": {"low": 2e-4, "high": 2e-3, "log": True},
    "n_critic": {"low": 1, "high": 3},
}
LSTM_SPACE = SPACE | {"lstm_layers": {"low": 1, "high": 3}}
