"""A tiny case of every trained family, with other values of its settings, and how to train and apply it."""

import numpy as np

from pipeline.config.generation import FillingConfig, SamplingConfig
from pipeline.datasets.channels import Channels
from pipeline.datasets.source import ArraySource, Timeline
from pipeline.datasets.store import Store
from pipeline.models.model_file import read_model
from tests.arrays import translate
from tests.helpers import (
    TINY,
    TINY_CONSISTENCY,
    TINY_FIELD,
    TINY_FRAMES,
    TINY_MOTION,
    TINY_SUPERVISED,
    TINY_TGAN,
    TINY_VQGAN,
    TRAINERS,
    build,
)

REFERENCE = TINY | {"config": "reference", "pretrain": 0, "n_critic": 1, "lr": 1e-2, "const": 0.5}
TRUNCATED = {"stage": "truncated", "network": "edm2-s", "multipliers": "1,2", "blocks": 1, "dropout": 0.2}
SHARED = {
    "seed": 1,
    "epochs": 3,
    "steps_per_epoch": -1,
    "batch_size": 3,
    "ema_decay": 0.1,
    "clip_norm": 1e-9,
    "patch_size": 12,
    "augment": "flip",
    "lr": 1e-4,
    "beta1": 0.5,
    "beta2": 0.1,
}
# A family, its base settings, and another value of each setting that is to be tried on them.
CASES = {
    "cyclegan": (
        "cyclegan",
        TINY,
        {
            "seed": 1,
            "epochs": 3,
            "steps_per_epoch": -1,
            "batch_size": 3,
            "decay_start": 0.9,
            "ema_decay": 0.1,
            "clip_norm": 1e-3,
            "patch_size": 12,
            "conditions": "latitude",
            "df_gen": 5,
            "df_disc": 5,
            "noise_channels": 1,
            "lr": 1e-2,
            "disc_lr": 1e-1,
            "n_critic": 2,
            "gan_lambda": 0,
            "cycled_lambda": 5,
            "identity_lambda": 5,
            "sliced_lambda": 5,
            "spectrum_lambda": 0,
            "gradient_penalty_weight": 50,
            "gradient_penalty_every": 1,
            "precision": "bf16",
            "scaling": "minmax",
            "generator": "separable",
            "critic": "strided",
            "augment": "flip",
            "full": False,
            "dummy": True,
            "beta1": 0.9,
            "beta2": 0.1,
            "difference": "cells",
            "segmentation_consistency_lambda": 5,
        },
    ),
    "reference": (
        "cyclegan",
        REFERENCE,
        {
            "normtype": "instancenorm",
            "dropout": 0.5,
            "gen_groups": 2,
            "disc_groups": 2,
            "activation": "tanh",
            "clr": True,
            "pretrain": 1,
            "gan_loss": "logistic",
            "identity_weights": {"lwp": 50},
            "water_path_lambda": 1,
            "diagnose_clt": False,
            "reg": True,
            "gradient_penalty_mode": "gulrajani",
            "const": 1e-3,
            "precision": "fp16",
            "surrogate": {"width": 4},
        },
    ),
    "supervised": (
        "supervised",
        TINY_SUPERVISED,
        {
            "seed": 1,
            "epochs": 3,
            "steps_per_epoch": 4,
            "batch_size": 3,
            "ema_decay": 0.9,
            "clip_norm": 1e-9,
            "precision": "bf16",
            "targets": "tsurf",
            "predictors": "cod,ptop",
            "conditions": "latitude",
            "domains": "sim",
            "granularity": "field",
            "label_count": 2,
            "patch_size": 4,
            "shuffle": False,
            "augment": "cutout",
            "network": "resnet9",
            "width": 5,
            "head": "mlp",
            "regression_loss": "l2",
            "finetune": False,
            "head_steps": 3,
            "optimizer": "SGD",
            "optimizer_args": {"eps": 1},
            "weight_decay": 1,
            "lr": 1e-3,
            "final_lr": 1e-2,
            "milestones": "1,2",
            "target_lrs": "0.1",
            "exp_factor": 2,
            "lr_scheduler": "ConstantLR",
        },
    ),
    "consistency": (
        "consistency",
        TINY_CONSISTENCY | {"labels": "month", "scene_steps": 64},
        {
            **SHARED,
            "stage": "denoising",
            "network": "adm",
            "width": 6,
            "multipliers": "1,2",
            "blocks": 2,
            "dropout": 0.5,
            "conditional": True,
            "warp": 0.9,
            "optimizer": "RAdam",
            "eps": 1,
            "warmup_steps": 9,
            "sqrt_decay_steps": 1,
            "decay_start": 1,
            "ema_gamma": 1,
            "t_mean": 2,
            "t_std": 0.1,
            "t_df": 0.1,
            "t_lower": 1,
            "t_upper": 9,
            "weighting": "one",
            "huber": 1,
            "squared": True,
            "ratio_q": 8,
            "ratio_k": 0,
            "ratio_b": 9,
            "ratio_limit": 0.3,
            "ratio_levels": 1,
            "first_level": 3,
            "distill": True,
            "denoising": {"lr": 1e-4},
            "precision": "bf16",
        },
    ),
    "truncated": (
        "consistency",
        TINY_CONSISTENCY | TRUNCATED,
        {
            "transition": 0.3,
            "truncated_mean": 3,
            "truncated_std": 3,
            "truncated_df": 9,
            "boundary_share": 0.5,
            "boundary_lambda": 9,
            "attention_resolutions": "4",
            "dropout_resolutions": "4",
            "tuning": {"lr": 1e-4},
        },
    ),
    "vqgan": (
        "vqgan",
        TINY_VQGAN,
        {
            **SHARED,
            "width": 5,
            "multipliers": "1",
            "blocks": 2,
            "attention_resolutions": "8",
            "normtype": "groupnorm",
            "dropout": 0.5,
            "z_channels": 3,
            "codes": 9,
            "code_size": 2,
            "revive_after": 0,
            "commitment_lambda": 50,
            "codebook_lambda": 0,
            "regression_loss": "l1",
            "gan_lambda": 5,
            "gan_start": 0,
            "gan_loss": "logistic",
            "df_disc": 3,
            "disc_layers": 1,
            "disc_lr": 0.1,
            "disc_beta1": 0,
            "disc_beta2": 0.1,
            "decay_start": 1,
            "warmup_steps": 9,
            "precision": "bf16",
        },
    ),
    "frames": (
        "frames",
        TINY_FRAMES,
        {
            **SHARED,
            "clip_length": 4,
            "width": 4,
            "blocks": 2,
            "heads": 1,
            "dropout": 0.5,
            "causal": True,
            "locality": False,
            "frames_before": 2,
            "remaining_frames": "concat",
            "teacher_forcing": 0,
            "perceptual_lambda": 1e4,
            "first_lr": 0.1,
            "weight_decay": 9,
            "vqgan": TINY_FRAMES["vqgan"] | {"seed": 1},
            "precision": "bf16",
        },
    ),
    "motion": (
        "frames",
        TINY_MOTION,
        {
            "architecture": "tokens",
            "seed": 1,
            "patch_size": 4,
            "augment": "flip",
            "clip_length": 4,
            "width": 4,
            "blocks": 2,
            "dropout": 0.5,
            "first_lr": 0.1,
            "weight_decay": 9,
        },
    ),
    "field": (
        "tgan",
        TINY_FIELD | {"labels": "month", "scene_steps": 64},
        {
            "architecture": "lstm",
            "seed": 1,
            "patch_size": 12,
            "augment": "flip",
            "conditional": True,
            "df_gen": 3,
            "df_disc": 3,
            "n_critic": 2,
            "precision": "bf16",
        },
    ),
    "tgan": (
        "tgan",
        TINY_TGAN | {"labels": "month", "scene_steps": 64},
        {
            **SHARED,
            "clip_length": 6,
            "conditional": True,
            "latent_size": 3,
            "lstm_width": 3,
            "lstm_layers": 2,
            "lstm_stride": 2,
            "lstm_offset": 3,
            "df_gen": 3,
            "multipliers": "1,1,1",
            "normtype": "groupnorm",
            "frame_thinning": "4",
            "batch_thinning": "2",
            "average_frames": True,
            "single_level": True,
            "df_disc": 3,
            "disc_layers": 2,
            "gan_loss": "wasserstein",
            "gradient_penalty_mode": "R2",
            "gradient_penalty_weight": 1e4,
            "gradient_penalty_every": 1,
            "n_critic": 2,
            "disc_lr": 0.1,
            "decay_start": 0,
            "precision": "bf16",
        },
    ),
}
# In six steps these have an effect only a little above rounding, unless other settings make room for it.
STRONG_CRITIC = {"gan_lambda": 5, "gan_start": 0, "disc_lr": 0.1}
TRIED_WITH = {
    ("field", "precision"): {"lr": 0.05},  # its last layer starts at zero, which rounds to itself
    ("motion", "patch_size"): {"scene_size": 24},  # or the rim would make both patches the whole map
    ("reference", "reg"): {
        f"{loss}_lambda": 0 for loss in ("gan", "cycled", "identity", "water_path", "segmentation_consistency")
    },
    **{("vqgan", name): STRONG_CRITIC for name in ("disc_beta1", "disc_beta2", "gan_loss")},
}
# These have tests of their own, in test_trainer.py and in their families' files.
TRIED_ELSEWHERE = {
    "patience",
    "problem",
    "class_edges",
    "valid_iters",
    "lr_scheduler_args",
    "plateau_metric",
    "noise_level",
    "micro_batch",
    "perceptual_loss",
    "perceptual_lambda",
    "inception_samples",
    "dependence_lambda",
}


def train(case, folder, **settings):
    family, base, _ = CASES[case]
    return build(TRAINERS[family](folder=folder, **base | settings))


def gap_between(first, last):
    return ArraySource(np.stack([first, *[np.full_like(first, np.nan)] * 3, last]), Timeline.unknown(5))


def applied(model_path, store_path):
    file = read_model(model_path)
    with Store(store_path) as store:
        model, source = file.model, Channels(store, "sim", "test", file.model.schema.names)
        fields = source.read(0, source.shape[0])
        if file.operation == "translate":
            return np.stack(list(translate(model, source).values()))
    return {
        "predict": lambda: model.predict(fields, "sim"),
        "sample": lambda: model.sample(SamplingConfig(), model.clips, np.zeros(4, dtype=int)),
        "reconstruct": lambda: model.round_trip(fields.values)[0],
        "fill": lambda: model.fill(gap_between(*fields.values[[0, 3]]), range(1, 4), FillingConfig(draws=4), (0, 0))[
            None
        ],
    }[file.operation]()
