"""The methods paragraph: how an output was made, in sentences that a paper could take over."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, cast

from pipeline.config.data import DataConfig
from pipeline.config.physics import PhysicsConfig
from pipeline.config.section import Section
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.physics import Physics
from pipeline.datasets.source import Source
from pipeline.datasets.transforms import Transforms
from pipeline.models.families import FAMILIES
from pipeline.models.model_file import ModelFile
from pipeline.models.translation.local.admission import shows_its_climate
from pipeline.models.translation.local.translator import LocalTranslator
from pipeline.version import VERSION

_SIDES = {"sim": "the simulation", "obs": "the observations"}
_TOLD_IN_WORDS = {*_SIDES, "dataset_folder", "variables", "architecture"}
_BASELINES = {
    "linear": "a linear blend",
    "anomalies": "a linear blend of the anomalies",
    "flow": "an advection by optical flow",
    "gaussian": "a Gaussian field with the spectrum and persistence",
}


class _ThroughScores(Protocol):
    @property
    def transforms(self) -> Transforms: ...


def methods_paragraph(model: ModelFile, config: Section | None = None, source: Source | None = None) -> str:
    """A paragraph for a paper, on the model as `config` uses it. With a `source`, it is true of that input."""
    names = _listed(model.model.schema.names)
    if not isinstance(config, TranslationConfig):
        sentences = [
            f"These results were made with sim2obs {VERSION}, by {_called(model, config)} of {names}.",
            _data(model),
        ]
    else:
        aim = "bias-adjusted" if config.direction == "sim2obs" else "made to look simulated"
        sentences = [f"The fields of {names} were {aim} with sim2obs {VERSION}.", _data(model)]
        sentences += _stages(model, config, source)
    changed = [f"{name}={_shown(value)}" for name, value in _changed_settings(model, config)]
    but = f", except {_listed(changed)}" if changed else ""
    return " ".join([*sentences, f"The settings of the method had their defaults{but}."])


def _called(model: ModelFile, config: Section | None) -> str:
    family = FAMILIES[model.family]
    if instead := getattr(config, "instead", None):
        return _BASELINES[instead]
    return family.with_architecture(family.config.among(model.settings)).called


def _data(model: ModelFile) -> str:
    schema = model.model.schema
    if not schema.sides:
        return "The model was fitted to the built-in synthetic cloud scenes."
    config = FAMILIES[model.family].config.among(model.settings)
    sides = []
    for domain in schema.sides if model.operation == "translate" else config.domains_read(schema.sides):
        known = ", ".join(filter(None, [schema.sides[domain].files, model.period(domain)]))
        sides.append(f"{_SIDES[domain]} ({known})" if known else _SIDES[domain])
    downscales = model.operation == "translate" and schema.resolution and schema.resolution.downscales
    return f"The model was fitted to {_listed(sides)}{', on the observed cells' if downscales else ''}."


def _stages(model: ModelFile, config: TranslationConfig, source: Source | None) -> Iterator[str]:
    translator, goal = model.translator, "observed" if config.direction == "sim2obs" else "simulated"
    role_of = FAMILIES[model.family].network_role
    role = role_of(translator) if role_of else None
    network = role and f"{role.called} ({_training(model)}) {role.deed.format(goal=goal)}"
    if role and not role.on_scores:
        yield f"{network}."
        yield "No climate signal was kept."
        return
    transforms = cast(_ThroughScores, translator).transforms
    by_place = isinstance(translator, LocalTranslator)
    if isinstance(translator, LocalTranslator):
        where = "its cell, season and hour" if translator.tables.hours > 1 else "its cell and season"
        yield f"Each value was turned into a normal score by the distribution of {where}."
    else:
        yield "Each value was turned into a normal score by one distribution for all cells and seasons."
    if network:
        yield f"{network}, with the noise seed {config.noise_seed}."
    if isinstance(translator, LocalTranslator) and translator.remark and config.direction == "sim2obs":
        yield translator.remark.replace("\n", " ")
    if config.true_spread and by_place:
        yield "More of the weather was redrawn, so that members differ as much as they did from the observed steps."
    yield f"The scores were mapped back through the {goal} distributions."
    is_short = (
        isinstance(translator, LocalTranslator) and source and not shows_its_climate(source.timeline, translator.tables)
    )
    if is_short and config.keep_signal:
        yield "The input was too short to show its own climate, and was taken to have that of the training years."
    else:
        yield _signal(transforms.physics, config, by_place)
    if rules := _rules(transforms.physics):
        yield f"These rules were imposed: {'; '.join(rules)}."


def _training(model: ModelFile) -> str:
    return f"trained for {model.epoch} epoch{'s' * (model.epoch != 1)} from the seed {model.settings['seed']}"


def _signal(physics: Physics, config: TranslationConfig, by_place: bool) -> str:
    kinds = {name: kind for name, kind in physics.signals.items() if by_place or kind != "bounded"}
    if not (config.keep_signal and kinds):
        return "No climate signal was kept: a change against the training period was adjusted like weather."
    what = "of the mean and of each quantile" if by_place else "of the area mean"
    each = [f"{kind} for {_listed(n for n in kinds if kinds[n] == kind)}" for kind in dict.fromkeys(kinds.values())]
    how = "by a local trend and in running periods" if by_place else "in running periods"
    return (
        f"The input's change {what} against the training period was kept ({'; '.join(each)}), as measured {how} of up"
        f" to {config.signal_years:g} years." + " A short input keeps only a clear change of its mean." * (not by_place)
    )


def _rules(physics: Physics) -> list[str]:
    return [
        *([f"the bounds of {_listed(physics.bounds)}"] if physics.bounds else []),
        *(f"{total} = {' + '.join(parts)}" for total, parts in physics.sums.items()),
        *(f"{lower} <= {upper}" for lower, upper in physics.orders),
    ]


def _changed_settings(model: ModelFile, config: Section | None) -> Iterator[tuple[str, Any]]:
    """The settings that differ from their defaults and can change a result."""
    family = FAMILIES[model.family]
    for section in (DataConfig, PhysicsConfig, family.config):
        defaults = section.among(family.data_defaults).plain()
        for name, field in section.model_fields.items():
            matters = field.json_schema_extra != {"hashed": False} and name not in _TOLD_IN_WORDS
            if matters and model.settings.get(name, defaults[name]) != defaults[name]:
                yield name, model.settings[name]
    if config is not None:
        yield from config.model_dump(mode="json", exclude_defaults=True).items()


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return os.path.basename(value) if os.path.isabs(value) else value
    return json.dumps(value, ensure_ascii=False)


def _listed(items: Iterable[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last
