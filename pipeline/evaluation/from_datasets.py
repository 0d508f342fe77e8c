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
from pipeline.evaluation.comparisons.folds import ComparedRecords, Fold, span_text, stride_for, years_text
from pipeline.evaluation.results import SeriesDescription
from pipeline.evaluation.statistics.record import PlaceRecord, Variables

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
_SHORT_PAST = (
    "The adjusted files share only {}. A method that keeps the change from a longer past can seem to alter it. To"
    " avoid that, let each method adjust all of --sim."
)
_OTHER_PERIODS = (
    "The adjusted and the observed fields share no year, so a change of climate between them counts as error."
)


@dataclass(frozen=True)
class NamedFields:
    name: str  # of its files
    fields: xr.Dataset

    @cached_property
    def days(self) -> np.ndarray:
        return np.asarray(cftime.date2num(self.fields["time"].values, "days since 1970-01-01"), dtype="f8")

    @cached_property
    def dates(self) -> np.ndarray:
        """The dates as YYYYMMDD, which every calendar has."""
        when = self.fields["time"].dt
        return (when.year * 10000 + when.month * 100 + when.day).to_numpy()

    def years(self, first_month: int) -> np.ndarray:
        """Each step's year. From `first_month` on, a month belongs to the next, as December does in a winter."""
        return self.dates // 10000 + (self.dates // 100 % 100 >= first_month)

    def take(self, steps: np.ndarray) -> "NamedFields":
        return NamedFields(self.name, self.fields.isel(time=steps))

    def record(self, variables: Variables, first_month: int) -> PlaceRecord:
        maps = np.stack([self.fields[name].transpose("time", "y", "x").to_numpy() for name in variables.names], axis=1)
        maps = np.where(np.isfinite(maps), maps, np.nan).astype("f4", copy=False)
        return PlaceRecord(
            maps, self.days, self.dates // 100 % 100, self.years(first_month), self.fields["time"].dt.calendar
        )


def records_of_datasets(
    sim: NamedFields,
    obs: NamedFields,
    adapted: Sequence[NamedFields],
    futures: Sequence[NamedFields],
    holdout: str | None,
    fit_mapping: FitMapping,
) -> tuple[ComparedRecords, SeriesDescription]:
    """All that a report compares. `futures` is empty, or has the raw scenario and then each method's adjustment."""
    variables = Variables({str(name): field.attrs.get("units", "") for name, field in obs.fields.data_vars.items()})
    step, everything = _shared_step(obs, sim, *adapted, *futures), (sim, obs, *adapted, *futures)
    longest = max(each.fields.sizes["time"] for each in everything)
    stride = stride_for(longest, len(variables.names), obs.fields.sizes["y"], obs.fields.sizes["x"])
    thin = slice(None, None, stride)
    sim, obs, *rest = (NamedFields(each.name, each.fields.isel(y=thin, x=thin).load()) for each in everything)
    pasts, futures = _on_shared_steps([sim, *rest[: len(adapted)]], step), _on_shared_steps(rest[len(adapted) :], step)

    first_month = _first_month(obs)
    sim_years, obs_years, past_years = (each.years(first_month) for each in (sim, obs, pasts[0]))
    scored, observed = (_within(each, holdout) for each in (pasts[0], obs))
    if len(shared := np.intersect1d(past_years[scored], obs_years[observed])):
        scored, observed = scored & np.isin(past_years, shared), observed & np.isin(obs_years, shared)
    others, unscored = ~np.isin(obs_years, obs_years[observed]), ~np.isin(sim_years, past_years[scored])
    if (unscored & np.isin(sim_years, obs_years)).any():
        unscored &= np.isin(sim_years, obs_years)
    # Quantile mapping learns from the years that are not scored, if both sides have enough of them.
    held_out = all(
        2 * left.sum() >= used.sum() and len(np.unique(years[left])) >= 2
        for left, used, years in ((others, observed, obs_years), (unscored, scored, sim_years))
    )
    if held_out:
        adjust = _fitted(fit_mapping, sim.take(unscored), obs.take(others))
        learned = np.intersect1d(past_years[~scored], obs_years[others])
        training_years = (learned, learned) if len(learned) else None
    else:
        training_years = np.unique(past_years[scored]), np.unique(obs_years[observed])
        if min(map(len, training_years)) < 2:
            raise NoPlaces("one year cannot show how much years differ by chance")
        adjust = _fitted(fit_mapping, pasts[0].take(scored), obs.take(observed))

    names = {"model" if number == 1 else f"model{number}": each.name for number, each in enumerate(adapted, 1)}

    def by_series(raw: NamedFields, *adjusted: NamedFields) -> dict[str, PlaceRecord]:
        series = {"identity": raw, "quantile": adjust(raw)} | dict(zip(names, adjusted, strict=True))
        return {key: each.record(variables, first_month) for key, each in series.items()}

    past, reference, coords = by_series(*pasts), obs.record(variables, first_month), obs.fields.coords
    series = {key: each.where(scored) for key, each in past.items()} | {"reference": reference.where(observed)}
    records = ComparedRecords(
        variables,
        np.stack([coords[name].to_numpy() for name in ("lat", "lon")]) if "lat" in coords else None,
        coords["station"].to_numpy()[None] if "station" in coords else None,
        stride,
        [Fold(series, reference.take(others) if held_out else None)],
        past | {"reference": reference},
        training_years,
        by_series(*futures) if futures else {},
    )
    other_years = span_text(obs_years[others]) if held_out else "the scored years"
    of_scenario = f" Its scenario is {futures[0].name}." if futures else ""
    cautions = [_UNKNOWN_TRAINING, *[_IN_SAMPLE] * (not held_out), *[_OTHER_PERIODS] * (not len(shared))]
    if futures and len(np.unique(past_years)) < len(np.unique(sim_years)):
        cautions.append(_SHORT_PAST.format(span_text(past_years)))
    methods = {key: each.fields.attrs.get(METHODS_ATTRIBUTE) for key, each in zip(names, adapted, strict=True)}
    return records, SeriesDescription(
        labels={
            "identity": "raw sim",
            "quantile": "quantile mapping",
            **names,
            "floor": "other obs",
            "reference": "obs",
        },
        origins={
            "identity": f"{sim.name}, {span_text(past_years[scored])}.{of_scenario}",
            "quantile": f"By cell and season, fitted to {other_years}.",
            "floor": f"{obs.name}, from {other_years}." if held_out else "The scored years, in two halves.",
            "reference": f"{obs.name}, {span_text(obs_years[observed])}.",
        },
        scored_years=f"The scored years are {years_text(records.reference.years)}.",
        held_out=held_out,
        cautions=cautions,
        methods={key: str(text) for key, text in methods.items() if text},
    )


