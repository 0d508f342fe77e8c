"""Sphinx's settings, for `make docs`.

The site is built from the repository's root, so that a link works alike there and in the repository. The README is
its first page, and the README's tables under "Documentation" give the order of the others.
"""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from sphinx.application import Sphinx

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import sim2obs
from pipeline.config.job import JobConfig
from pipeline.models.families import FAMILIES
from pipeline.workflow.settings import MODEL, TOPICS, SettingRow, sections_of_family, setting_rows

project, release = "sim2obs", sim2obs.__version__
root_doc = "README"
include_patterns = ["README.md", "docs/*.md"]
exclude_patterns = [".*", "build", "demo", "runs"]  # not to be searched at all
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx-mathjax-offline"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
default_role = "code"  # docstrings mark code as Markdown does
highlight_language = "text"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
html_theme, html_title = "furo", f"sim2obs {release}"
html_show_copyright = html_copy_source = False


def contents(readme: str) -> Iterator[str]:
    """Sphinx warns of a page that this leaves out."""
    for part in readme.partition("\n## Documentation\n")[2].strip().split("\n\n"):
        if caption := re.match(r"\| (.+?) \|", part):
            pages = re.findall(r"\]\((docs/[\w-]+)\.md\)", part)
            yield "\n".join(["```{toctree}", ":hidden:", f":caption: {caption[1]}", *pages, "```"])


def python_reference() -> Iterator[str]:
    public = {name: getattr(sim2obs, name) for name in sim2obs.__all__ if name != "__version__"}
    classes = {name: each for name, each in public.items() if isinstance(each, type)}
    errors = [name for name, each in classes.items() if issubclass(each, Exception)]
    tasks = [name for name, each in classes.items() if hasattr(each, "task_family")]
    parts = {
        "Functions": [f"autofunction:: sim2obs.{name}" for name in public if name not in classes],
        "Models": [f"autoclass:: sim2obs.{name}()\n   :members:" for name in classes if name not in errors + tasks],
        "Errors": [f"autoexception:: sim2obs.{name}()" for name in errors],
        "Luigi tasks": [f"autoclass:: sim2obs.{name}(**settings)" for name in tasks],
    }
    for title, directives in parts.items():
        yield f"## {title}"
        yield from (f"```{{eval-rst}}\n.. {directive}\n```" for directive in directives)


def settings_reference() -> Iterator[str]:
    """What families share stands once, with the first family's default. Each has a table of what is its own."""
    shared: dict[tuple[str, str], SettingRow] = {}
    own: dict[str, list[SettingRow]] = {}
    for name, family in FAMILIES.items():
        rows = setting_rows(sections_of_family(family), family)
        own[name] = [row for row in rows if row.topic == MODEL or shared.setdefault((row.topic, row.name), row) != row]
    in_order = sorted(shared.values(), key=lambda row: list(TOPICS).index(row.topic))
    for topic, members in groupby(in_order, key=lambda row: row.topic):
        yield _table(topic, members)
    fields = JobConfig.model_fields.items()
    yield _table(
        "SLURM jobs", (SettingRow("", name, str(of.description), str(of.default or "")) for name, of in fields)
    )
    yield from (_table(f"The {name} family", rows) for name, rows in own.items())


def _table(title: str, rows: Iterable[SettingRow]) -> str:
    lines = (f"| `{row.flag}` | {_as_text(row.default)} | {_as_text(row.help)} |" for row in rows)
    return "\n".join([f"## {title}\n", "| Flag | Default | Meaning |", "|---|---|---|", *lines])


def _as_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$-])", r"\\\1", text)


def _fill(app: Sphinx, page: str, source: list[str]) -> None:
    for marker, parts in {"python": python_reference, "settings": settings_reference}.items():
        if (comment := f"<!-- reference: {marker} -->") in source[0]:
            source[0] = source[0].replace(comment, "\n\n".join(parts()))
    if page == root_doc:
        source[0] = "\n\n".join([source[0], *contents(source[0])])


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", _fill)
    app.connect("build-finished", _add_index)
