"""What the guard sets up, inspected without starting Ray."""

import configparser
import json
import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext

import pytest
import torch
from packaging.requirements import Requirement

from pipeline import Sim2ObsError
from pipeline.tuning import guard
from tests.helpers import ROOT, environment

INSPECTION = """
import json
from pipeline.tuning.guard import guard_ray

guard_ray()

import ray
from ray._common.usage import usage_lib
from ray._private import ray_constants
from ray._private.authentication.authentication_utils import is_token_auth_enabled
from ray._private.node import Node

print(json.dumps({
    "probes_for_an_address": ray_constants.ENABLE_RAY_CLUSTER,
    "reports_usage": usage_lib.usage_stats_enabled(),
    "report_url": usage_lib._usage_stats_report_url(),
    "needs_token": is_token_auth_enabled(),
    "has_token": ray._raylet.AuthenticationTokenLoader.instance().has_token(),
    "api_server": Node.start_api_server.__name__,
    "is_started": ray.is_initialized(),
}))
"""


def test_the_guard_holds_against_the_users_environment_and_leaves_their_home_alone(tmp_path):
    plain = {name: value for name, value in environment(HOME=str(tmp_path)).items() if not name.startswith("RAY_")}
    users = {"RAY_USAGE_STATS_ENABLED": "1", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_AUTH_MODE": "disabled"}
    guarded = plain | users | guard.guarded_environment(joins_cluster=False, inherited=users)
    done = subprocess.run([sys.executable, "-c", INSPECTION], env=guarded, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == {
        "probes_for_an_address": False,
        "reports_usage": False,
        "report_url": "http://127.0.0.1:9/",
        "needs_token": True,
        "has_token": True,
        "api_server": "_start_nothing",
        "is_started": False,
    }
    assert not list(tmp_path.iterdir())


def test_ray_is_refused_without_the_guards_environment(monkeypatch):
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    with pytest.raises(RuntimeError, match="Refusing"):
        guard.guard_ray()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("del ray._private.node.Node.start_api_server", "has no Node.start_api_server"),
        ("ray._private.ray_constants.ENABLE_RAY_CLUSTER = True", "would probe for an outside address"),
        ("del ray._private.ray_constants.ENABLE_RAY_CLUSTER", "is built otherwise"),
    ],
)
def test_a_ray_that_the_guard_does_not_fit_is_refused_even_without_assertions(change, cause):
    script = f"import ray._private.node; {change}; from pipeline.tuning.guard import guard_ray; guard_ray()"
    guarded = environment(**guard.guarded_environment(joins_cluster=False))
    done = subprocess.run([sys.executable, "-O", "-c", script], env=guarded, capture_output=True, text=True)
    assert f"Sim2ObsError: This Ray {cause}" in done.stderr


@pytest.mark.parametrize("version", ["2.9.0", "2.54.1", "2.55.0", "2.61.3", "2.62.0", "3.0.0"])
def test_the_guard_takes_the_versions_that_setup_cfg_allows_and_no_others(version, monkeypatch):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    (ray,) = (Requirement(line) for line in setup["options"]["install_requires"].split() if line.startswith("ray"))
    monkeypatch.setattr(guard.metadata, "version", lambda _: version)
    refused = pytest.raises(Sim2ObsError, match=f"Ray {version} has not been checked.*pip install")
    with nullcontext() if version in ray.specifier else refused:
        guard.check_ray_version()


def test_a_node_offers_only_the_gpus_that_pytorch_can_use(monkeypatch):
    from ray._private.accelerators import get_accelerator_manager_for_resource
    from ray._private.resource_and_label_spec import ResourceAndLabelSpec

    def offered(**limits):
        spec = ResourceAndLabelSpec(num_cpus=1, object_store_memory=guard.OBJECT_STORE_BYTES, **limits)
        return spec.resolve(is_head=True, node_ip_address=guard.LOOPBACK).num_gpus

    # As Ray finds on Apple silicon.
    monkeypatch.setattr(get_accelerator_manager_for_resource("GPU"), "get_current_node_num_accelerators", lambda: 1)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    limits = guard.node_limits()
    assert offered(resources=limits["resources"]) == 1
    assert offered(resources=limits["resources"], num_gpus=limits["num_gpus"]) == torch.cuda.device_count()


def test_each_cluster_of_ours_has_its_own_token_and_a_joined_one_keeps_the_users():
    first, second = (guard.guarded_environment(joins_cluster=False)["RAY_AUTH_TOKEN"] for _ in range(2))
    assert first != second
    assert guard.guarded_environment(joins_cluster=True, inherited={}) == guard.QUIET | {"RAY_AUTH_MODE": "token"}


def test_a_node_keeps_to_its_allocation(monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    for name, value in {"CPUS_PER_TASK": "1", "CPUS_ON_NODE": "2", "MEM_PER_CPU": "512"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    limits = guard.node_limits()
    assert (limits["num_cpus"], limits["memory"], limits["include_dashboard"]) == (1, 2**30, False)


def test_the_temporary_folder_is_private_and_short_enough_for_sockets(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / ("x" * 40)))
    folder = guard.make_temp_folder()
    mode = folder.stat().st_mode & 0o777
    folder.rmdir()
    assert mode == 0o700
    assert len(os.fsencode(folder)) <= 39
