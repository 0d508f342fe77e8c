"""Bring two sides to agree on their variables and units. Where they may not, say so; never guess."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import prod

from pipeline.config.quantities import CLOUD, KNOWN_UNITS, QUANTITIES
from pipeline.datasets.io.axes import find_layout
from pipeline.datasets.io.files import FileSet
from pipeline.datasets.io.naming import same_name
from pipeline.datasets.io.units import Conversion, conversion, is_understood
from pipeline.datasets.schema import FileVariable
from pipeline.errors import DataError

PLAUSIBLE = {each.name: each.usual for each in QUANTITIES if each.name in CLOUD}
PLAIN_FACTOR = 30  # no bias is this large, and Pa against hPa is the smallest common mistake beyond it


def choose_variables(asked: Sequence[str], sides: Sequence[FileSet], notes: list[str]) -> tuple[str, ...]:
    if asked:
        spellings: list[Collection[str]] = [KNOWN_UNITS, *(files.holders for files in sides)]
        exact = {name for names in spellings for name in names}
        names = [
            name if name in exact else next(filter(None, (same_name(name, s) for s in spellings)), name)
            for name in asked
        ]
        return tuple(dict.fromkeys(names))

    def everywhere(names: Sequence[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if all(files.recipe(name) for files in sides)]

    def terms(names: Sequence[str]) -> set[tuple[str, str]]:
        return {(side.domain, term) for side in sides for name in names for _, term in side.require(name)}

    mapped = [name for files in sides for name in files.reading.names]
    for name in mapped:
        for files in sides:
            files.require(name)
    if len(everywhere(list(CLOUD))) == len(CLOUD):
        return tuple(CLOUD)
    chosen = everywhere(mapped)
    # A variable that both sides name alike keeps its name, and is not taken again under one of ours.
    for more in (everywhere(list(sides[0].holders)), everywhere(list(KNOWN_UNITS))):
        used = terms(chosen)
        chosen += [name for name in more if terms([name]) - used]
    if not chosen:
        held = "; ".join(f"{files.label} has {', '.join(list(files.holders)[:20])}" for files in sides)
        raise DataError(
            f"The two sides share no variable: {held}. Pair them with --obs-names or --sim-names, as in"
            " --obs-names '{pr: its_name}'."
        )
    return _largest_group(chosen, sides, notes)


def _largest_group(names: Sequence[str], sides: Sequence[FileSet], notes: list[str]) -> tuple[str, ...]:
    """Files also hold maps that never change, fields on other grids, and fields with levels."""
    groups: dict[tuple[tuple[int, ...], ...], list[str]] = defaultdict(list)
    problems = []
    for name in names:
        try:
            groups[tuple(_extent(files, name) for files in sides)].append(name)
        except DataError as problem:
            problems.append(problem)
    if not groups:
        raise problems[0]
    best = max(groups, key=lambda extents: (sum(e[0] for e in extents), len(groups[extents]), prod(extents[0][1:])))
    if left_out := [name for name in names if name not in groups[best]]:
        notes.append(f"left out {', '.join(left_out)}: with levels, without time, or on another grid")
    return tuple(groups[best])


def _extent(files: FileSet, name: str) -> tuple[int, ...]:
    """Whether a variable has several steps, and its grid's shape."""
    term = files.require(name)[0][1]
    file, *more = files.holders[term]
    layout = find_layout(file, files.datasets[file], term, files.reading.level)
    return bool(more) or prod(layout.step_shape) > 1, *(layout.sizes[dim] for dim in layout.space)


def complete_units(
    name: str, found: FileVariable, other: FileVariable | None, where: tuple[str, str], notes: list[str]
) -> FileVariable:
    """Fill in missing units from the other side or from our table, if the values bear that out.

    `where` is the label of the files and their domain.
    """
    label, domain = where
    assumed = (other.units if other else "") or KNOWN_UNITS.get(name, "")
    if found.units:
        return found
    fix = f"State them, as in --{domain}-units '{{{name}: ...}}'."
    # With no units on either side, a known quantity is better judged by our table.
    comparable = other and (other.units or name not in PLAUSIBLE)
    if other and comparable and (cause := _disagreement(found.typical, other.typical)):
        raise DataError(
            f"{label}: '{found.origin}' has no units, and its values ({in_words(found)}) plainly disagree with those it"
            f" is to match ({in_words(other)}), as {cause} would. {fix}"
        )
    completed = found.model_copy(update={"units": assumed})
    if not is_plausible(name, completed):
        raise DataError(
            f"{label}: '{found.origin}' has no units, and its values ({in_words(found)}) cannot be in '{assumed}'."
            f" {fix}"
        )
    if assumed:
        notes.append(f"'{found.origin}' has no units; its values ({in_words(found)}) fit '{assumed}'")
    return completed


def to_working(name: str, found: FileVariable, working: str, where: tuple[str, str]) -> Conversion:
    label, domain = where
    if convert := conversion(found.units, working if working else found.units):
        return convert
    cause = "cannot be converted to" if is_understood(found.units) else "is not a known unit, and differs from"
    raise DataError(
        f"{label}: '{found.origin}' is in '{found.units}', which {cause} '{working}': the units are incompatible."
        f" Check that it is the right variable. If the file is wrong, give --{domain}-units '{{{name}: ...}}'."
    )


def is_plausible(name: str, found: FileVariable) -> bool:
    if name not in PLAUSIBLE or not found.typical or not (convert := conversion(found.units, KNOWN_UNITS[name])):
        return True
    high = found.typical[2] * convert.scale + convert.offset
    return found.typical[2] == 0 or PLAUSIBLE[name][0] <= high <= PLAUSIBLE[name][1]


def doubts(found: Mapping[str, FileVariable], domain: str) -> list[str]:
    """Where declared units are at odds with the values."""
    return [
        f"'{one.origin}' has unlikely values for '{one.units}' ({in_words(one)}); if wrong, give --{domain}-units"
        for name, one in found.items()
        if not is_plausible(name, one)
    ]


def _disagreement(one: Sequence[float] | None, other: Sequence[float] | None) -> str | None:
    if not (one and other):
        return None
    cold, warm = sorted((one[1], other[1]))
    spread = max(one[2] - one[0], other[2] - other[0])
    if 150 < warm < 400 and spread < 150:
        if 225 < warm - cold < 320:
            return "K against °C"
        if warm - cold > 150 and cold < 130:
            return "K against °C or °F"
    small, large = sorted(max(abs(values[0]), abs(values[2])) for values in (one, other))
    if min(one[0], other[0]) >= 0 and 0 < small <= 1.001 and 10 < large <= 105:
        return "% against a fraction"
    return f"a factor of about {large / small:.0e}" if small and large > PLAIN_FACTOR * small else None


def in_words(found: FileVariable) -> str:
    return f"{found.typical[0]:.3g} to {found.typical[2]:.3g} {found.units}".strip() if found.typical else "all missing"
