import ast
import configparser
import re
import subprocess
import sys

import pytest

from pipeline.models.families import FAMILIES
from tests.helpers import ROOT

NAME_THE_FAMILIES = {"models/families.py", "models/earlier_formats.py", "tasks/catalogue.py", "pipeline/__init__.py"}


def test_setup_cfg_lists_every_package():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    found = {
        ".".join(path.parent.relative_to(ROOT).parts).removeprefix("pipeline.")
        for top in ("pipeline", "datasets", "models", "tasks", "sim2obs")
        for path in (ROOT / top).rglob("*.py")
    }
    assert {name.removeprefix("pipeline.") for name in config["options"]["packages"].split()} == found


def test_advice_to_install_names_what_setup_cfg_requires_and_never_this_unpublished_package():
    sources = (path for top in ("pipeline", "datasets", "models", "tasks") for path in (ROOT / top).rglob("*.py"))
    texts = "\n".join(path.read_text() for path in (*sources, *ROOT.glob("docs/*.md"), ROOT / "README.md"))
    assert not re.findall(r"sim2obs\[.*|pip install '?sim2obs.*", texts)
    advised = set(re.findall(r"pip install '(\w+>=[\d.]+)'", texts))
    assert advised
    assert advised <= set((ROOT / "setup.cfg").read_text().split())


@pytest.mark.parametrize("name", ["datasets", "models", "tasks"])
def test_a_bare_import_says_what_to_import_instead(name):
    result = subprocess.run([sys.executable, "-c", f"import {name}"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode != 0
    assert f"pipeline.{name}" in result.stderr.splitlines()[-1]


def families_named(code):
    """Those that are imported, or whose name or task is a string. Prose does not count."""
    words = set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom):
            words |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.alias):
            words.add(node.name)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            words.add(node.value)
    return {
        name
        for name, family in FAMILIES.items()
        for word in words
        if word in (name, name.upper(), family.task, family.config.__name__)
        or f"{word}.".startswith(f"pipeline.models.{name}.")
    }


@pytest.mark.parametrize(
    "code",
    [
        "from pipeline.models.tgan.config import SPACE",
        "from pipeline.models import tgan",
        "import pipeline.models.tgan.recipe",
        "from pipeline.models.families import TGAN",
        "if model.family == 'tgan': pass",
        "task = getattr(pipeline, 'TrainTGAN')",
    ],
)
def test_a_family_is_found_however_code_names_it(code):
    assert families_named(code) == {"tgan"}


def test_no_general_layer_names_a_family():
    found = {}
    for path in (path for top in ("pipeline", "datasets", "models", "tasks") for path in (ROOT / top).rglob("*.py")):
        top, folder, *_ = (file := path.relative_to(ROOT)).parts
        if not (file.as_posix() in NAME_THE_FAMILIES or (top == "models" and folder in FAMILIES)):
            found[file.as_posix()] = families_named(path.read_text())
            # There it is the stored name of the baseline's series, or a dimension of `model.bias`.
            if folder in ("evaluation", "report") or path.name == "bias.py":
                found[file.as_posix()] = families_named(re.sub(r"(['\"])quantile\1", r"\1baseline\1", path.read_text()))
    assert "pipeline/workflow/train.py" in found
    assert not {file: names for file, names in found.items() if names}
