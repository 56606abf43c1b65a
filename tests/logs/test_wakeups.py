import threading

import pytest

from tests.logs.reading import append
from zeek_bridge.logs.tail import wakeups
from zeek_bridge.logs.tail.wakeups import Wakeups


def returns(wait):
    thread = threading.Thread(target=wait, args=[3600], daemon=True)
    thread.start()
    thread.join(20)
    return not thread.is_alive()


@pytest.fixture
def without_poll(monkeypatch):
    monkeypatch.setattr(wakeups, "POLL_S", 3600)


def test_a_write_behind_a_symlink_ends_the_wait(tmp_path, without_poll):
    (tmp_path / "spool").mkdir()
    (tmp_path / "current").symlink_to(tmp_path / "spool")
    with Wakeups([str(tmp_path / "current/conn.log")]) as changes:
        append(tmp_path / "spool/conn.log", b"a")
        assert returns(changes.wait)


def test_wake_ends_the_next_wait(without_poll):
    with Wakeups(["-"]) as changes:
        changes.wake()
        assert returns(changes.wait)


def test_the_poll_serves_a_folder_that_cannot_be_watched(tmp_path):
    with Wakeups([str(tmp_path / "absent/*.log")]) as changes:
        assert returns(changes.wait)
