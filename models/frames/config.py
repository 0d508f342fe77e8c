"""The frame model's settings and its default search space."""

from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from pipeline.config.section import AbsolutePath, redefault, setting
from pipeline.config.training import (
    OneDomainConfig,
    Settings,
    clip_length_setting,
    feature_model_setting,
    micro_batch_setting,
    settings_of,
)

TOKEN_SETTINGS = (
    *("vqgan_model", "heads", "causal", "locality", "frames_before", "remaining_frames"),
    *("teacher_forcing", "perceptual_lambda", "feature_model"),
)


class FrameConfig(OneDomainConfig):
    architecture: Literal["motion", "tokens"] = setting(
        "motion", "motion corrects a guess that follows the motion, and tokens is a transformer on a VQGAN."
    )
    vqgan: Settings = settings_of("vqgan", "the autoencoder")
    vqgan_model: AbsolutePath | None = setting(
        None, "A VQGAN's model.pt, such as a sweep's, to build on in place of training one.", hashed=False
    )
    clip_length: int = clip_length_setting(5, least=3)
    epochs: int = redefault(OneDomainConfig, "epochs", 12)
    batch_size: int = redefault(OneDomainConfig, "batch_size", 4)
    micro_batch: int | None = micro_batch_setting()
    ema_decay: float = redefault(OneDomainConfig, "ema_decay", 0.0)

    width: int = setting(64, "Width of the transformer. The motion model has half as many channels.", ge=1, le=4096)
    blocks: int = setting(3, "Its blocks.", ge=1)
    heads: int = setting(4, "Its attention heads.", ge=1)
    dropout: float = setting(0.0, "Share of the features that each block drops in training.", ge=0, lt=1)
    causal: bool = setting(False, "Hide later tokens from earlier ones, as GPT does.")
    locality: bool = setting(True, "Start each head with a preference for nearby tokens, each at its own range.")
    frames_before: int = setting(1, "Previous frames that the model sees.", ge=1)
    remaining_frames: Literal["concat", "token_type_ids", "own_embeddings"] = setting(
        "own_embeddings", "How it is given the frames to come: concat, token_type_ids or own_embeddings."
    )
    teacher_forcing: float = setting(
        1.0, "Share of the run in which previous frames are the true ones, and not its own.", ge=0, le=1
    )
    perceptual_lambda: float = setting(0.0, "Weight of the error of the decoded frame.", ge=0)
    feature_model: AbsolutePath | None = feature_model_setting("in whose features that error is taken, not in cells")

    lr: float = redefault(OneDomainConfig, "lr", 3e-3)
    first_lr: float | None = setting(None, "The rate from which it rises, for 15% of the run. Default: lr / 10.", ge=0)
    weight_decay: float = setting(1e-4, "The optimiser's weight decay.", ge=0)

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.architecture == "motion":
            self.refuse_changed(TOKEN_SETTINGS, "unless architecture is tokens")
            if self.vqgan.keys() - {"epochs", "steps_per_epoch"}:  # those two are always filled in
                raise ValueError("vqgan has no effect unless architecture is tokens. Leave it out")
        elif self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        if not self.perceptual_lambda:
            self.refuse_changed(("feature_model",), "while perceptual_lambda is 0")
        return self

    @property
    def prerequisite(self) -> str | None:
        return None if self.vqgan_model or self.architecture == "motion" else "vqgan"

    @property
    def frames_in_a_clip(self) -> int:
        return self.clip_length

    def files_read(self) -> tuple[Path, ...]:
        return tuple(filter(None, [self.feature_model, self.vqgan_model]))


SPACE = {
    "lr": {"low": 1e-3, "high": 1e-2, "log": True},
    "width": [32, 64, 96],
    "blocks": [2, 3, 5],
    "dropout": [0, 0.1],
}

TOKEN_SPACE = {
    "remaining_frames": ["concat", "token_type_ids", "own_embeddings"],
    "lr": {"low": 3e-4, "high": 6e-3, "log": True},
    "perceptual_lambda": {"low": 0.0, "high": 1.0, "step": 0.1},
    "frames_before": {"low": 1, "high": 3},
}
