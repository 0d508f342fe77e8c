"""What a user should know before trusting a network: that a baseline did better, or that a setting is idle."""

import logging
from collections.abc import Mapping

from pipeline.config.generation import FillingConfig, SamplingConfig
from pipeline.models.protocols import Autoencoder, Filler, Sampler

log = logging.getLogger(__name__)

TIE = 0.01  # of the error


def advise_on_filling(filler: Filler, config: FillingConfig) -> None:
    if config.instead:
        if config.instead not in filler.baselines:
            log.warning("No usual map or daily cycle is known for these data, so this is a linear blend.")
        return
    if not isinstance(filler, Autoencoder) and (
        idle := config.model_dump(exclude_defaults=True).keys() & {"draws", "top_k"}
    ):
        log.warning("These have no effect on a model without tokens: %s.", ", ".join(sorted(idle)))
    offer_a_better_baseline(filler.validation_errors, "RMSE")


def advise_on_sampling(sampler: Sampler, config: SamplingConfig) -> None:
    config.require_baseline_among(sampler.baselines)
    if not config.instead:
        offer_a_better_baseline(sampler.validation_errors, "error in texture and persistence")


def offer_a_better_baseline(errors: Mapping[str, float], measure: str) -> None:
    """Warn if a baseline beat the model. `errors` are those of the "model" and of its baselines."""
    if errors and errors[best := min(errors, key=errors.__getitem__)] < (1 - TIE) * errors["model"]:
        log.warning(
            "On the validation data, the baseline '%s' beat this model: its %s is %.3g, against %.3g. To use it, give"
            " --instead %s.",
            *(best, measure, errors[best], errors["model"], best),
        )
