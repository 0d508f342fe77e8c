"""The CycleGAN's settings and its default search space."""

from typing import Annotated, Literal

from pipeline.config.section import CommaList, setting
from pipeline.config.training import TrainingConfig


class CycleGANConfig(TrainingConfig):
    patch_size: int = setting(16, "Height and width of the training patches, in cells.", ge=4, le=512)
    conditions: Annotated[tuple[Literal["latitude", "season"], ...], CommaList] = setting(
        (), "Further inputs, for biases that depend on them: latitude, season or both."
    )

    df_gen: int = setting(32, "Width of the generators.", ge=1, le=2048)
    df_disc: int = setting(32, "Width of the critics.", ge=1, le=2048)
    noise_channels: int = setting(3, "Noise fields that a generator draws texture from.", ge=0, le=64)

    lr: float = setting(2e-3, "Learning rate of the generators.", gt=0)
    disc_lr: float = setting(3e-3, "Learning rate of the critics.", gt=0)
    n_critic: int = setting(1, "Critics update on every batch, and generators on every n-th.", ge=1)

    gan_lambda: float = setting(1.0, "Weight of the Wasserstein loss.", ge=0)
    cycled_lambda: float = setting(0.05, "Weight of the round trip's error, on block means.", ge=0)
    identity_lambda: float = setting(0.09, "Weight of the change to block means. It keeps the weather.", ge=0)
    sliced_lambda: float = setting(0.5, "Weight of the sliced Wasserstein loss on cells and their neighbours.", ge=0)
    spectrum_lambda: float = setting(1.0, "Weight of the loss on power spectra.", ge=0)
    gradient_penalty_weight: float = setting(0.05, "Weight of the critics' gradient penalty.", ge=0)
    gradient_penalty_every: int = setting(2, "Apply the penalty on every n-th step, n times as strongly.", ge=1)


SPACE = {
    "lr": {"low": 1e-3, "high": 6e-3, "log": True},
    "disc_lr": {"low": 1e-3, "high": 1e-2, "log": True},
    "df_gen": [24, 32, 48],
    "identity_lambda": {"low": 0.03, "high": 0.25, "log": True},
    "sliced_lambda": {"low": 0.05, "high": 3.0, "log": True},
    "spectrum_lambda": {"low": 0.4, "high": 5.0, "log": True},
    "gradient_penalty_weight": {"low": 0.01, "high": 0.3, "log": True},
}
