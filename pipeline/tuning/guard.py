"""Keep Ray off the network.

Left alone, Ray finds its address by way of a public DNS server, listens on every interface, reports usage and asks
cloud metadata servers where it runs. Ray reads most of the settings that prevent this when it is imported, so it only
ever runs in a child process that was started with `guarded_environment`.
"""

import os
import re
import secrets
import tempfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from pipeline.cluster.slurm import allotted_memory
from pipeline.config.runtime import allotted_cpus
from pipeline.errors import Sim2ObsError

OLDEST_RAY, FIRST_UNCHECKED_RAY = (2, 55), (2, 62)  # as in setup.cfg, which an installer may have been told to ignore
LOOPBACK = "127.0.0.1"
OBJECT_STORE_BYTES = 100 * 2**20  # trials exchange only their scores; the default is 30% of the machine
LONGEST_TEMP_FOLDER = 39  # Ray's sockets lie below it, and a socket's path has 107 bytes at most

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": f"http://{LOOPBACK}:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # take loopback or the address given, and do not probe for one
}
# No setting keeps the API server from querying cloud metadata. The autoscaler's monitor only costs time.
_SILENCED = ("start_api_server", "start_monitor")


def guarded_environment(joins_cluster: bool, inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The environment variables for a process that runs Ray. A cluster of our own gets a new token."""
    if joins_cluster:
        return QUIET | {"RAY_AUTH_MODE": inherited.get("RAY_AUTH_MODE", "token")}
    return QUIET | new_credentials()


def new_credentials() -> dict[str, str]:
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


def make_temp_folder() -> Path:
    fits = len(os.fsencode(tempfile.gettempdir())) + len("/ray-12345678") <= LONGEST_TEMP_FOLDER
    return Path(tempfile.mkdtemp(prefix="ray-", dir=None if fits else "/tmp"))


def guard_ray() -> None:
    """Refuse to go on unless Ray will stay off the network. Call this before starting or joining Ray."""
    if unguarded := [name for name, value in QUIET.items() if os.environ.get(name) != value]:
        raise RuntimeError(f"Refusing to start Ray without the guard's {', '.join(unguarded)}.")
    check_ray_version()
    try:
        from ray._private.node import Node

        gaps = _gaps(Node)
    except (ImportError, AttributeError) as error:
        gaps = [f"is built otherwise than expected ({error})"]
    if gaps:
        raise _refusal(f"This Ray {' and '.join(gaps)}")
    for method in _SILENCED:
        setattr(Node, method, _start_nothing)


def check_ray_version() -> None:
    version = metadata.version("ray")
    if not OLDEST_RAY <= tuple(map(int, re.findall(r"\d+", version)[:2])) < FIRST_UNCHECKED_RAY:
        raise _refusal(f"Ray {version} has not been checked")


def node_limits() -> dict[str, Any]:
    """The resources that a Ray node may use. Ray itself would take the whole machine."""
    import torch

    return {
        "num_cpus": allotted_cpus(),
        "num_gpus": torch.cuda.device_count(),  # Ray also counts Apple's, and those that this PyTorch cannot use
        "memory": allotted_memory(),
        "object_store_memory": OBJECT_STORE_BYTES,
        "resources": {"TPU": 0},  # Ray asks a metadata server about any TPU that it finds
        "include_dashboard": False,
    }


def _gaps(node: type) -> list[str]:
    """The ways in which Ray, by its own account, would still reach out."""
    from ray._common.usage.usage_lib import usage_stats_enabled
    from ray._private.authentication.authentication_utils import is_token_auth_enabled
    from ray._private.ray_constants import ENABLE_RAY_CLUSTER

    gaps = {
        "would probe for an outside address": ENABLE_RAY_CLUSTER,
        "would report usage": usage_stats_enabled(),
        "would ask for no token": os.environ.get("RAY_AUTH_MODE") == "token" and not is_token_auth_enabled(),
        **{f"has no Node.{method}": not hasattr(node, method) for method in _SILENCED},
    }
    return [gap for gap, is_open in gaps.items() if is_open]


def _refusal(cause: str) -> Sim2ObsError:
    oldest, unchecked = (".".join(map(str, version)) for version in (OLDEST_RAY, FIRST_UNCHECKED_RAY))
    return Sim2ObsError(
        f"{cause}, so sim2obs cannot keep it off the network and does not start it. "
        f"Run: pip install 'ray[tune]>={oldest},<{unchecked}'"
    )


def _start_nothing(*args: object, **kwargs: object) -> None:
    pass
