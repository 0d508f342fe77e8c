"""What a generator is asked for: the goal's dependence, with the input's weather and normal scores."""

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.models.cyclegan.by_place import dependence
from pipeline.models.cyclegan.by_place.batches import Batch
from pipeline.models.cyclegan.by_place.dependence import Statistics, Weather, correlation, standardised
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.cyclegan.losses import order_of

# Each is multiplied by its setting. They make the defaults of the pooled recipe suit this one too.
NEAR, SPELL, SWING, GRAIN, IDENTITY = 0.3, 0.5, 0.5, 0.3, 0.3
# The correlations with the input that are to be kept: of the mean over the cells, and of the ranks in each cell.
# Where the tables alone keep little more than that, the floor lies the slack below what they keep.
KEPT, KEPT_SLACK, LOCAL, LOCAL_SLACK = 0.97, 0.01, 0.79, 0.03
WEATHER, SHAPE = 8.0, 0.2


def losses(
    batch: Batch, change: Tensor, wanted: Statistics, config: CycleGANConfig, identity_weights: Tensor
) -> dict[str, Tensor]:
    """The weighted terms of the loss."""
    scores, weather = weather_of(batch, change)
    return {
        "dependence": dependence_errors(weather, batch, wanted, config).mean(),
        "identity": IDENTITY * config.identity_lambda * (change.square().mean(dim=(1, 2)) * identity_weights).mean(),
        "weather": lost_weather(weather, batch).mean(),
        "skewing": skewing(scores, batch),
    }


def weather_of(batch: Batch, change: Tensor | None = None) -> tuple[Tensor, Weather]:
    """The standardised scores after a `change`, and the weather that their order stands for in the goal's tables."""
    scores = standardised(batch.scores if change is None else batch.scores + change, least=1e-3)
    with torch.no_grad():
        steps = scores.shape[2]
        normal = torch.special.ndtri((torch.arange(steps, device=scores.device) + 0.5) / steps).expand_as(scores)
        to_ranked = torch.empty_like(scores).scatter_(2, order_of(scores), normal) - scores
    # Only the order reaches the output. The gradient passes as if the scores did.
    ranked = scores + to_ranked
    return scores, Weather.of(ranked, batch.marginals.onsets, batch.marginals.amounts(ranked))


def dependence_errors(weather: Weather, batch: Batch, wanted: Statistics, config: CycleGANConfig) -> Tensor:
    """For each variable, the weighted sum of the errors of its statistics."""
    space, time, across = (
        config.dependence_lambda * factor
        for factor in (config.dependence_space, config.dependence_time, config.dependence_variables)
    )
    weights = {
        "space": space,
        "near": NEAR * space,
        "with the area": space,
        "grain": GRAIN * config.spectrum_lambda,
        "lags": time,
        "spell": SPELL * time,
        "swing": SWING * time,
        "across": across,
        "curves": across,
    }
    errors = dependence.errors(dependence.statistics(weather, batch.pairs, batch.follows), wanted)
    return torch.stack([weights[name] * each for name, each in errors.items()]).sum(dim=0)


def lost_weather(weather: Weather, batch: Batch) -> Tensor:
    """For each variable, by how much the correlations with the input fall short of their floors."""
    with torch.no_grad():
        kept, local = kept_weather(weather_of(batch)[1], batch.given)
        floors = (kept - KEPT_SLACK).clamp(max=KEPT), (local - LOCAL_SLACK).clamp(max=LOCAL)
    found = kept_weather(weather, batch.given)
    gaps = [functional.softplus(floor - each, beta=200).mean(dim=1) for floor, each in zip(floors, found, strict=True)]
    return WEATHER * (gaps[0] + gaps[1])


def kept_weather(weather: Weather, given: Weather) -> tuple[Tensor, Tensor]:
    """The correlations with the input: (variables, 1) of the mean over the cells, and (variables, cells) of ranks."""
    means = (each.amounts.mean(dim=1, keepdim=True) for each in (weather, given))
    return correlation(*means), correlation(weather.ranks, given.ranks)


def skewing(scores: Tensor, batch: Batch) -> Tensor:
    """How far the third and fourth moments have moved. Ranking the output would undo that, so it must gain nothing."""
    moments = [
        torch.stack([torch.linalg.vecdot(squares := each * each, each), torch.linalg.vecdot(squares, squares) / 3])
        for each in (scores, standardised(batch.scores, least=1e-3))
    ]
    return SHAPE * ((moments[0] - moments[1]) / scores.shape[2]).square().mean()
