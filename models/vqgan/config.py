"""The VQGAN's settings and its default search space."""

from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from pipeline.config.section import AbsolutePath, Integers, redefault, setting
from pipeline.config.training import OneDomainConfig, decay_start_setting, feature_model_setting, warmup_setting


class VQGANConfig(OneDomainConfig):
    epochs: int = redefault(OneDomainConfig, "epochs", 4)
    batch_size: int = redefault(OneDomainConfig, "batch_size", 8)
    clip_norm: float | None = redefault(OneDomainConfig, "clip_norm", 1.0)
    ema_decay: float = redefault(OneDomainConfig, "ema_decay", 0.0)

    width: int = setting(32, "Channels of the first layer.", ge=1, le=1024)
    multipliers: Integers = setting(
        (1, 2), "Each level's width, in multiples of --width. A level halves the side.", min_length=1
    )
    blocks: int = setting(1, "Blocks of each level.", ge=1)
    attention_resolutions: Integers = setting(
        (), "Sides of the feature maps that get attention. With any, so does the last."
    )
    normtype: Literal["no", "groupnorm"] = setting(
        "no", "no, or groupnorm, which hides a patch's mean from the network."
    )
    dropout: float = setting(0.0, "Share of the features that each block drops in training.", ge=0, lt=1)
    z_channels: int = setting(32, "Channels on both sides of the quantiser.", ge=1)
    codes: int = setting(1024, "Size of the codebook.", ge=2)
    code_size: int = setting(6, "Dimensions of a code.", ge=1)
    revive_after: int = setting(
        20, "Steps without use after which a code moves to a poorly served input. 0 is never.", ge=0
    )

    commitment_lambda: float = setting(0.25, "Weight of the encoder's pull toward its codes: β.", ge=0)
    codebook_lambda: float = setting(1.0, "Weight of the quantiser's loss.", ge=0)
    regression_loss: Literal["l1", "l2"] = setting("l2", "l1 or l2, on scaled fields.")
    feature_model: AbsolutePath | None = feature_model_setting("whose features the perceptual loss compares")
    perceptual_lambda: float = setting(1.0, "Weight of the perceptual loss.", ge=0)
    perceptual_loss: Literal["features", "gram"] = setting("features", "Compare the features, or their Gram matrices.")

    gan_lambda: float = setting(0.1, "Pull of the critic's verdict, as a share of the reconstruction's.", ge=0)
    gan_start: float = setting(0.75, "Share of the run after which the critic learns and counts.", ge=0, le=1)
    gan_loss: Literal["hinge", "logistic"] = setting("hinge", "The critic's loss: hinge or logistic.")
    df_disc: int = setting(16, "Width of the critic.", ge=1, le=2048)
    disc_layers: int = setting(2, "Layers of the critic that halve the side.", ge=1)
    disc_lr: float | None = setting(None, "Learning rate of the critic. Default: lr.", gt=0)
    disc_beta1: float = setting(0.5, "beta1 of the critic.", ge=0, lt=1)
    disc_beta2: float = setting(0.9, "beta2 of the critic.", ge=0, lt=1)
    warmup_steps: int = warmup_setting(100)
    decay_start: float = decay_start_setting(0.4)

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if not self.feature_model:
            self.refuse_changed(("perceptual_lambda", "perceptual_loss"), "without a feature_model")
        return self

    @property
    def token_side(self) -> int:
        """The side of the square that one token stands for, in cells."""
        return 2 ** (len(self.multipliers) - 1)

    def files_read(self) -> tuple[Path, ...]:
        return (self.feature_model,) if self.feature_model else ()


SPACE = {
    "codes": [256, 512, 1024, 2048],
    "code_size": [4, 6, 8, 16],
    "width": [24, 32, 48],
    "gan_lambda": {"low": 0.1, "high": 1.0, "step": 0.1},
    "codebook_lambda": {"low": 0.2, "high": 2.0, "step": 0.2},
    "lr": {"low": 3e-4, "high": 4e-3, "log": True},
    "disc_lr": {"low": 1e-4, "high": 2e-3, "log": True},
    "beta1": {"low": 0.5, "high": 0.9, "step": 0.1},
}
