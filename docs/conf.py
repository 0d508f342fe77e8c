"""Sphinx's settings, for `make docs`.

The site is built from the repository's root, so that a link works alike there and in the repository. The README is
its first page, and the README's tables under "Documentation" give the order of the others.
"""

import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from sphinx.application import Sphinx

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import sim2obs

project, release = "sim2obs", sim2obs.__version__
root_doc = "README"
include_patterns = ["README.md", "docs/*.md"]
exclude_patterns = [".*", "build", "demo", "runs"]  # not to be searched at all
extensions = ["myst_parser", "sphinx-mathjax-offline"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
highlight_language = "text"
html_theme, html_title = "furo", f"sim2obs {release}"
html_show_copyright = html_copy_source = False


def contents(readme: str) -> Iterator[str]:
    """Sphinx warns of a page that this leaves out."""
    for part in readme.partition("\n## Documentation\n")[2].strip().split("\n\n"):
        if caption := re.match(r"\| (.+?) \|", part):
            pages = re.findall(r"\]\((docs/[\w-]+)\.md\)", part)
            yield "\n".join(["```{toctree}", ":hidden:", f":caption: {caption[1]}", *pages, "```"])


def _add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        source[0] = "\n\n".join([source[0], *contents(source[0])])


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_contents)
    app.connect("build-finished", _add_index)
