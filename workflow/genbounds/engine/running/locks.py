"""Keeps two runs from doing one study, or the same jobs, at once.

A run writes its identity to a file in its study's folder, and holds an `flock` on that file.
The system releases it when the process ends, however it ends, which proves that the run is over.
"""

import errno
import fcntl
import os
import shlex
import socket
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import IO

from genbounds.core.errors import InputError
from genbounds.core.records import Record
from genbounds.engine.adapter import slurm

LOCK = ".lock"
WAIT_SECONDS = 0.5
"""How long to retry. `genbounds status` and other studies hold the lock briefly to test it."""


class Owner(Record):
    host: str
    process: int
    started: str
    work: list[str]
    """The keys of the jobs that it may run."""
    executor: str = ""
    """The cluster's executor, if the run's jobs can outlive it."""
    slurm_name: str = ""

    def __str__(self) -> str:
        return f"process {self.process} on {self.host}, started {self.started}"


class Lock:
    def __init__(self, folder: Path) -> None:
        self._path = folder / LOCK
        self._file: IO[bytes] | None = None
        self._owner: Owner | None = None

    def acquire(self, work: Collection[str]) -> list[str]:
        """Locks the study, unless a run has it or shares jobs in `work`. Returns notices."""
        earlier = self._take()
        self._write(
            Owner(
                host=socket.gethostname(),
                process=os.getpid(),
                started=f"{datetime.now():%Y-%m-%d %H:%M:%S}",
                work=sorted(work),
            )
        )
        for path in self._path.parents[1].glob(f"*/{LOCK}"):
            other = None if path == self._path else Owner.at(path)
            shares_work = other and not set(other.work).isdisjoint(work)
            if why := shares_work and _why_locked(path, other, _is_held(path)):
                self.release()
                raise InputError(f"the study in {path.parent} needs some of the same jobs. {why}")
        return [f"released the lock of a run that has ended ({earlier})"] if earlier else []

    def record_cluster(self, executor: str, slurm_name: str) -> None:
        """Records where the run submits its jobs. Must come before the first submission."""
        if self._owner:
            changes = {"executor": executor, "slurm_name": slurm_name}
            self._write(self._owner.model_copy(update=changes))

    def release(self) -> None:
        """Unlocks the study. The file still names the owner if Slurm may have jobs of its run."""
        if self._file:
            name = self._owner.slurm_name if self._owner else ""
            if not name or slurm.queued(name) == []:
                self._file.truncate(0)
            self._file.close()
            self._file = None

    def force_unlock(self) -> None:
        """Deletes the lock for --unlock, unless its run or its jobs provably go on."""
        if (owner := Owner.at(self._path)) and _is_held(self._path):
            raise InputError(_still_running(owner))
        if owner and owner.slurm_name and (queued := slurm.queued(owner.slurm_name)):
            raise InputError(_still_queued(owner, queued))
        self._path.unlink(missing_ok=True)

    def may_be_running(self) -> bool:
        owner = Owner.at(self._path)
        is_here = owner and owner.host == socket.gethostname()
        return bool(owner) and not (is_here and _is_held(self._path) is False)

    def _take(self) -> Owner | None:
        """Locks the file, and returns the run that left it behind, if one did."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            file = self._path.open("ab", buffering=0)
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror}") from None
        deadline = time.monotonic() + WAIT_SECONDS
        while (is_held := _try_lock(file, fcntl.LOCK_EX)) and time.monotonic() < deadline:
            time.sleep(0.05)
        owner = Owner.at(self._path)
        if why := _why_locked(self._path, owner, is_held):
            file.close()
            raise InputError(f"the study in {self._path.parent} is locked. {why}")
        self._file = file
        return owner

    def _write(self, owner: Owner) -> None:
        assert self._file
        self._owner = owner
        with suppress(OSError):  # a job will report a full disk
            self._file.truncate(0)
            self._file.write(owner.model_dump_json().encode())
            os.fsync(self._file.fileno())


def _why_locked(path: Path, owner: Owner | None, is_held: bool | None) -> str:
    """Says why the run that has the lock may not be over. Empty if it provably is."""
    if is_held:
        return _still_running(owner)
    if owner is None:
        return ""
    remedy = f"If that run and its jobs have ended, delete {path}"
    queued = slurm.queued(owner.slurm_name) if owner.slurm_name else None
    if queued:
        return _still_queued(owner, queued)
    if is_held is None or owner.host != socket.gethostname():
        return f"There is no way to see from here whether its run ({owner}) goes on. {remedy}"
    if owner.executor and queued is None:
        return f"Its run ({owner}) has ended, but may have left jobs on {owner.executor}. {remedy}"
    return ""


def _still_queued(owner: Owner, queued: list[str]) -> str:
    return (
        f"A run ({owner}) used it, and Slurm still has its jobs {', '.join(queued[:5])}. "
        f"Wait for them, or cancel them with: {shlex.join(['scancel', '-n', owner.slurm_name])}"
    )


def _still_running(owner: Owner | None) -> str:
    return f"A run is going on ({owner or 'it has just begun'}). Wait for it to end, or stop it"


def _is_held(path: Path) -> bool | None:
    with path.open("rb") as file:
        return _try_lock(file, fcntl.LOCK_SH)


def _try_lock(file: IO[bytes], kind: int) -> bool | None:
    """Tries to lock the file. Returns whether another process has it, or None if unsupported."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except OSError as error:
        return True if error.errno == errno.EWOULDBLOCK else None
    return False
