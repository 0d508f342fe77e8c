"""The records on which the work of any tool is scored. All Datasets are (time, y, x), on the observed cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import cftime
import numpy as np
import xarray as xr

from pipeline.config.data import period_limits
from pipeline.console import silenced
from pipeline.datasets.places import NoPlaces
from pipeline.datasets.succession import COARSEN_IN_TIME, are_alike, regular_step, step_text
from pipeline.errors import DataError
from pipeline.evaluation.by_place.records import Fold, Record, Records, Variables, span_text, stride_for, years_text
from pipeline.evaluation.results import Compared

Adjust = Callable[[xr.Dataset], xr.Dataset]
FitMapping = Callable[[xr.Dataset, xr.Dataset], Adjust]  # of sim and obs

METHODS_ATTRIBUTE = "sim2obs_methods"
_UNKNOWN_TRAINING = (
    "If an adjustment learned from the years that are scored here, the scores flatter it. That was not checked."
)
_IN_SAMPLE = (
    "There are too few years besides the scored ones, so quantile mapping learned from those and has an advantage"
    " in the distributions. For a fair test, let --sim and --obs hold the training years too, and let --adapted or"
    " --holdout-period name the others."
)
_OTHER_PERIODS = (
    "The adjusted and the observed fields share no year, so a change of climate between them counts as error."
)


@dataclass(frozen=True)
class Named:
    name: str  # of its files
    fields: xr.Dataset

    @cached_property
    def days(self) -> np.ndarray:
        return np.asarray(cftime.date2num(self.fields["time"].values, "days since 1970-01-01"), dtype="f8")

    @cached_property
    def dates(self) -> np.ndarray:
        """As YYYYMMDD, which every calendar has."""
        when = self.fields["time"].dt
        return (when.year * 10000 + when.month * 100 + when.day).to_numpy()

    def take(self, **where: np.ndarray | slice) -> "Named":
        return Named(self.name, self.fields.isel(where))


def records_of(
    sim: Named,
    obs: Named,
    adapted: Sequence[Named],
    futures: Sequence[Named],
    holdout: str | None,
    fit_mapping: FitMapping,
) -> tuple[Records, Compared]:
    """`futures` is empty, or has the simulated scenario and then its adjustment by each of `adapted`."""
    variables = Variables({str(name): field.attrs.get("units", "") for name, field in obs.fields.data_vars.items()})
    step, everything = _shared_step(obs, sim, *adapted, *futures), (sim, obs, *adapted, *futures)
    longest = max(each.fields.sizes["time"] for each in everything)
    stride = stride_for(longest, len(variables.names), obs.fields.sizes["y"], obs.fields.sizes["x"])
    thin = slice(None, None, stride)
    sim, obs, *rest = (Named(each.name, each.fields.isel(y=thin, x=thin).load()) for each in everything)
    pasts, futures = _on_shared_steps([sim, *rest[: len(adapted)]], step), _on_shared_steps(rest[len(adapted) :], step)

    first_month = _first_month(obs)
    sim_years, obs_years, past_years = (_years(each, first_month) for each in (sim, obs, pasts[0]))
    scored, observed = (_within(each, holdout) for each in (pasts[0], obs))
    if len(shared := np.intersect1d(past_years[scored], obs_years[observed])):
        scored, observed = scored & np.isin(past_years, shared), observed & np.isin(obs_years, shared)
    others = ~np.isin(obs_years, obs_years[observed])
    unscored = _preferably(~np.isin(sim_years, past_years[scored]), np.isin(sim_years, obs_years))
    held_out = all(
        2 * rest.sum() >= used.sum() and len(np.unique(years[rest])) >= 2
        for rest, used, years in ((others, observed, obs_years), (unscored, scored, sim_years))
    )
    if held_out:
        training = sim.take(time=unscored), obs.take(time=others)
    else:
        training = pasts[0].take(time=scored), obs.take(time=observed)
    if min(len(np.unique(years)) for years in (past_years[scored], obs_years[observed])) < 2 and not held_out:
        raise NoPlaces("one year cannot show how much years differ by chance")
    with silenced("pipeline"):
        adjust = fit_mapping(*(_as_users_give_it(each.fields) for each in training))

    def mapped(fields: xr.Dataset) -> xr.Dataset:
        with silenced("pipeline"):
            adjusted = adjust(_as_users_give_it(fields))
        return fields.copy(data={name: adjusted[name].to_numpy().reshape(fields[name].shape) for name in fields})

    def record(each: Named) -> Record:
        maps = np.stack([each.fields[name].transpose("time", "y", "x").to_numpy() for name in variables.names], axis=1)
        maps = np.where(np.isfinite(maps), maps, np.nan).astype("f4", copy=False)
        return Record(
            maps, each.days, each.dates // 100 % 100, _years(each, first_month), each.fields["time"].dt.calendar
        )

    models = ["model", *(f"model{number}" for number in range(2, len(adapted) + 1))]

    def by_series(raw: Named, *adjusted: Named) -> dict[str, Record]:
        series = {"identity": raw, "quantile": Named(raw.name, mapped(raw.fields))}
        return {key: record(each) for key, each in (series | dict(zip(models, adjusted, strict=True))).items()}

    past = by_series(*pasts)
    # Without other years, a bias of the scored ones is all that can be told.
    learned = np.intersect1d(past_years[~scored], obs_years[others]) if held_out else np.empty(0)
    learned_by_side = (learned, learned) if held_out else (past_years[scored], obs_years[observed])
    series = {key: each if scored.all() else each.take(scored) for key, each in past.items()}
    fold = Fold(
        series | {"reference": record(obs.take(time=observed))}, record(obs.take(time=others)) if held_out else None
    )
    records = Records(
        variables,
        np.stack([obs.fields[name].to_numpy() for name in ("lat", "lon")]) if "lat" in obs.fields.coords else None,
        stride,
        [fold],
        past | {"reference": record(obs)},
        {
            key: np.unique(years)
            for key, years in zip(("identity", "reference"), learned_by_side, strict=True)
            if len(years)
        },
        by_series(*futures) if futures else {},
        obs.fields["station"].to_numpy()[None] if "station" in obs.fields.coords else None,
    )
    given = dict(zip(models, adapted, strict=True))
    fitted_to = span_text(obs_years[others]) if held_out else "the scored years"
    origins = {
        "identity": f"{sim.name}, {span_text(past_years[scored])}."
        + (f" Its scenario is {futures[0].name}." if futures else ""),
        "quantile": f"By cell and season, fitted to {fitted_to}.",
        "floor": f"{obs.name}, from {span_text(obs_years[others])}."
        if held_out
        else "The scored years, in two halves.",
        "reference": f"{obs.name}, {span_text(obs_years[observed])}.",
    }
    cautions = [_UNKNOWN_TRAINING, *[_IN_SAMPLE] * (not held_out), *[_OTHER_PERIODS] * (not len(shared))]
    if futures and len(np.unique(past_years)) < len(np.unique(sim_years)):
        cautions.append(
            f"The adjusted files share only {span_text(past_years)}. A method that keeps the"
            " change from a longer past can seem to alter it. To avoid that, let each method adjust all of --sim."
        )
    return records, Compared(
        labels={"identity": "raw sim", "quantile": "quantile mapping"}
        | {key: each.name for key, each in given.items()}
        | {"floor": "other obs", "reference": "obs"},
        origins=origins,
        scored_years=f"The scored years are {years_text(fold.reference.years)}.",
        held_out=held_out,
        cautions=cautions,
        methods={key: str(text) for key, each in given.items() if (text := each.fields.attrs.get(METHODS_ATTRIBUTE))},
    )


def _as_users_give_it(fields: xr.Dataset) -> xr.Dataset:
    if "station" not in fields.coords:
        return fields
    return fields.squeeze("y").drop_vars("station").rename(x="station").assign_attrs(featureType="timeSeries")


def _step_keys(each: Named, step: float) -> np.ndarray:
    """Tools move a daily value from noon to midnight, so steps are told apart no more finely than they need be."""
    if step > 27:
        return each.dates // 100
    return each.dates if step > 0.75 else each.dates * 1440 + np.round(each.days % 1 * 1440).astype(int)


def _shared_step(obs: Named, *others: Named) -> float:
    for each in (obs, *others):
        if np.isnan(regular_step(each.days)):
            raise DataError(f"{each.name}: it has a single date. Scores by place need a record of years.")
        if not are_alike(step := regular_step(obs.days), own := regular_step(each.days)):
            raise DataError(
                f"{each.name} has steps of {step_text(own)}, and {obs.name} of {step_text(step)}. Their distributions"
                f" are not comparable. {COARSEN_IN_TIME}."
            )
    return step


def _on_shared_steps(raw_and_adjusted: Sequence[Named], step: float) -> list[Named]:
    keys = [_step_keys(each, step) for each in raw_and_adjusted]
    for count, each in enumerate(raw_and_adjusted, 1):
        if len(np.unique(keys[count - 1])) < len(keys[count - 1]):
            raise DataError(f"{each.name}: it has several steps for one date. Give one member of one simulation.")
        if len(reduce(np.intersect1d, keys[:count])) < 2:
            earlier = " and ".join(other.name for other in raw_and_adjusted[: count - 1])
            raise DataError(
                f"{each.name} shares no dates with {earlier}. Give the simulation that was adjusted, and one"
                " entry for each method: a file, a folder or a glob in quotes."
            )
    shared = reduce(np.intersect1d, keys) if keys else np.empty(0)
    return [each.take(time=np.isin(own, shared)) for each, own in zip(raw_and_adjusted, keys, strict=True)]


def _first_month(obs: Named) -> int:
    """From which on a month belongs to the next year: 13, unless the observed season spans New Year."""
    months = np.unique(obs.dates // 100 % 100)
    after_longest_gap = int(months[((months - np.roll(months, 1)) % 12).argmax()])
    return after_longest_gap if after_longest_gap > months[0] else 13


def _years(each: Named, first_month: int) -> np.ndarray:
    """A winter belongs to the year of its January."""
    return each.dates // 10000 + (each.dates // 100 % 100 >= first_month)


def _within(each: Named, period: str | None) -> np.ndarray:
    first, last = period_limits(period) if period else (-np.inf, np.inf)
    if not (inside := (each.dates >= first) & (each.dates <= last)).any():
        raise DataError(f"{each.name}: none of the steps to score lie in --holdout-period {period}.")
    return inside


def _preferably(steps: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return steps & wanted if (steps & wanted).any() else steps
