"""The coding of fields as a network's inputs, and of targets as its outputs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pipeline.datasets.physics import Physics
from pipeline.datasets.scaling import Scaling
from pipeline.datasets.schema import Schema, Targets, Variable
from pipeline.datasets.source import Fields, batches
from pipeline.datasets.store import Store
from pipeline.datasets.targets import Labelled
from pipeline.datasets.transforms import sample_cells
from pipeline.errors import DataError
from pipeline.models.shared.network_inputs import CHANNELS_PER_CONDITION, condition_channels
from pipeline.models.supervised.problem import Problem


@dataclass(frozen=True)
class Encoding:
    schema: Schema  # of the inputs
    physics: Physics  # only its rules on clear sky
    conditions: tuple[str, ...]
    domains: tuple[str, ...]
    targets: Targets
    input_scaling: Scaling
    target_scaling: Scaling
    limits: np.ndarray  # (2, inputs): the least and the greatest in training

    @property
    def has_domain_channel(self) -> bool:
        return len(self.domains) > 1 and self.targets.names != ("domain",)

    @property
    def channels(self) -> int:
        return len(self.schema.names) + CHANNELS_PER_CONDITION * len(self.conditions) + self.has_domain_channel

    def inputs(self, fields: Fields, domain: str) -> np.ndarray:
        """The scaled variables, which are NaN where missing, then the conditions, then the domain."""
        scaled = self.input_scaling.apply(self.with_clear_sky(fields.values, domain))
        side = np.full_like(scaled[:, : self.has_domain_channel], 1 if domain == "obs" else -1)
        return np.concatenate([scaled, condition_channels(fields, self.conditions), side], axis=1)

    def unpredictable(self, variables: np.ndarray) -> np.ndarray:
        """The cells that lack an input, or the fields that lack all."""
        missing = np.isnan(variables)
        if self.targets.granularity == "field":
            return missing.all(axis=(1, 2, 3), keepdims=True)
        return missing.any(axis=1, keepdims=True)

    def with_clear_sky(self, values: np.ndarray, domain: str) -> np.ndarray:
        """Files differ in what they write under a clear sky."""
        known = domain if domain in self.domains else self.domains[0]
        return self.physics.with_clear(values, self.physics.clear_cells(values, known), known)

    def plain(self) -> dict[str, Any]:
        texts = {name: getattr(self, name).model_dump_json() for name in ("schema", "physics", "targets")}
        scalings = {name: asdict(getattr(self, name)) for name in ("input_scaling", "target_scaling")}
        return texts | scalings | {"conditions": self.conditions, "domains": self.domains, "limits": self.limits}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Encoding":
        return cls(
            Schema.model_validate_json(plain["schema"]),
            Physics.model_validate_json(plain["physics"]),
            tuple(plain["conditions"]),
            tuple(plain["domains"]),
            Targets.model_validate_json(plain["targets"]),
            Scaling.from_plain(plain["input_scaling"]),
            Scaling.from_plain(plain["target_scaling"]),
            np.asarray(plain["limits"]),
        )


def fit_encoding(problem: Problem, conditions: tuple[str, ...], store: Store) -> Encoding:
    names, count = tuple(problem.inputs), len(problem.inputs)
    variables = tuple(Variable(name=name, units=units) for name, units in problem.inputs.items())
    unscaled = Scaling(*np.array([[0.0], [0.0], [1.0]]).repeat(len(problem.targets.names), axis=1))
    encoding = Encoding(
        store.schema.model_copy(update={"variables": variables}),
        store.transforms.physics.of_clear_sky(names),
        conditions,
        problem.domains,
        problem.targets,
        unscaled,
        unscaled,
        np.empty(0),
    )
    samples, extremes, moments = [], [], np.zeros((3, len(problem.targets.names)))
    for domain in problem.domains:
        source = Labelled(store, domain, "train", names, problem.targets)
        steps, _, height, width = source.shape
        for fields in batches(source):
            inputs = encoding.with_clear_sky(fields.values[:, :count], domain)
            samples.append(sample_cells([inputs], steps * height * width * len(problem.domains)))
            extremes += [np.fmin.reduce(inputs, (0, 2, 3)), np.fmax.reduce(inputs, (0, 2, 3))]
            truth = problem.targets.truth(fields.values[:, count:]).astype("f8")
            moments += [np.nansum(term, axis=(0, 2, 3)) for term in (~np.isnan(truth), truth, truth**2)]
    sample = np.concatenate(samples)
    for name, known in zip(
        (*names, *problem.targets.names), (*np.isfinite(sample).sum(axis=0), *moments[0]), strict=True
    ):
        if not known:
            raise DataError(f"{store.files[problem.domains[0]]}: '{name}' is missing in all training steps. Check it.")
    mean, square = moments[1:] / moments[0]
    spread = np.sqrt((square - mean**2).clip(min=0))
    standardised = Scaling(np.zeros_like(mean), mean, np.where(spread > 0, spread, 1))
    return replace(
        encoding,
        input_scaling=Scaling.fit(sample),
        target_scaling=unscaled if problem.targets.classes else standardised,
        limits=np.array([np.fmin.reduce(extremes), np.fmax.reduce(extremes)]),
    )
