"""Bring the contents of a model file or checkpoint of an earlier format to today's, so that all take one path."""

import re
from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.datasets.transforms import Transforms
from pipeline.models.cyclegan.by_place.area import DISTRICTS, OFFSETS, Area, shifted
from pipeline.models.cyclegan.by_place.generator import SEASONAL_GAIN, PlaceGenerator
from pipeline.models.cyclegan.by_place.inputs import SUMMARIES
from pipeline.models.cyclegan.by_place.saved import WHOLE
from pipeline.models.translation.chain import DIRECTIONS

FORMAT_2_NODES = 1024  # on a larger map, its generators had their weights on a lattice


def converted(contents: dict[str, Any]) -> dict[str, Any]:
    if "local" not in contents:  # format 1 has no tables by place
        return contents
    sides = Transforms.from_plain(contents["transforms"]).schema.sides
    years = {domain: [int(year) for year in re.findall(r"\d+", side.period)] for domain, side in sides.items()}
    for entries in (contents, contents.get("held_out", {})):
        if "local" in entries:
            entries["local"] = _tables(entries["local"], years)
            if contents["family"] == "cyclegan":
                entries |= _networks(entries)
    return contents


def _tables(local: dict[str, Any], years: dict[str, list[int]]) -> dict[str, Any]:
    """Today's tables from those of format 2, which has no trends, and one set of seasons for all cells."""
    scores = local["scores"]
    known, thirds = np.asarray(scores["known"]), np.asarray(scores["covered"]).reshape(12, 3)
    # A day or two of a month may lie in the third next to it.
    months = thirds[:, 1] if scores["time_step"] < 10 else thirds.any(axis=1) | np.roll(thirds[:, 2], 1)
    return {
        "ranges": local["ranges"],
        "windows": scores["atlases"]["sim"]["windows"],
        "arrays": {domain: atlas["sheets"] for domain, atlas in scores["atlases"].items()},
        "learned": months[:, None, None, None] & known,
        "known": known,
        "positions": scores["positions"],
        "time_step": scores["time_step"],
        "by_month": False,
        "years": years,
        "record_years": min(last - first for first, last in years.values()),
        "trend_start": 0,
    }


def start_from_format_2(generator: PlaceGenerator, stored: Mapping[str, Tensor], is_grid: bool) -> None:
    """Give a new generator those weights of a checkpoint that still mean the same, and its most used hidden units."""
    weights, width = _weights(stored), generator.hidden.out_features
    units = stored["change"].norm(dim=0).argsort(descending=True)[:width]
    for name in ("hidden.weight", "hidden.bias", "of_place.weight"):
        generator.get_parameter(name).data[: len(units)] = weights[name][units]
    sizes = [len(OFFSETS), -1, len(stored["hidden.bias"]), *generator.sizes[3:]]
    sizes[1] += weights["shared"].shape[-1] - sum(sizes)
    has_same_nodes = len(generator.own) == len(weights["own"]) == len(stored["static"])
    for name in ("shared", "own")[: 1 + has_same_nodes]:
        new, old = generator.get_parameter(name).data.split(generator.sizes, -1), weights[name].split(sizes, -1)
        new[2][..., : len(units)] = old[2][..., units]
        for part in (0, 1, 3, 4) if is_grid else (3, 4):  # stations had other neighbours and districts
            new[part].copy_(old[part])


def _networks(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Today's entries for the two generators of format 2, which act at full strength and have no filter."""
    area, directions = _area(np.asarray(entries["area"]["known"]), entries["area"]["periodic"]), {}
    for direction, (_, goal) in DIRECTIONS.items():
        stored, memory = of_direction(entries["generators"], direction), entries["memory_by_variable"][goal]
        directions[direction] = {
            "nodes": _lattice(area) | {"static": stored["static"]},
            "noise_channels": stored["hidden.weight"].shape[1] // len(memory) - SUMMARIES,
            "memory": memory,
            "strengths": np.ones((len(memory), area.size), "f4"),
            "outputs": entries["outputs"][direction],
            "learned": {WHOLE: {"weights": _weights(stored), "variability": None}},
        }
    return {"area": area.plain(), "directions": directions}


def of_direction(generators: Mapping[str, Tensor], direction: str) -> dict[str, Tensor]:
    """One generator's entries in the weights of both."""
    return {name.partition(".")[2]: each for name, each in generators.items() if name.startswith(direction)}


def _area(known: np.ndarray, periodic: bool) -> Area:
    """The area as format 2 saw it, with stations in a row and the four on either side as neighbours."""
    area = Area.of_grid(known, periodic)
    if len(known) > 1:
        return area
    neighbours = np.stack([shifted(known, periodic, 0, columns + 3 * rows) for rows, columns in OFFSETS])
    district = np.unique(np.flatnonzero(known) * DISTRICTS**2 // known.size, return_inverse=True)[1]
    return replace(area, neighbours=neighbours, district=district)


def _lattice(area: Area) -> dict[str, np.ndarray]:
    if area.size <= FORMAT_2_NODES:
        return {"nearest": np.arange(area.size)[:, None], "shares": np.ones((area.size, 1), "f4")}
    whole, part = np.divmod(np.argwhere(area.known)[:, None] / ceil((area.size / FORMAT_2_NODES) ** 0.5), 1)
    corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    nearest = np.unique((whole + corners) @ [area.known.shape[1], 1], return_inverse=True)[1].reshape(-1, len(corners))
    return {"nearest": nearest, "shares": np.where(corners, part, 1 - part).prod(axis=-1).astype("f4")}


def _weights(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same function in today's order of weights. Those that format 2 lacks are zero."""
    variables, width = stored["change"].shape
    features = stored["hidden.weight"].shape[1] // variables  # of a variable: its summaries, and then its noise

    def summaries_then_noise(weights: Tensor, start: int) -> list[Tensor]:
        return [each.flatten(start) for each in weights.tensor_split([SUMMARIES], dim=-1)]

    def linear(weights: Tensor, seasonal: Tensor, of_hidden: Tensor) -> Tensor:
        ends = np.cumsum([len(OFFSETS), features, variables]).tolist()
        of_neighbours, of_own, of_variables, of_districts = weights.tensor_split(ends, dim=-1)
        steady = of_own[..., None, :] * torch.eye(variables)[..., None]
        steady = steady + functional.pad(of_variables[..., None], (0, features - 1))
        by_harmonic = torch.stack([steady, *(each.expand_as(steady) for each in seasonal)], dim=-3)
        hidden = of_hidden.expand(*weights.shape[:-1], width)
        return torch.cat([of_neighbours, of_districts, hidden, *summaries_then_noise(by_harmonic, -3)], dim=-1)

    seasonal = stored["seasonal"].unflatten(2, (variables, features)) / SEASONAL_GAIN
    return {name: stored[name] for name in ("hidden.bias", "of_place.weight")} | {
        "own": linear(stored["own"], 0 * seasonal, 0 * stored["change"]),
        "shared": linear(stored["shared"], seasonal, stored["change"]),
        "hidden.weight": torch.cat(summaries_then_noise(stored["hidden.weight"].unflatten(1, (variables, -1)), 1), 1),
    }
