"""Which inputs a model by place adjusts, which it refuses, and how much of one it has learned nothing about."""

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.source import Source, Timeline, provenance_of
from pipeline.datasets.splits import is_a_climate, years_of_data
from pipeline.datasets.succession import are_alike, regular_step, step_text
from pipeline.datasets.views import Selection
from pipeline.datasets.years import LONGEST_BRIDGE, span
from pipeline.errors import DataError
from pipeline.models.translation.chain import DIRECTIONS
from pipeline.models.translation.local.climate import stretches
from pipeline.models.translation.local.seasons import MONTHS
from pipeline.models.translation.local.tables import LocalTables

CLIMATE_YEARS = 8  # in fewer, too much of the weather would be taken for a change of climate
SAMPLED_STEPS = 8  # in which the cells that have values are looked for
MONTH_NAMES = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905


def shows_its_climate(times: Timeline, tables: LocalTables) -> bool:
    """Whether an input is long enough to be measured. A model of few years asks for no more than it had itself."""
    fewest, years = min(CLIMATE_YEARS, tables.record_years) - 0.5, times.years()
    parts = (times.take(np.isin(years, each)) for each in stretches(years))
    return all(is_a_climate(part) and years_of_data(part) >= fewest for part in parts)


def require_adjustable(source: Source, tables: LocalTables, config: TranslationConfig, name: str) -> None:
    """Raise DataError unless the model knows the places, the time step and the climate of the input `name`."""
    times, pooled = source.timeline, "A model that is fitted with --by-place no takes such data."
    if not times.is_dated:
        raise DataError(f"{name}: it has no dates, and the model's correction depends on the season. {pooled}")
    if not provenance_of(source).is_fixed:
        raise DataError(f"{name}: its cells move from step to step, and the model is of fixed places. {pooled}")
    if not (regridders := tables.regridders(source)):
        raise DataError(f"{name}: it is on another grid than the model, and one lacks latitudes. Add them.")
    if not any(each.is_reached.any() for each in regridders):
        raise DataError(f"{name}: it lies outside the region that was observed. Fit a model to its region.")
    if np.isfinite(step := regular_step(times.days)) and not are_alike(step, tables.time_step):
        raise DataError(
            f"{name}: it has steps of {step_text(step)}, and the model was trained on steps of"
            f" {step_text(tables.time_step)}. Their distributions differ. Give steps like the model's, or fit a model"
            " to the input's."
        )
    years, trained = times.years(), np.array(tables.years[DIRECTIONS[config.direction][0]])
    is_near = np.abs(years - years.clip(*trained)).max() <= LONGEST_BRIDGE
    if config.keep_signal and not (is_near or shows_its_climate(times, tables)):
        raise DataError(
            f"{name}: it is too short to show its own climate, and its years ({span(years)}) lie far from those that"
            f" the model learned ({span(trained)}). Name the whole simulation that it is a part of with --climate-from,"
            " or give --keep-signal false to treat its change of climate as weather."
        )


def unlearned(source: Source, tables: LocalTables, name: str) -> str:
    """A sentence on the cells and months of an input that come out missing, or nothing. Raises DataError if all do."""
    regridders, (steps, variables) = tables.regridders(source), source.shape[:2]
    assert regridders
    months = np.unique(source.timeline.months()) - 1
    learned = tables.learned_at(regridders)[months, :variables]
    if learned.all():
        return ""
    if not learned.any():
        raise DataError(
            f"{name}: the observations had none of its months ({_listed(months)}). Fit a model to that season."
        )
    sample = Selection(source, np.linspace(0, steps - 1, SAMPLED_STEPS).astype(int))
    has_values = np.any([np.isfinite(sample.read(i, i + 1).values[0]) for i in range(SAMPLED_STEPS)], axis=0)
    lacking = has_values & ~learned
    never, partly = lacking.all(axis=0), lacking & ~lacking.all(axis=0)
    parts = [f"{np.count_nonzero(never.any(axis=0)):,} at all times"] * bool(never.any())
    if partly.any():
        parts += [
            f"{np.count_nonzero(partly.any(axis=(0, 1))):,} in some of {_listed(months[partly.any(axis=(1, 2, 3))])}"
        ]
    if not parts:
        return ""
    return (
        f"Of {np.count_nonzero(has_values.any(axis=0)):,} cells or stations, these have no observations near enough and"
        f" are left missing: {' and '.join(parts)}."
    )


def coverage(tables: LocalTables) -> str:
    """In sentences, the years, months and cells that a model has learned."""
    variables = len(tables.ranges.physics.names)
    months = np.flatnonzero(tables.learned.any(axis=(1, 2, 3)))
    learned, years = tables.learned[months, :variables], {span(np.array(each)) for each in tables.years.values()}
    whole, some = learned.all(axis=(0, 1)), learned.any(axis=(0, 1))
    text = f"The bias of {whole.sum():,} cells or stations was measured in {' and '.join(sorted(years))}"
    text += "." if len(months) == MONTHS else f", for {_listed(months)}. Other months will be missing."
    if partly := (some & ~whole).sum():
        text += f"\n{partly:,} more lack observations of some months or variables, which will be missing there."
    if never := (~some).sum():
        text += f"\n{never:,} have too few observations, and will be missing unless a cell next to them has enough."
    return text


def _listed(months: np.ndarray) -> str:
    return ", ".join(MONTH_NAMES[month] for month in months)
