import json
import os
import subprocess
import sys
import time

import pytest

from pipeline import Sim2ObsError
from pipeline.cluster.lock import holder, locked
from pipeline.cluster.stopping import Stopped, stop_reason, stop_when
from tests.cluster import wait_for
from tests.helpers import environment

WORKER = """
import os, sys, time
from pathlib import Path
from pipeline.cluster.lock import locked

folder, rounds = Path(sys.argv[1]), int(sys.argv[2])
for _ in range(rounds):
    with locked(folder / "lock", patience=60):
        count = int((folder / "count").read_text())
        time.sleep(0.002)
        (folder / "count").write_text(str(count + 1))
with locked(folder / "lock", patience=60):
    os._exit(0)  # and leave the lock for the others to break
"""


def test_processes_take_turns_and_outlive_dead_owners(tmp_path):
    (tmp_path / "count").write_text("0")
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, tmp_path, "25"], env=environment()) for _ in range(4)]
    assert [worker.wait(timeout=50) for worker in workers] == [0] * 4  # sooner than a heartbeat would tell
    assert (tmp_path / "count").read_text() == "100"
    assert holder(tmp_path / "lock") is None


def owned_elsewhere(path):
    path.mkdir()
    (path / "token").write_text(json.dumps({"host": "far", "pid": os.getpid(), "machine": "far", "beat": 0}))


@pytest.mark.parametrize("clock_error", [-1e6, 0, 1e6])
def test_a_silent_owner_on_another_node_is_waited_out_whatever_its_clock_says(tmp_path, clock_error):
    owned_elsewhere(tmp_path / "lock")
    os.utime(tmp_path / "lock" / "token", (time.time() + clock_error,) * 2)
    started = time.monotonic()
    with locked(tmp_path / "lock", patience=0.3):
        assert time.monotonic() - started > 0.3
        assert holder(tmp_path / "lock").record["pid"] == os.getpid()
    assert not list(tmp_path.iterdir())


def test_an_owner_with_a_heartbeat_keeps_the_lock(tmp_path):
    end = time.monotonic() + 3
    with locked(tmp_path / "lock", patience=0.1):
        impatient = stop_when(lambda: "the test" if time.monotonic() > end else None)
        with impatient, pytest.raises(Stopped, match="the test"), locked(tmp_path / "lock", patience=1.5):
            pass
        assert holder(tmp_path / "lock")


def test_an_owner_that_was_taken_for_dead_stops_and_leaves_the_new_lock(tmp_path):
    lock = tmp_path / "lock"
    with locked(lock, patience=0.1):
        next(lock.iterdir()).rename(lock / "successor")
        assert "taking over" in wait_for(stop_reason, seconds=20)
    assert (lock / "successor").exists()


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Sim2ObsError, match="file: cannot write there"), locked(tmp_path / "file" / "lock"):
        pass
