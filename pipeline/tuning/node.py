"""One node of a Ray cluster, under the same guard as the embedded Ray. `ray start` has no such guard."""

import os
import select
import socket
import tempfile
import time
from functools import partial
from pathlib import Path

from pipeline.cluster.children import child
from pipeline.cluster.job import NODE_IS_READY
from pipeline.cluster.stopping import deferred, stop_reason, watch
from pipeline.errors import ConfigError, Sim2ObsError
from pipeline.tuning.guard import check_ray_version, guard_ray, guarded_environment, make_temp_folder, node_limits


def serve_node(address: str, head: str | None, until_eof: bool = False) -> None:
    """Run until a signal comes, or else until standard input ends. Without a `head` to join, this node is the head."""
    if not (os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH")):
        raise ConfigError("Give every node the same secret first: export RAY_AUTH_TOKEN=$(openssl rand -hex 32)")
    check_ray_version()
    if head:
        check_reachable(head)
    folder = make_temp_folder()
    ready = folder / "ready"
    environment = guarded_environment(joins_cluster=True) | {"RAY_AUTH_MODE": "token"}
    with (
        watch(deadline=None),
        deferred(),
        tempfile.TemporaryFile("w+", errors="replace") as log,
        child(partial(_run_node, address, head, ready), environment, log, folder) as process,
    ):
        while not (_input_has_ended() if until_eof else stop_reason()):
            if ready.exists():
                print(NODE_IS_READY + ready.read_text(encoding="utf-8"), flush=True)
                ready.unlink()
            if process.poll() is not None:
                log.seek(0)
                raise Sim2ObsError(f"The Ray node at {address} has ended: {''.join(log.readlines()[-3:]).strip()}")
            time.sleep(0.25)


def check_reachable(address: str) -> None:
    """Refuse an address at which nothing listens. Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise ConfigError(f"No Ray answers at {address}: {error}. Give the HOST:PORT that its head printed.") from None


def _input_has_ended() -> bool:
    return bool(select.select([0], [], [], 0)[0]) and not os.read(0, 4096)


def _run_node(address: str, head: str | None, ready: Path) -> None:
    guard_ray()
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    settings = RayParams(node_ip_address=address, gcs_address=head, temp_dir=str(ready.parent), **node_limits())
    node = Node(settings, head=head is None, shutdown_at_exit=False)
    aside = ready.with_suffix(".partial")
    aside.write_text(node.gcs_address, encoding="utf-8")
    aside.rename(ready)
    while not node.dead_processes():
        time.sleep(1)
    print("Ray lost its", ", ".join(name for name, _ in node.dead_processes()), flush=True)
