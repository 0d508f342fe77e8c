"""What a store holds, in words."""

from collections import Counter
from pathlib import Path

from pipeline.datasets.physics import Physics
from pipeline.datasets.places import NoPlaces, find_places
from pipeline.datasets.schema import Schema
from pipeline.datasets.splits import SPLITS
from pipeline.datasets.store import Store
from pipeline.datasets.succession import step_text
from pipeline.files import write_text


def write_summary(store_path: Path, path: Path) -> None:
    with Store(store_path) as store:
        lines = [*_domains(store), *_variables(store), *_rules(store.transforms.physics), _places(store)]
        lines += [f"Note: {note}" for note in store.notes if note.partition(": ")[0] not in store.domains]
    write_text(path, "\n".join(lines) + "\n")


def _domains(store: Store) -> list[str]:
    lines = []
    for domain in store.domains:
        shapes = {split: store.source(domain, split).shape for split in SPLITS}
        steps = ", ".join(f"{shape[0]} {split}" for split, shape in shapes.items())
        height, width = shapes["train"][2:]
        notes = [note.removeprefix(f"{domain}: ") for note in store.notes if note.startswith(f"{domain}: ")]
        details = [*notes, *_conversions(store.schema, domain), f"stored {height} x {width} cells; steps: {steps}"]
        details += _labels(store, domain)
        lines += [f"{domain}: {store.files[domain]}", *(f"  {detail}" for detail in details)]
    return lines


def _places(store: Store) -> str:
    try:
        return f"Distributions: {find_places(store)}, because both sides are dated records of one region"
    except NoPlaces as reason:
        return f"Distributions: not by place, because {reason}"


def _labels(store: Store, domain: str) -> list[str]:
    found = [labels for split in SPLITS if (labels := store.step_labels(domain, split)) is not None]
    if not found:
        return []
    counts = Counter(str(label) for labels in found for label in labels)
    unlabelled = counts.pop("", 0)
    shown = ", ".join(f"{label} ({counts[label]:,})" for label in sorted(counts)[:12]) + ", ..." * (len(counts) > 12)
    return [f"{len(counts):,} different labels: {shown}" + f"; {unlabelled:,} steps have none" * bool(unlabelled)]


def _conversions(schema: Schema, domain: str) -> list[str]:
    lines = []
    for variable in schema.variables:
        found = schema.found(domain, variable)
        changes = [f"read as {found.origin}"] * (found.origin != variable.name)
        given = f"{found.units} in {step_text(found.period)}" if found.period else found.units
        changes += [f"converted from {given} to {variable.units}"] * (found.units != variable.units)
        lines += [f"{variable.name}: {', '.join(changes)}"] * bool(changes)
    return lines


def _variables(store: Store) -> list[str]:
    rows = [["variable", "units", *(f"{d} {what}" for d in store.domains for what in ("range", "missing"))]]
    for c, variable in enumerate(store.schema.variables):
        rows.append([variable.name, variable.units or "unknown"])
        for domain in store.domains:
            marginals = store.transforms.marginals[domain]
            rows[-1] += [f"{marginals.low[c]:.4g} to {marginals.high[c]:.4g}", f"{store.missing_share(domain)[c]:.1%}"]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _rules(physics: Physics) -> list[str]:
    rules = {
        "Sums": [f"{total} = {' + '.join(parts)}" for total, parts in physics.sums.items()],
        "Bounds": ["{} {:g} to {:g}".format(name, *physics.limits(name)) for name in physics.bounds],
        "Clear sky": [f"no {name} without {needed}" for name, needed in physics.needs.items()],
        "Order": [f"{lower} <= {upper}" for lower, upper in physics.orders],
        "Dark at night": list(physics.dark_at_night),
        "Climate signal": [f"{name} {kind}" for name, kind in physics.signals.items()],
    }
    return [f"{title}: {', '.join(items)}" for title, items in rules.items() if items]
