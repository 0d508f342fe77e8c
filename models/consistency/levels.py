"""The two noise levels of a training pair, t and r < t, and the weight of its loss."""

import numpy as np
from scipy import special

from pipeline.models.consistency.config import ConsistencyConfig

DATA_SPREAD = 0.5  # σ_d: normal scores are multiplied by it
LEAST_R = 1e-6  # while r is here, training is plain denoising


def draw_t(config: ConsistencyConfig, rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw `count` noise levels, one from each stratum of their truncated distribution."""
    mean, std, df, lower = config.t_mean, config.t_std, config.t_df, config.t_lower
    if config.stage == "truncated":
        mean, std, df, lower = (
            config.truncated_mean,
            config.truncated_std,
            config.truncated_df,
            max(lower, config.transition),
        )
    ends = (np.log([lower, config.t_upper]) - mean) / std
    low, high = special.stdtr(df, ends) if df else special.ndtr(ends)
    shares = low + (high - low) * (rng.permutation(count) + rng.random(count)) / count
    standard = special.stdtrit(df, shares) if df else special.ndtri(shares)
    return np.exp(mean + std * standard).clip(lower, config.t_upper)


def ratio_at(config: ConsistencyConfig, level: int) -> float:
    return min(1 - config.ratio_q ** -(level + 1), config.ratio_limit)


def r_for(t: np.ndarray, ratio: float, config: ConsistencyConfig) -> np.ndarray:
    widening = 1 + config.ratio_k * special.expit(-config.ratio_b * t)
    return np.maximum(t - t * (1 - ratio) * widening, LEAST_R)


def loss_weight(t: np.ndarray, r: np.ndarray, weighting: str) -> np.ndarray:
    c_out = t * DATA_SPREAD / np.hypot(t, DATA_SPREAD)
    return 1 / {"gap": t - r, "sqrt_gap": np.sqrt(t - r), "cout": c_out, "cout_sq": c_out**2, "one": t**0}[weighting]
