"""Whether a store's two sides are records of the same places, and which observed cell each simulated one is."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from pipeline.datasets.io.grids import unit_vectors
from pipeline.datasets.source import Provenance, Source
from pipeline.datasets.splits import CLIMATE_STEPS, CLIMATE_YEARS, is_a_climate
from pipeline.datasets.store import WHOLE, Split, Store
from pipeline.datasets.succession import are_alike, regular_step, step_text
from pipeline.datasets.tiling import Window
from pipeline.datasets.views import Cells
from pipeline.errors import DataError

SHARED_AREA = 0.5  # of the smaller side


class NoPlaces(DataError):
    """The data cannot be fitted by place. The message is the reason, and completes "because …"."""


class TimeStepsDiffer(NoPlaces):
    pass


@dataclass(frozen=True)
class Places:
    """The simulated cells within the bounds of the observed area."""

    cells: dict[str, np.ndarray]  # by domain: a map of flat indices into its own grid, or -1
    positions: np.ndarray | None
    periodic: bool
    time_step: float  # days

    @property
    def hours(self) -> int:
        return hours_of(self.time_step)

    @property
    def grid(self) -> tuple[int, ...]:
        return self.cells["sim"].shape

    def source(self, store: Store, domain: str, split: Split, window: Window | None = None) -> Source:
        if window:
            return Cells(store.source(domain, split), self.cells[domain][window], Provenance(True), False)
        return Cells(store.source(domain, split), self.cells[domain], Provenance(True, self.positions), self.periodic)

    def __str__(self) -> str:
        return "by cell, season and hour" if self.hours > 1 else "by cell and season"


def hours_of(time_step: float) -> int:
    """How many parts of the day have distributions of their own."""
    return int(np.clip(round(1 / time_step), 1, 24))


def find_places(store: Store, may_be_short: bool = False) -> Places:
    """The places that both sides share. Raises NoPlaces if the distributions have to be pooled."""
    if store.by_place == "no":
        raise NoPlaces("that was asked for")
    if len(store.domains) < 2:
        raise NoPlaces(f"there is only {store.domains[0]}")
    sources = {domain: store.source(domain, WHOLE) for domain in store.domains}
    for domain, source in sources.items():
        if not source.provenance.is_fixed:
            raise NoPlaces(f"{domain} is not a record of a fixed region")
        if not source.timeline.is_dated:
            raise NoPlaces(f"{domain} has no dates")
        if store.by_place == "auto" and not (may_be_short or is_a_climate(source.timeline)):
            raise NoPlaces(f"{domain} has under {CLIMATE_YEARS} years or under {CLIMATE_STEPS} steps")
    steps = {domain: regular_step(source.timeline.days) for domain, source in sources.items()}
    if np.isnan(list(steps.values())).any():
        raise NoPlaces("all steps of a side have one date")
    sim, obs = sources.values()
    partners = _partners(sim.provenance.positions, obs.provenance.positions, sim.shape[2:], obs.shape[2:])
    if not are_alike(*steps.values()):
        raise TimeStepsDiffer(
            " and ".join(f"{domain} has steps of {step_text(step)}" for domain, step in steps.items())
        )

    rows, columns = (slice(used.min(), used.max() + 1) for used in np.nonzero(partners >= 0))
    own = np.arange(partners.size).reshape(partners.shape)[rows, columns]
    positions = None if sim.provenance.positions is None else sim.provenance.positions[:, rows, columns]
    periodic = sim.periodic and own.shape[1] == sim.shape[3]
    return Places({"sim": own, "obs": partners[rows, columns]}, positions, periodic, steps["sim"])


def points(positions: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    """Cell centres as (y, x, 3), so that distances compare as on the sphere. Without positions, by row and column."""
    if positions is None:
        return np.stack([*np.indices(shape), np.zeros(shape)], axis=-1)
    return np.nan_to_num(unit_vectors(*positions), nan=9.0)  # a cell without a position is far from all others


def cell_diagonal(centres: np.ndarray) -> float:
    """The diagonal of the larger cells among these `points`. That of a single cell is unknown, and so infinite."""
    sides = [np.linalg.norm(np.diff(centres, axis=axis), axis=-1) for axis in (0, 1) if centres.shape[axis] > 1]
    return float(np.hypot(*np.resize([np.quantile(side, 0.75) for side in sides], 2))) if sides else np.inf


def _partners(
    sim: np.ndarray | None, obs: np.ndarray | None, sim_shape: tuple[int, ...], obs_shape: tuple[int, ...]
) -> np.ndarray:
    """For each simulated cell, the observed one that it lies in. Interpolating would narrow the distributions."""
    if sim is None or obs is None or np.array_equal(sim, obs, equal_nan=True):
        if sim_shape != obs_shape:
            raise NoPlaces("the two grids differ, and one has no latitudes and longitudes")
        return np.arange(np.prod(sim_shape)).reshape(sim_shape)
    ours, theirs = points(sim, sim_shape), points(obs, obs_shape)
    reach = 0.55 * (cell_diagonal(theirs) if theirs.size > 3 else cell_diagonal(ours))
    distance, nearest = KDTree(theirs.reshape(-1, 3)).query(ours)
    partners = np.where(distance <= reach, nearest, -1)
    if max((partners >= 0).mean(), len(np.unique(partners[partners >= 0])) / np.prod(obs_shape)) < SHARED_AREA:
        raise NoPlaces("the two sides cover different areas")
    return partners