def _fitted(fit_mapping: FitMapping, sim: NamedFields, obs: NamedFields) -> Callable[[NamedFields], NamedFields]:
    with silenced("pipeline"):
        mapping = fit_mapping(_as_users_give_it(sim.fields), _as_users_give_it(obs.fields))

    def adjust(raw: NamedFields) -> NamedFields:
        with silenced("pipeline"):
            adjusted = mapping(_as_users_give_it(raw.fields))
        data = {name: adjusted[name].to_numpy().reshape(field.shape) for name, field in raw.fields.items()}
        return NamedFields(raw.name, raw.fields.copy(data=data))

    return adjust


def _as_users_give_it(fields: xr.Dataset) -> xr.Dataset:
    if "station" not in fields.coords:
        return fields
    return fields.squeeze("y").drop_vars("station").rename(x="station").assign_attrs(featureType="timeSeries")


def _step_keys(each: NamedFields, step: float) -> np.ndarray:
    """A number for each step that is no finer than the time step, since tools move a day from noon to midnight."""
    if step > 27:
        return each.dates // 100
    return each.dates if step > 0.75 else each.dates * 1440 + np.round(each.days % 1 * 1440).astype(int)


def _shared_step(obs: NamedFields, *others: NamedFields) -> float:
    for each in (obs, *others):
        if np.isnan(regular_step(each.days)):
            raise DataError(f"{each.name}: it has a single date. Scores by place need a record of years.")
        if not are_alike(step := regular_step(obs.days), own := regular_step(each.days)):
            raise DataError(
                f"{each.name} has steps of {step_text(own)}, and {obs.name} of {step_text(step)}. Their distributions"
                f" are not comparable. {COARSEN_IN_TIME}."
            )
    return step


def _on_shared_steps(raw_and_adjusted: Sequence[NamedFields], step: float) -> list[NamedFields]:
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
    return [each.take(np.isin(own, shared)) for each, own in zip(raw_and_adjusted, keys, strict=True)]


def _first_month(obs: NamedFields) -> int:
    """The month from which on a step belongs to the next year: 13, unless the observed season spans New Year."""
    months = np.unique(obs.dates // 100 % 100)
    after_longest_gap = int(months[((months - np.roll(months, 1)) % 12).argmax()])
    return after_longest_gap if after_longest_gap > months[0] else 13


def _within(each: NamedFields, period: str | None) -> np.ndarray:
    first, last = period_limits(period) if period else (-np.inf, np.inf)
    if not (inside := (each.dates >= first) & (each.dates <= last)).any():
        raise DataError(f"{each.name}: none of the steps to score lie in --holdout-period {period}.")
    return inside
