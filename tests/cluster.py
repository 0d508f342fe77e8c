"""Tools for tests that start, watch and kill processes."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
import torch

from tests.helpers import ROOT, environment


def require(is_there, what):
    """Skip on a laptop. CI has everything, so there a skip would hide a fault."""
    if not is_there:
        (pytest.fail if os.environ.get("SIM2OBS_SKIP_NOTHING") else pytest.skip)(f"needs {what}")


def require_isolation():
    """Tests of Ray, torch.distributed and SLURM must not be able to reach a network, whatever the product does."""
    up = {name for name, interface in psutil.net_if_stats().items() if interface.isup}
    require(up == {"lo"}, "a network namespace with only loopback: run under .ci/loopback-only, as root")


@contextmanager
def slurm_cluster():
    """The environment in which SLURM's commands reach a cluster of our own."""
    require_isolation()
    require(os.geteuid() == 0 and shutil.which("slurmctld") and shutil.which("munged"), "root, slurm-wlm and munge")
    keep_up = [ROOT / ".ci" / "with-slurm", "sh", "-c", "echo $SLURM_CONF; cat"]
    with subprocess.Popen(keep_up, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        configuration = cluster.stdout.readline().strip()
        assert configuration, "SLURM did not start"
        yield environment(SLURM_CONF=configuration)


def wait_for(condition, seconds=300, process=None):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "waited in vain"
        assert process is None or process.poll() is None, f"it ended early:\n{process.output()}"
        time.sleep(0.1)
    return result


class Background(subprocess.Popen):
    def __init__(self, command, cwd, env):
        self.log = cwd / f"output-{os.urandom(4).hex()}.txt"
        self.seen = set()
        with self.log.open("w") as log:
            super().__init__(command, cwd=cwd, env=env, stdout=log, stderr=log)

    def output(self):
        return self.log.read_text()

    def family(self):
        """Every descendant that has been seen, also if it has lost its parent since."""
        with suppress(psutil.NoSuchProcess):
            if self.poll() is None:
                self.seen |= set(psutil.Process(self.pid).children(recursive=True))
        return self.seen

    def survivors(self):
        return [process for process in self.family() if is_alive(process)]

    def finish(self, expected_code=0):
        wait_for(lambda: self.family() is None or self.poll() is not None, seconds=600)
        assert self.returncode == expected_code, self.output()
        assert "Traceback" not in self.output(), self.output()
        return self.output()


@contextmanager
def background(command, cwd, env=None):
    process = Background(command, cwd, environment() if env is None else env)
    try:
        yield process
    finally:
        for each in [*process.survivors(), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def listening_addresses(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            addresses |= {c.laddr.ip for c in process.net_connections("tcp") if c.status == psutil.CONN_LISTEN}
    return {address.removeprefix("::ffff:") for address in addresses}


def logged_epochs(run):
    """The epochs that the run in the folder `run` has trained, with repeats."""
    lines = (run / "log.txt").read_text().splitlines() if (run / "log.txt").exists() else []
    return [int(line.split()[3].partition("/")[0]) for line in lines if line.split()[2] == "epoch"]


def assert_nothing_trained_twice(folder):
    runs = list(folder.glob("runs/*"))
    assert runs
    for run in runs:
        assert logged_epochs(run) == sorted(set(logged_epochs(run))), run


def weights(state_path):
    parts = torch.load(state_path, weights_only=True)["parts"]
    return torch.cat([value.flatten() for name in ("generator", "critic") for value in parts[name].values()])
