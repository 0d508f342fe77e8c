"""Open the two domains that the data settings describe."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pipeline.config.data import DataConfig
from pipeline.datasets.quantities import CLOUD, FLUXES
from pipeline.datasets.scenes import Scenes
from pipeline.datasets.schema import Schema, Variable
from pipeline.datasets.source import Source
from pipeline.errors import DataError, nearest_hint


@dataclass(frozen=True)
class Inputs:
    schema: Schema
    sources: dict[str, Source]  # by domain; may hold only one
    labels: dict[str, str]  # by domain: the files, as messages name them
    fluxes: dict[str, Source] = field(default_factory=dict)  # the five FLUXES, for the domains that have them
    notes: tuple[str, ...] = ()  # what was converted, regridded or left out
    synthetic: bool = False


@contextmanager
def open_inputs(config: DataConfig) -> Iterator[Inputs]:
    known = CLOUD | FLUXES
    names = config.variables or tuple(CLOUD)
    for name in names:
        if name not in known:
            raise DataError(f"The built-in scenes have no variable '{name}'. {nearest_hint(name, known)}")
    size = config.scene_steps, config.scene_size
    domains = "sim", "obs"
    yield Inputs(
        Schema(variables=tuple(Variable(name=name, units=known[name]) for name in names)),
        sources={domain: Scenes(domain, names, *size) for domain in domains},
        labels=dict.fromkeys(domains, "the built-in scenes"),
        fluxes={domain: Scenes(domain, tuple(FLUXES), *size) for domain in domains},
        synthetic=True,
    )
