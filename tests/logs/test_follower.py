"""Live logs, through each kind of rotation."""

import gzip
import json
import os
import shutil
import zlib
from functools import partial

import pytest

from tests.logs.reading import Reader, append
from tests.logs.samples import alert, alerts, flow, header, line, row, rows, tsv
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import EveParser
from zeek_bridge.logs.sources import eve_logs
from zeek_bridge.logs.tail import catalogue, copies, discovery
from zeek_bridge.logs.tail.follower import Follower
from zeek_bridge.logs.tail.recognition import CONN, EVE

CLOSE = b"#close\t2023-11-14-23-00-00\n"


@pytest.fixture
def live(tmp_path):
    """The live conn log of a ZeekControl site. It does not exist yet."""
    (tmp_path / "spool/logger-1").mkdir(parents=True)
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/current").symlink_to(tmp_path / "spool/logger-1")
    return tmp_path / "logs/current/conn.log"


def archive_of(live, hour):
    return live.parents[1] / f"2023-11-{14 + hour // 24}/conn.{hour % 24:02}:00:00-00:00:00.log.gz"


def test_waits_for_the_file_and_for_whole_lines(live):
    reader = Reader(live)
    found = []
    for byte in tsv(1, 2):
        append(live, bytes([byte]))
        found += reader.numbers()
    assert (found, reader.bad_lines, reader.gaps) == ([1, 2], 0, 0)


@pytest.mark.parametrize("restarts", [False, True])
def test_zeekcontrol_rotation_step_by_step(live, restarts):
    append(live, tsv(1))
    reader = Reader(live)
    renamed = live.with_name("conn.2023-11-14-22-00-00.log")
    packed = gzip.compress(tsv(1, 2, 3) + CLOSE)
    steps = [
        (lambda: None, [1]),
        (lambda: append(live, rows(2)), [2]),
        (lambda: append(live, rows(3) + CLOSE).rename(renamed), [3]),
        (lambda: append(archive_of(live, 0), packed[:-30]), []),
        (lambda: append(live, tsv(4)), [4]),
        (lambda: append(archive_of(live, 0), packed[-30:]), []),
        (renamed.unlink, []),
    ]
    for step, expected in steps:
        step()
        assert (reader.restart() if restarts else reader).numbers() == expected
    assert (reader.bad_lines, reader.gaps) == (0, 0)


def test_catches_up_after_days_from_the_exact_record(live):
    append(live, tsv(0))
    reader = Reader(live)
    assert reader.numbers() == [0]
    reader.source.close()
    for hour in reversed(range(60)):
        append(archive_of(live, hour), gzip.compress(tsv(2 * hour, 2 * hour + 1) + CLOSE))
    live.write_bytes(tsv(120))
    assert (reader.restart().numbers(), reader.gaps) == (list(range(1, 121)), 0)


def test_the_moved_spool_and_a_second_logger(live, tmp_path):
    append(live, tsv(1))
    reader = Reader(live)
    assert reader.numbers() == [1]
    append(live, rows(2))
    (tmp_path / "spool/tmp").mkdir()
    (tmp_path / "spool/logger-1").rename(tmp_path / "spool/tmp/post-terminate-logger-1-crash")
    assert reader.restart().numbers() == [2]
    append(tmp_path / "spool/logger-1/conn.log", tsv(4))
    append(tmp_path / "spool/logger-2/conn.log", tsv(3))
    assert (reader.numbers(), reader.gaps) == ([3, 4], 0)


def test_an_absurd_time_does_not_send_a_log_to_the_back(live):
    append(live, tsv(1))
    reader = Reader(live)
    for text, expected in [(b"", [1]), (rows(2) + row(flow(3, ts=9e9)), [2, 3]), (rows(4, 5), [4, 5])]:
        append(live, text)
        assert reader.numbers() == expected
    append(live, rows(6)).rename(live.with_name("conn.log.1"))
    append(live, tsv(7))
    assert reader.restart().numbers() == [6, 7]


def test_a_deleted_file_is_drained(live):
    append(live, tsv(1))
    reader = Reader(live)
    assert reader.numbers() == [1]
    append(live, rows(2) + CLOSE).unlink()
    assert (reader.numbers(), reader.restart().numbers(), reader.gaps) == ([2], [], 0)


@pytest.mark.parametrize("restarts", [False, True])
def test_truncation_is_one_gap(live, restarts):
    append(live, tsv(1))
    reader = Reader(live)
    assert reader.numbers() == [1]
    live.write_bytes(tsv(3, 4, 5))
    assert (reader.restart() if restarts else reader).numbers() == [3, 4, 5]
    assert (reader.restart().numbers(), reader.gaps) == ([], 1)


def test_suricata_goes_on_writing_the_renamed_file(tmp_path):
    log = append(tmp_path / "eve.json", alerts(1))
    reader = Reader(log, open_logs=eve_logs)
    assert reader.numbers() == [1]
    renamed = log.rename(tmp_path / "eve.json.1")
    log.touch()
    assert reader.numbers() == []
    append(renamed, alerts(2))
    append(log, alerts(3))
    assert (reader.numbers(), reader.gaps) == ([2, 3], 0)


@pytest.mark.parametrize("hole", [False, True])
def test_copytruncate(tmp_path, hole):
    log = append(tmp_path / "eve.json", alerts(1))
    reader = Reader(log, open_logs=eve_logs)
    assert reader.numbers() == [1]
    shutil.copy(append(log, alerts(2)), tmp_path / "eve.json-20231114")
    log.write_bytes(b"\0" * log.stat().st_size * hole + alerts(3))
    assert (reader.numbers(), reader.restart().numbers(), reader.gaps, reader.bad_lines) == ([2, 3], [], 0, 0)


