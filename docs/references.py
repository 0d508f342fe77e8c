"""Write the parts of api.md and all-settings.md that come from the code. `make docs` runs this."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS.parent))

import sim2obs  # noqa: E402
from pipeline.config.job import JobConfig  # noqa: E402
from pipeline.models.families import FAMILIES  # noqa: E402
from pipeline.workflow.settings import MODEL, TOPICS, SettingRow, sections_of_family, setting_rows  # noqa: E402

MARKER = "<!-- `make docs` writes the rest of this page from the code. -->"


def python_reference() -> Iterator[str]:
    public = {name: getattr(sim2obs, name) for name in sim2obs.__all__ if name != "__version__"}
    yield "## Functions"
    yield from (_described(f"sim2obs.{name}", each) for name, each in public.items() if inspect.isfunction(each))
    yield f"## Models\n\n{inspect.getdoc(sim2obs.Model)}"
    yield from (_described(f"Model.{name}", each) for name, each in vars(sim2obs.Model).items() if name[0] != "_")
    classes = {name: each for name, each in public.items() if isinstance(each, type) and each is not sim2obs.Model}
    for title, are_errors in (("Errors", True), ("Luigi tasks", False)):
        members = (item for item in classes.items() if issubclass(item[1], Exception) == are_errors)
        yield _table(title, ("Name", "Meaning"), ((name, each.__doc__ or "") for name, each in members))


def settings_reference() -> Iterator[str]:
    """A setting stands once with its meaning. A family's table names only those for which it has another default."""
    rows = {name: setting_rows(sections_of_family(family), family) for name, family in FAMILIES.items()}
    owners: dict[str, list[str]] = {}
    first: dict[str, SettingRow] = {}
    for family, row in ((family, row) for family, own in rows.items() for row in own):
        if first.setdefault(row.name, row).help == row.help:
            owners.setdefault(row.name, []).append(family)
    shared = {name: row for name, row in first.items() if row.topic != MODEL or len(owners[name]) > 1}
    in_order = sorted(shared.values(), key=lambda row: list(TOPICS).index(row.topic))
    for topic, members in groupby(in_order, key=lambda row: row.topic):
        yield _settings_table("Settings of several families" if topic == MODEL else topic, members)
    fields = JobConfig.model_fields.items()
    jobs = (SettingRow("", name, str(field.description), str(field.default or "")) for name, field in fields)
    yield _settings_table("SLURM jobs", jobs)
    for family, own in rows.items():
        common = [row for row in own if row.name in shared and family in owners[row.name] and row.name != "family"]
        others = [row for row in own if row not in common and row.name != "family"]
        yield _settings_table(f"The {family} family", others) if others else f"## The {family} family"
        names = (
            f"`{row.flag}`" + f" (default {_escaped(row.default) or 'unset'})" * (row != shared[row.name])
            for row in common
            if row.topic == MODEL or row != shared[row.name]
        )
        yield f"Of the shared settings, it takes {', '.join(names)}."


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    parts = {DOCS / "api.md": python_reference(), DOCS / "all-settings.md": settings_reference()}
    heads = {path: path.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER for path in parts}
    return {path: "\n\n".join([heads[path], *generated]) + "\n" for path, generated in parts.items()}


def _described(name: str, member: Any) -> str:
    call = ""
    if inspect.isfunction(member):
        parameters = (each for each in inspect.signature(member).parameters.values() if each.name != "self")
        call = str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    return f"### `{name}{call}`\n\n{_escaped(inspect.getdoc(member) or '')}".rstrip()


def _settings_table(title: str, rows: Iterable[SettingRow]) -> str:
    return _table(title, ("Flag", "Default", "Meaning"), ((row.flag, row.default, row.help) for row in rows))


def _table(title: str, columns: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [columns, ["---"] * len(columns), *([f"`{name}`", *map(_escaped, texts)] for name, *texts in rows)]
    return "\n".join([f"## {title}\n", *(f"| {' | '.join(line)} |" for line in lines)])


def _escaped(text: str) -> str:
    """The text with a backslash before what Markdown would take for markup, except within code."""
    return re.sub(r"`[^`]*`|([\\*<|$])", lambda found: "\\" * bool(found[1]) + found[0], text)


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
