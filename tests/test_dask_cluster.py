"""Fitting and adjusting on real dask clusters: one on loopback, and one that dask-jobqueue starts under SLURM."""

import json
import re
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
import xarray as xr
from distributed import Client

import pipeline
from pipeline.cli import main
from pipeline.parallel import dask_cluster
from tests.cluster import background, require_isolation, slurm_cluster, wait_for
from tests.continent import Continent, as_process, assert_alike, finished_pieces

pytestmark = pytest.mark.slow

DASK = [sys.executable, "-m", "dask"]
QUIET = ["--host=127.0.0.1", "--no-dashboard"]


@pytest.fixture(scope="module")
def continent(tmp_path_factory):
    require_isolation()
    return Continent(tmp_path_factory.mktemp("continent"))


@contextmanager
def cluster_of(count, folder):
    with ExitStack() as stack:
        start = [*DASK, "scheduler", *QUIET, "--port=0", "--dashboard-address=127.0.0.1:0", "--scheduler-file=at.json"]
        scheduler = stack.enter_context(background(start, folder))
        wait_for(lambda: (folder / "at.json").exists() and (folder / "at.json").read_text().endswith("}"))
        address = json.loads((folder / "at.json").read_text())["address"]
        workers = [
            stack.enter_context(background([*DASK, "worker", address, *QUIET, "--no-nanny", "--nthreads=1"], folder))
            for _ in range(count)
        ]
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(count, timeout=120)
        yield SimpleNamespace(flag=f"--dask-address={address}", client=client, scheduler=scheduler, workers=workers)


def tasks_done(client):
    return [count for _, count in sorted(client.run(lambda dask_worker: dask_worker.state.executed_count).items())]


@pytest.fixture(scope="module")
def cluster(continent, tmp_path_factory):
    with cluster_of(2, tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.mark.parametrize("by_place", ["yes", "no"])
def test_a_network_runs_on_a_cluster(continent, cluster, tmp_path, by_place):
    model = continent.small_network(tmp_path, by_place=by_place, dask_address=cluster.client.scheduler.address)
    flags, before = (f"--model={model}", f"--input={tmp_path}/sim.nc"), sum(tasks_done(cluster.client))
    there = continent.adjust(tmp_path / "there.nc", *flags, cluster.flag)
    assert sum(tasks_done(cluster.client)) > before
    assert_alike(there, continent.adjust(tmp_path / "here.nc", *flags, "--threads=1"))
    if by_place == "yes":
        lazy = pipeline.load(model).adjust(xr.open_dataset(tmp_path / "sim.nc", chunks={}), lazy=True)
        assert_alike(lazy.compute(scheduler=cluster.client), there, rtol=1e-5, atol=2e-3)


def test_a_cluster_fits_and_adjusts_as_one_thread_does_and_may_lose_a_worker(continent, cluster, tmp_path):
    before, output = tasks_done(cluster.client), tmp_path / "out.nc"
    model = continent.fit(tmp_path / "model.pt", cluster.flag)
    assert all(now > then for now, then in zip(tasks_done(cluster.client), before, strict=True))
    with background(as_process(continent.adjusting(output, f"--model={model}", cluster.flag)), tmp_path) as process:
        wait_for(
            lambda: finished_pieces(output, "input") and all(cluster.client.processing().values()), process=process
        )
        cluster.workers[0].kill()
        assert "2 workers" in process.finish()
    assert len(tasks_done(cluster.client)) == 1
    continent.assert_as_alone(output)


def test_the_pieces_outlast_the_cluster(continent, tmp_path):
    output = tmp_path / "out.nc"
    with (
        cluster_of(1, tmp_path) as cluster,
        background(as_process(continent.adjusting(output, cluster.flag)), tmp_path) as process,
    ):
        wait_for(lambda: finished_pieces(output), process=process)
        cluster.client.close()
        cluster.workers[0].kill()
        cluster.scheduler.kill()
        assert "lost contact" in process.finish(1)
    with background(as_process(continent.adjusting(output)), tmp_path) as process:
        assert re.search(r"Adjusting: \d of 6 pieces were finished before", process.finish())
    continent.assert_as_alone(output)


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:9", "127.0.0.1", "ftp://127.0.0.1:9"])
def test_a_wrong_address_is_named(continent, tmp_path, capsys, monkeypatch, address):
    monkeypatch.setattr(dask_cluster, "CONNECT_SECONDS", 0.2)
    assert main(continent.adjusting(tmp_path / "out.nc", f"--dask-address={address}")) != 0
    assert f"no dask scheduler answers at {address}" in capsys.readouterr().err


JOBQUEUE = """
import os, subprocess, sys
from dask_jobqueue import SLURMCluster

quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with SLURMCluster(cores=1, memory="3GB", scheduler_options=quiet, worker_extra_args=["--host=127.0.0.1"]) as cluster:
    cluster.scale(jobs=1)
    done = subprocess.run([*sys.argv[1:], "--dask-address", cluster.scheduler_address])
os._exit(done.returncode)  # the destructors of dask-jobqueue print tracebacks at an ordinary exit
"""


def test_dask_jobqueue_under_slurm(continent, tmp_path):
    command = [sys.executable, "-c", JOBQUEUE, *as_process(continent.adjusting(output := tmp_path / "out.nc"))]
    with slurm_cluster() as slurm, background(command, tmp_path, slurm) as process:
        assert "The dask cluster has" in process.finish()
    assert "Registered to" in next(tmp_path.glob("slurm-*.out")).read_text()
    continent.assert_as_alone(output)