def test_dated_and_threaded_files_are_relatives(tmp_path):
    names = ["eve.json.2.gz", "eve-2023-11-14-22:00.json", "eve.1.json", "eve.2.json", "other.json"]
    for number, name in enumerate(names):
        append(tmp_path / name, (gzip.compress if name.endswith("gz") else bytes)(alerts(number)))
    assert Reader(tmp_path / "eve.json", open_logs=eve_logs).numbers() == [0, 1, 2, 3]


def test_the_json_twin_is_not_read_while_the_log_is_absent(live):
    append(live, tsv(1) + CLOSE)
    append(live.with_name("json_streaming_conn.log"), line(flow(1)))
    reader = Reader(live.parent)
    assert reader.numbers() == [1]
    live.unlink()
    assert reader.numbers() == []
    assert Reader(live.with_name("json_streaming_*")).numbers() == [1]


def test_a_live_gzip_log(live):
    reader = Reader(live)
    packer = zlib.compressobj(wbits=31)
    for text, expected in [(tsv(1, 2)[:-9], [1]), (rows(2)[-9:], [2]), (rows(3), [3])]:
        append(live.with_suffix(".log.gz"), packer.compress(text) + packer.flush(zlib.Z_SYNC_FLUSH))
        assert reader.numbers() == expected
        assert reader.restart().numbers() == []
    assert (reader.bad_lines, reader.gaps) == (0, 0)


def test_a_changed_header_survives_a_restart(live):
    def backwards(number):
        return row(dict(reversed(flow(number).items())))

    append(live, tsv(1) + header(list(reversed(flow()))) + backwards(2))
    reader = Reader(live)
    assert reader.numbers() == [1, 2]
    append(live, backwards(3))
    assert reader.restart().numbers() == [3]


def test_a_quiet_file_is_closed_and_its_torn_line_counted(live, monkeypatch):
    append(live, tsv(1, 2)[:-30])
    reader = Reader(live)
    assert (reader.numbers(), reader.bad_lines) == ([1], 0)
    monkeypatch.setattr(copies, "QUIET_S", -1)
    assert (reader.numbers(), reader.bad_lines) == ([], 1)
    live.unlink()
    assert (reader.numbers(), reader.gaps) == ([], 0)


def test_an_unreadable_file_costs_no_other_and_is_tried_again(live, monkeypatch):
    reader = Reader(live)
    append(archive_of(live, 0), gzip.compress(tsv(1)))
    append(live, tsv(2))

    def refuse_archives(path, flags, real_open=os.open):
        if path.endswith(".gz"):
            raise PermissionError(13, "Permission denied")
        return real_open(path, flags)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse_archives)
        patch.setattr(catalogue, "SWEEP_S", 0)
        assert reader.numbers() == [2]
    assert (reader.numbers(), reader.gaps) == ([1], 0)


def test_an_idle_read_looks_at_few_of_many_archives(live, monkeypatch):
    monkeypatch.setattr(discovery, "MTIME_RESOLUTION_NS", -1)
    for number in range(1000):
        append(archive_of(live, number), gzip.compress(tsv(number)))
    reader = Reader(append(live, tsv(1000)))
    assert len(reader.numbers()) == 1001
    calls = []
    for name in ("stat", "open", "scandir"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, _real=real, **k: calls.append(a) or _real(*a, **k))
    assert reader.source.read() is None
    assert len(calls) < 200


def test_positions_are_bounded_and_forgotten_logs_stay_read(tmp_path):
    for number in range(30):
        append(tmp_path / f"{number}.log", tsv(number))
    reader = Reader(tmp_path, follow=False, open_logs=partial(Follower, CONN, max_bookmarks=10))
    assert sum(len(batch.blocks) for batch in reader.batches_now()) == 30
    assert len(reader.positions) <= 11
    append(tmp_path / "new.log", tsv(30))
    assert [block.lines for batch in reader.restart().batches_now() for block in batch.blocks] == [tsv(30)]


def test_blocks_stand_alone_and_live_files_interleave(tmp_path):
    append(tmp_path / "even.log", tsv(*range(0, 4000, 2)))
    append(tmp_path / "odd.log", tsv(*range(1, 4000, 2)))
    reader = Reader(tmp_path, open_logs=partial(Follower, CONN, block_bytes=10_000))
    blocks = [block for batch in reader.batches_now() for block in batch.blocks]
    numbers = [int(uid[1:]) for block in blocks for uid in ConnParser().parse(b"".join(block)).flows["uid"]]
    assert sorted(numbers) == list(range(4000))
    assert max(abs(number - place) for place, number in enumerate(numbers)) < 250


def test_an_indented_array_is_cut_between_records(tmp_path):
    append(tmp_path / "eve.json", json.dumps([alert(number) for number in range(20)], indent=2).encode())
    reader = Reader(tmp_path, follow=False, open_logs=partial(Follower, EVE, block_bytes=1000))
    parsed = [EveParser().parse(block.lines) for batch in reader.batches_now() for block in batch.blocks]
    assert len(parsed) > 5
    assert [number for batch in parsed for number in batch.alerts["signature_id"]] == list(range(20))
    assert not any(batch.bad_lines for batch in parsed)
