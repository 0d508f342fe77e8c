"""A lock that holds on NFS and Lustre, where flock may be local to a node.

The lock is a folder with one file in it, named after its owner. It is taken by renaming such a folder into place,
which the file server does atomically, and only if the place is free or empty. A dead owner's file is deleted by its
unique name, so a process that is late in doing that cannot harm the next owner.
"""

import contextlib
import errno
import json
import logging
import os
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.cluster.stopping import raise_if_stopping, stop_when
from pipeline.errors import Sim2ObsError

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 60.0  # for which a heartbeat must stand still; we time it ourselves, since clocks differ
BEATS_PER_PATIENCE = 12


@dataclass(frozen=True)
class LockOwner:
    file: Path
    record: dict[str, Any]

    def __str__(self) -> str:
        return f"process {self.record.get('pid', '?')} on {self.record.get('host', '?')}"

    def is_known_dead(self) -> bool:
        """Whether the owner has ended. That can be known only of a process on this machine."""
        is_here = _machine() is not None and self.record.get("machine") == _machine()
        return is_here and _start_time(self.record["pid"]) != self.record["started"]


@contextlib.contextmanager
def locked(path: Path, patience: float = PATIENCE_SECONDS) -> Iterator[None]:
    """Wait for the lock `path`, and hold it during the block."""
    mine = path / uuid.uuid4().hex
    released, lost = threading.Event(), threading.Event()
    heart = threading.Thread(target=_beat, args=(mine, patience / BEATS_PER_PATIENCE, released, lost), daemon=True)
    try:
        _acquire(mine, patience)
        heart.start()
        with stop_when(lambda: "another process taking over" if lost.is_set() else None):
            yield
    finally:
        released.set()
        if heart.is_alive():
            heart.join()
        with contextlib.suppress(OSError):
            mine.unlink()
            path.rmdir()


def holder(path: Path) -> LockOwner | None:
    """The process that holds the lock, if it seems to be alive. This does not wait."""
    owner = _owner(path)
    with contextlib.suppress(OSError):
        if owner and not owner.is_known_dead() and time.time() - owner.file.stat().st_mtime < 2 * PATIENCE_SECONDS:
            return owner
    return None


def _acquire(mine: Path, patience: float) -> None:
    seen, seen_at, announced = None, 0.0, False
    while (owner := _owner(mine.parent)) or not _try_to_take(mine):
        raise_if_stopping()
        if owner != seen:
            seen, seen_at = owner, time.monotonic()
        if owner and (owner.is_known_dead() or time.monotonic() - seen_at > patience):
            owner.file.unlink(missing_ok=True)
            continue
        if owner and not announced:
            log.info("Waiting for %s, which is working in %s", owner, mine.parent.parent)
            announced = True
        time.sleep(min(0.5, patience / BEATS_PER_PATIENCE))


def _try_to_take(mine: Path) -> bool:
    lock = mine.parent
    aside = lock.with_name(f"{lock.name}.{mine.name[:8]}.partial")
    try:
        aside.mkdir(parents=True)
        (aside / mine.name).write_text(_record(beat=0), encoding="utf-8")
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            aside.rename(lock)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise Sim2ObsError(
                f"{lock.parent}: cannot write there: {error.strerror}. Check the folder's permissions, space and quota."
            ) from error
    finally:
        shutil.rmtree(aside, ignore_errors=True)
    return mine.exists()  # NFS may report a failure for a rename that it carried out


def _owner(path: Path) -> LockOwner | None:
    try:
        file = path / os.listdir(path)[0]
        text = file.read_bytes()  # opening a file, unlike stat, makes NFS ask the server
    except (OSError, IndexError):
        return None
    try:
        return LockOwner(file, json.loads(text))
    except ValueError:
        return LockOwner(file, {})


def _beat(mine: Path, interval: float, released: threading.Event, lost: threading.Event) -> None:
    """Rewrite the owner's file at each `interval`, which shows others that it lives."""
    beat = 0
    while not released.wait(interval):
        beat += 1
        try:
            with mine.open("r+", encoding="utf-8") as file:  # in place: it works on a full disk, and creates nothing
                file.write(_record(beat))
        except FileNotFoundError:
            lost.set()
        except OSError:
            continue


def _record(beat: int) -> str:
    pid = os.getpid()
    return json.dumps(
        {"host": socket.gethostname(), "pid": pid, "machine": _machine(), "started": _start_time(pid), "beat": beat}
    )


def _machine() -> str | None:
    """A name that is equal for two processes if they share their process ids. Containers may share a host name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')} {os.getuid()}"
    except OSError:
        return None


def _start_time(pid: int) -> str | None:
    """When a process started, which tells it from a later one with the same id. None if it has ended."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return None if state == "Z" else fields[18]
