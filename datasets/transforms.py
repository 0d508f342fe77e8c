"""Everything that is fitted to the training split. The store and every model file hold a copy."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from pipeline.config.physics import PhysicsConfig
from pipeline.datasets.climatology import Climatology, ClimatologyFit
from pipeline.datasets.marginals import Marginals
from pipeline.datasets.physics import Physics
from pipeline.datasets.rules import resolve_physics
from pipeline.datasets.scaling import Scaling
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Source, batches
from pipeline.errors import DataError

SAMPLE_CELLS = 1_000_000

Each = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # as `map`; it may take the domains side by side


@dataclass(frozen=True)
class Transforms:
    schema: Schema
    physics: Physics
    scaling: Scaling  # of the observations, and used for both domains
    marginals: dict[str, Marginals]  # by domain; clear cells are left out
    climatology: dict[str, Climatology]  # by domain

    def plain(self) -> dict[str, Any]:
        """Nested dictionaries of text and arrays."""
        return {
            "schema": self.schema.model_dump_json(),
            "physics": self.physics.model_dump_json(),
            "scaling": asdict(self.scaling),
            "marginals": {domain: fitted.quantiles for domain, fitted in self.marginals.items()},
            "climatology": {domain: asdict(fitted) for domain, fitted in self.climatology.items()},
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Transforms":
        def arrays(stored: Mapping[str, Any]) -> dict[str, np.ndarray]:
            return {name: np.asarray(array) for name, array in stored.items()}

        return cls(
            Schema.model_validate_json(plain["schema"]),
            Physics.model_validate_json(plain["physics"]),
            Scaling.from_plain(plain["scaling"]),
            {domain: Marginals(quantiles) for domain, quantiles in arrays(plain["marginals"]).items()},
            {domain: Climatology(**arrays(stored)) for domain, stored in plain["climatology"].items()},
        )

    def refitted(self, sources: Mapping[str, Source], each: Each = map) -> "Transforms":
        """The transforms with the distributions of other steps, and the same rules and scaling."""
        return self._with_distributions(sources, lambda domain: _sample(sources[domain]), each)

    def _with_distributions(
        self, sources: Mapping[str, Source], sample_of: Callable[[str], np.ndarray], each: Each
    ) -> "Transforms":
        found = each(lambda domain: _fit_domain(sources[domain], sample_of(domain), self.physics, domain), sources)
        marginals, climatology = (dict(zip(sources, part, strict=True)) for part in zip(*found, strict=True))
        return replace(self, marginals=marginals, climatology=climatology)

    def to_scores(self, values: np.ndarray, domain: str, uniform: np.ndarray | None = None) -> np.ndarray:
        """Normal scores. Only missing cells are NaN: a variable under a clear sky takes its median, or any rank."""
        scores = self.marginals[domain].to_scores(self.physics.without_clear(values, domain), uniform)
        clear = self.physics.clear_cells(values, domain)
        scores[clear] = 0 if uniform is None else ndtri(uniform[clear])
        return scores

    def scaled(self, values: np.ndarray, domain: str) -> np.ndarray:
        return self.scaling.apply(self.filled(values, domain))

    def filled(self, values: np.ndarray, domain: str) -> np.ndarray:
        """Fields within bounds, in which clear sky has its value, even where the file left it missing."""
        return self.physics.with_clear(self.physics.clip(values), self.physics.clear_cells(values, domain), domain)

    def beyond_training(self, values: np.ndarray, domain: str) -> np.ndarray:
        """A mask of the values that lie outside the range of the training split."""
        seen, known = self.physics.without_clear(values, domain), self.marginals[domain]
        return (seen < known.low[:, None, None]) | (seen > known.high[:, None, None])


def fit_transforms(
    schema: Schema, config: PhysicsConfig, training: Mapping[str, Source], labels: Mapping[str, str], each: Each = map
) -> Transforms:
    """Fit the rules, the scaling and each domain's distributions. `labels` name the files in messages."""
    samples = dict(zip(training, each(_sample, training.values()), strict=True))
    for domain, sample in samples.items():
        _check_variables(sample, schema, labels[domain])
    physics = resolve_physics(config, schema, samples)
    reference = "obs" if "obs" in samples else "sim"
    clear = physics.clear_cells(samples[reference], reference)
    scaling = Scaling.fit(physics.with_clear(physics.clip(samples[reference]), clear, reference))
    return Transforms(schema, physics, scaling, {}, {})._with_distributions(training, samples.__getitem__, each)


def _sample(source: Source) -> np.ndarray:
    steps, _, height, width = source.shape
    return sample_cells((fields.values for fields in batches(source)), steps * height * width)


def sample_cells(pieces: Iterable[np.ndarray], cells: int) -> np.ndarray:
    """About SAMPLE_CELLS of the `cells` in `pieces`, as (cells, variables), without those that are wholly missing."""
    rng = np.random.default_rng(0)
    kept = []
    for piece in pieces:
        by_cell = np.moveaxis(piece, 1, -1)
        chosen = rng.random(by_cell.shape[:-1], dtype="f4") < SAMPLE_CELLS / cells
        drawn = by_cell[np.unravel_index(np.flatnonzero(chosen), chosen.shape)]
        kept.append(drawn[~np.isnan(drawn).all(axis=1)])
    return np.concatenate(kept)


def _check_variables(sample: np.ndarray, schema: Schema, label: str) -> None:
    for name, column in zip(schema.names, sample.T, strict=True):
        valid = column[~np.isnan(column)]
        fix = "Check the file, or leave it out of --variables."
        if not len(valid):
            raise DataError(f"{label}: '{name}' is missing everywhere in the training steps. {fix}")
        if valid.min() == valid.max():
            raise DataError(f"{label}: '{name}' is constant ({valid[0]:g}), so it has no distribution to learn. {fix}")


def _fit_domain(source: Source, sample: np.ndarray, physics: Physics, domain: str) -> tuple[Marginals, Climatology]:
    marginals = Marginals.fit(physics.without_clear(sample, domain))
    climatology = ClimatologyFit(len(physics.names))
    for fields in batches(source):
        values = physics.without_clear(fields.values, domain)
        marginals = marginals.with_range(np.fmin.reduce(values, (0, 2, 3)), np.fmax.reduce(values, (0, 2, 3)))
        climatology.add(fields, values)
    return marginals, climatology.result()
