"""A lock is released if its run is provably over, and is otherwise refused by name."""

import errno
import os
import socket

import pytest

from genbounds.core.errors import InputError
from genbounds.engine.adapter import slurm
from genbounds.engine.running import locks
from genbounds.engine.running.locks import LOCK, Lock, Owner


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "custom").mkdir()
    return tmp_path / "custom"


def leave(folder, **changes):
    fields = {"host": socket.gethostname(), "process": 4242, "started": "then", "work": ["a"]}
    (folder / LOCK).write_text(Owner(**fields | changes).model_dump_json())


def test_a_live_run_is_named_and_cannot_be_unlocked(folder):
    first = Lock(folder)
    assert first.acquire([]) == []
    for attempt in (lambda: Lock(folder).acquire([]), Lock(folder).force_unlock):
        with pytest.raises(InputError, match=f"process {os.getpid()} on {socket.gethostname()}"):
            attempt()
    assert Lock(folder).may_be_running()
    first.release()
    assert not Lock(folder).may_be_running() and Lock(folder).acquire([]) == []


def test_a_dead_runs_lock_is_released_though_its_number_is_in_use_again(folder):
    leave(folder, process=os.getpid())
    assert not Lock(folder).may_be_running()
    assert "released the lock" in Lock(folder).acquire([])[0]


def test_a_lock_that_a_power_cut_left_half_written_is_released(folder):
    (folder / LOCK).write_bytes(b'{"host": \0\0')
    assert Lock(folder).acquire([]) == []


def test_another_hosts_lock_needs_the_users_word(folder):
    leave(folder, host="login2")
    with pytest.raises(InputError, match=f"process 4242 on login2.*delete {folder / LOCK}"):
        Lock(folder).acquire([])
    Lock(folder).force_unlock()
    assert Lock(folder).acquire([]) == []


def test_so_does_one_on_a_file_system_without_locks(folder, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(locks.fcntl, "flock", unsupported)
    Lock(folder).acquire([])
    with pytest.raises(InputError, match="no way to see"):
        Lock(folder).acquire([])


@pytest.mark.parametrize(
    ("queue", "message"),
    [("7|PENDING\n8|COMPLETED", "its jobs 7\\. .*scancel -n name"), (None, "may have left jobs")],
)
def test_jobs_that_may_still_run_keep_it_locked(folder, monkeypatch, queue, message):
    leave(folder, executor="slurm", slurm_name="name")
    monkeypatch.setattr(slurm, "_ask", lambda *command: queue)
    with pytest.raises(InputError, match=message):
        Lock(folder).acquire([])
    monkeypatch.setattr(slurm, "_ask", lambda *command: "8|COMPLETED")
    assert Lock(folder).acquire([])


def test_two_studies_run_side_by_side_unless_they_share_unfinished_jobs(folder):
    first = Lock(folder)
    first.acquire(["a", "b"])
    other = Lock(folder.with_name("custom-other"))
    with pytest.raises(InputError, match=f"the study in {folder} needs some of the same jobs"):
        other.acquire(["b", "c"])
    assert other.acquire(["c"]) == []


def test_another_login_node_asks_slurm_before_it_unlocks(folder, monkeypatch):
    leave(folder, host="elsewhere", executor="slurm", slurm_name="ours")
    monkeypatch.setattr(slurm, "queued", lambda name: ["17"])
    for attempt in (lambda: Lock(folder).acquire([]), Lock(folder).force_unlock):
        with pytest.raises(InputError, match="Slurm still has its jobs 17"):
            attempt()
    monkeypatch.setattr(slurm, "queued", lambda name: [])
    Lock(folder).force_unlock()
    assert Lock(folder).acquire([]) == []
