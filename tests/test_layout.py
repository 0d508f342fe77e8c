import configparser
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT


def test_setup_cfg_lists_every_package():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    found = {
        ".".join(path.parent.relative_to(ROOT).parts).removeprefix("pipeline.")
        for top in ("pipeline", "datasets", "models", "tasks")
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
