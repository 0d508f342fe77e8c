"""The networks by place as the contents of a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pipeline.datasets.splits import FOLDS
from pipeline.datasets.transforms import Transforms
from pipeline.models.cyclegan.by_place.area import Area
from pipeline.models.cyclegan.by_place.generator import Nodes, PlaceGenerator
from pipeline.models.cyclegan.by_place.network import Network, Reordering
from pipeline.models.cyclegan.by_place.redrawing import Patterns, Redrawn
from pipeline.models.translation.local.examples import calibration_from, plain_calibration
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.local.translator import LocalTranslator
from pipeline.models.translation.local.variability import Variability

WHOLE = "all years"


def plain_direction(whole: Reordering, folds: Sequence[Reordering]) -> dict[str, Any]:
    """One direction's entry in a model file. Of the `folds`, only the weights and filters are kept."""
    learned = {
        years: {"weights": each.generator.state_dict(), "variability": each.variability and each.variability.plain()}
        for years, each in zip((WHOLE, *FOLDS), (whole, *folds), strict=False)
    }
    return {
        "nodes": vars(whole.generator.nodes),
        "noise_channels": whole.generator.noises,
        "memory": whole.memory,
        "strengths": whole.strengths,
        "outputs": plain_calibration(whole.outputs),
        "learned": learned,
    }


def restore_by_place(contents: Mapping[str, Any], device: torch.device) -> LocalTranslator:
    transforms, area = Transforms.from_plain(contents["transforms"]), Area.from_plain(contents["area"])
    tables, directions = LocalTables.from_plain(contents["local"], transforms.physics), contents["directions"]
    networks = {
        years: Network({way: _reordering(plain, years, area, device) for way, plain in directions.items()}, tables)
        for years in directions["sim2obs"]["learned"]
    }
    patterns = contents.get("patterns")
    redrawn = Redrawn(networks[WHOLE], Patterns.from_plain(patterns), tables) if patterns else None
    remark = _remark(networks[WHOLE].by_direction["sim2obs"], tables)
    at_work = {years: each if _changes_anything(each) else None for years, each in networks.items()}
    translator = LocalTranslator(transforms, tables, at_work.pop(WHOLE), redrawn, at_work)
    return replace(translator, directions=tuple(directions), remark=remark)


def _reordering(plain: Mapping[str, Any], years: str, area: Area, device: torch.device) -> Reordering:
    weights, variability = plain["learned"][years]["weights"], plain["learned"][years]["variability"]
    sizes = len(plain["memory"]), area.districts, plain["noise_channels"], len(weights["hidden.bias"])
    generator = PlaceGenerator(Nodes(**plain["nodes"]).to(device), *sizes).to(device)
    generator.load_state_dict(weights)
    memory, strengths = (np.asarray(plain[name]) for name in ("memory", "strengths"))
    slow = Variability.from_plain(variability) if variability and len(variability["lengths"]) else None
    return Reordering(generator, area, memory, strengths, slow, calibration_from(plain["outputs"]))


def _changes_anything(network: Network) -> bool:
    return any(each.strengths.any() or each.variability for each in network.by_direction.values())


def _remark(reordering: Reordering, tables: LocalTables) -> str:
    """Sentences on the variables and the cells for which the network is turned down."""
    sentences = []
    for quantity, strengths in zip(tables.ranges.quantities, reordering.strengths, strict=True):
        if not (most := strengths.max()):
            sentences += [
                f"The network is off for {quantity.name}: the tables alone did as well in years it had not seen."
            ]
        elif most < 0.99:
            sentences += [f"The network is turned down for {quantity.name}, to {most:.0%} of its strength."]
        if lowered := np.count_nonzero(strengths < 0.95 * most):
            sentences += [
                f"It is weaker for {quantity.name} in {lowered:,} of the places, so that they keep their weather."
            ]
    return "\n".join(sentences)
