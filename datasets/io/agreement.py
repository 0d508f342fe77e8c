"""Choose the variables that two sides share."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from math import prod

from pipeline.config.quantities import CLOUD, KNOWN_UNITS
from pipeline.datasets.io.axes import find_layout
from pipeline.datasets.io.files import FileSet
from pipeline.datasets.io.naming import same_name
from pipeline.errors import DataError


def choose_variables(asked: Sequence[str], sides: Sequence[FileSet], notes: list[str]) -> tuple[str, ...]:
    """The variables that were `asked` for, or else the largest set on one grid that all sides have."""
    if asked:
        spellings: list[Collection[str]] = [KNOWN_UNITS, *(files.holders for files in sides)]
        exact = {name for names in spellings for name in names}
        names = [
            name if name in exact else next(filter(None, (same_name(name, s) for s in spellings)), name)
            for name in asked
        ]
        return tuple(dict.fromkeys(names))

    def everywhere(names: Sequence[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if all(files.terms_of(name) for files in sides)]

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
    paired = everywhere(list(sides[0].holders))
    alike = [name for name in paired if all(same_name(name, files.holders) for files in sides)]
    for more in (alike, everywhere(list(KNOWN_UNITS))):
        used = terms(chosen)
        chosen += [name for name in more if terms([name]) - used]
    for name in paired:  # under the names of two data sets
        chosen += [] if terms([name]) & terms(chosen) else [name]
    if not chosen:
        held = "; ".join(f"{files.label} has {', '.join(list(files.holders)[:20])}" for files in sides)
        raise DataError(
            f"The two sides share no variable: {held}. Pair them with --obs-names or --sim-names, as in"
            " --obs-names '{pr: its_name}'."
        )
    return _largest_group(chosen, sides, notes)


def _largest_group(names: Sequence[str], sides: Sequence[FileSet], notes: list[str]) -> tuple[str, ...]:
    """The most variables that share their grid and have time steps. Files also hold static maps and levels."""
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
