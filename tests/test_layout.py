import configparser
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


@pytest.mark.parametrize("name", ["datasets", "models", "tasks"])
def test_a_bare_import_says_what_to_import_instead(name):
    result = subprocess.run([sys.executable, "-c", f"import {name}"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode != 0
    assert f"pipeline.{name}" in result.stderr.splitlines()[-1]
