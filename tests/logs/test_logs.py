"""Finished logs, in every shape in which users give them."""

import bz2
import gzip
import json
import lzma
import os
import subprocess
import sys
import zlib

import lz4.frame
import pytest

from tests.logs.reading import Reader, append
from tests.logs.samples import PACKERS, alert, alerts, detail_log, flow, header, line, rows, tsv
from zeek_bridge.errors import UserError
from zeek_bridge.logs.sources import MAX_BLOCKS, conn_logs, eve_logs
from zeek_bridge.logs.tail.blocks import BLOCK_BYTES
from zeek_bridge.logs.tail.content import zstd

FAST = "it is a fast log, which lacks too much; switch on eve-log in suricata.yaml"
DNS_LOG = detail_log("dns", 1)


@pytest.mark.parametrize(
    ("name", "records", "bad_lines"),
    [
        ("formats/array.eve.json", 207, 0),
        ("formats/bro-2012.conn.log", 94, 0),
        ("formats/bro2.conn.log.gz", 8462, 0),
        ("formats/cut-short-json.conn.log", 2, 2),  # One line is cut short, and one has port 93145.
        ("formats/cut-short.conn.log", 58, 1),
        ("formats/iso-times.conn.json.gz", 729, 0),
        ("formats/mixed-paths.zeek.json", 2, 1),  # A dns row has lost its time.
        ("formats/node-name-first.conn.log.gz", 290, 0),
        ("formats/one-day.eve.json.gz", 745, 0),
        ("formats/underscore-keys.conn.log", 134, 0),
        ("labelled/iot23-34-1.conn.log.labeled.gz", 23145, 0),
        ("labelled/njrat.conn.log.labeled.gz", 992, 0),
        ("pairs/iot23-42-1/rotated", 4426, 0),
        ("archive", 105_918, 0),
    ],
)
def test_real_logs_are_read_whole_and_once(data, name, records, bad_lines):
    reader = Reader(data / name, follow=False, open_logs=eve_logs if "eve" in name else conn_logs)
    frames = [batch.alerts if "eve" in name else batch.flows for batch in reader.batches_now()]
    assert (sum(map(len, frames)), reader.bad_lines, reader.gaps) == (records, bad_lines, 0)
    assert reader.batches <= 2
    assert reader.restart().source.read() is None


def test_a_folder_is_read_by_content_time_in_one_batch(tmp_path):
    append(tmp_path / "z/old", gzip.compress(tsv(1, 2)) + gzip.compress(tsv(3)))
    append(tmp_path / "m.log", line(flow(4)))
    append(tmp_path / "a/b/conn.log", tsv(5))
    append(tmp_path / "a/the same again.gz", gzip.compress(tsv(5)))
    (tmp_path / "a/loop").symlink_to(tmp_path)
    reader = Reader(tmp_path, follow=False)
    assert reader.source.backlog_bytes() > 0
    assert (reader.numbers(), reader.batches, reader.source.backlog_bytes()) == ([1, 2, 3, 4, 5], 1, 0)


def test_a_folders_other_files_are_passed_over(tmp_path):
    others = {
        "dns.log": DNS_LOG,
        "conn_long.log": line(flow(8)),
        "json_streaming_conn.log": line(flow(1)),
        "conn-summary.log": b"Connections 12.5k\n",
        ".tmp.conn.log.gz": gzip.compress(tsv(9)),
        "incidents.json": line(alert(9, zeek_bridge={})),
        "capture.pcap": bytes(range(256)) * 50,
        "empty": b"",
    }
    for name, text in (others | {"conn.log": tsv(1), "eve.json": alerts(2)}).items():
        append(tmp_path / name, text)
    os.mkfifo(tmp_path / "pipe")
    for open_logs, expected in [(conn_logs, [1]), (eve_logs, [2])]:
        reader = Reader(tmp_path, follow=False, open_logs=open_logs)
        assert (reader.numbers(), reader.bad_lines) == (expected, 0)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("*/conn.log", [1, 3]), ("logger-?", [1, 2, 3]), ("**/conn.log", [1, 2, 3]), ("logger-[2]/*", [3])],
)
def test_globs(tmp_path, pattern, expected):
    for number, folder in enumerate(["logger-1", "logger-1/old", "logger-2"], 1):
        append(tmp_path / folder / "conn.log", tsv(number))
    assert Reader(tmp_path / pattern, follow=False).numbers() == expected


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("text", [tsv(1, 2), line(flow(1)) + line(flow(2))], ids=["tsv", "json"])
@pytest.mark.parametrize(("cut", "expected", "bad_lines"), [(1, [1, 2], 0), (30, [1], 1)])
def test_a_last_line_without_newline(tmp_path, pack, text, cut, expected, bad_lines):
    reader = Reader(append(tmp_path / "log", pack(text[:-cut])), follow=False)
    assert (reader.numbers(), reader.restart().numbers(), reader.bad_lines) == (expected, [], bad_lines)


def test_a_line_that_was_cut_short_is_read_once_it_is_finished(tmp_path):
    reader = Reader(append(tmp_path / "log", tsv(1, 2)[:-30]), follow=False)
    assert reader.numbers() == [1]
    append(tmp_path / "log", rows(2)[-30:])
    assert reader.restart().numbers() == [2]


def test_logs_that_only_begin_alike_are_both_read(tmp_path):
    append(tmp_path / "first.json", alerts(1, 2))
    reader = Reader(tmp_path, follow=False, open_logs=eve_logs)
    assert reader.numbers() == [1, 2]
    append(tmp_path / "rescan.json", alerts(1, 3, 4))
    assert (reader.restart().numbers(), reader.restart().numbers()) == ([1, 3, 4], [])


def test_an_array_on_one_line(tmp_path):
    log = append(tmp_path / "eve.json", json.dumps([alert(1), alert(2)]).encode())
    assert Reader(log, follow=False, open_logs=eve_logs).numbers() == [1, 2]


@pytest.mark.parametrize("damage", [lambda packed: packed[:-500], lambda packed: packed[:-8] + b"12345678"])
def test_a_damaged_archive_is_one_gap(tmp_path, damage):
    append(tmp_path / "a.gz", damage(gzip.compress(tsv(*range(30_000)))))
    append(tmp_path / "b", tsv(50_000))
    reader = Reader(tmp_path, follow=False)
    *salvaged, last = reader.numbers()
    assert (salvaged, last) == (list(range(len(salvaged))), 50_000)
    assert len(salvaged) > 15_000
    assert (reader.restart().numbers(), reader.gaps) == ([], 1)


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
@pytest.mark.parametrize(
    "damage", [lambda packed: packed[:-9], lambda packed: packed + b"not a member at all"]
)
def test_every_packing_reports_its_damage(tmp_path, pack, damage):
    append(tmp_path / "a", pack(tsv(*range(3000))) + damage(pack(rows(3000))))
    reader = Reader(tmp_path, follow=False)
    assert (reader.numbers()[:3000], reader.gaps) == (list(range(3000)), 1)


def test_an_archive_that_asks_for_too_much_memory_is_refused(tmp_path):
    greedy = b"\x28\xb5\x2f\xfd\x00\xa8" + bytes(20)  # A zstd frame with a window of 2 GB.
    with pytest.raises(UserError, match="damaged"):
        Reader(append(tmp_path / "conn.log.zst", greedy), follow=False)


def test_an_archive_damaged_from_its_start_is_named(tmp_path, caplog):
    archive = append(tmp_path / "a.gz", gzip.compress(tsv(1))[:10] + b"\xff" * 100)
    with pytest.raises(UserError, match="packed data is damaged"):
        Reader(archive, follow=False)
    append(tmp_path / "b", tsv(2))
    assert Reader(tmp_path, follow=False).numbers() == [2]
    assert "a.gz" in caplog.text


@pytest.mark.parametrize("text", [b"", header(), header() + b"#close\tx\n"])
def test_an_empty_log_is_no_error(tmp_path, text):
    assert Reader(append(tmp_path / "conn.log", text), follow=False).numbers() == []


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize(
    ("open_logs", "text", "message"),
    [
        (conn_logs, DNS_LOG, "is not a Zeek conn log: its header says 'dns'"),
        (conn_logs, line({"ts": 1.5, "uid": "C1", "query": "a"}), "is not a Zeek conn log"),
        (conn_logs, alerts(1), "is not a Zeek conn log"),
        (conn_logs, rows(1), "is not a Zeek conn log: it has no #fields header"),
        (eve_logs, tsv(1), "is not a Suricata EVE log: its header says 'conn'"),
        (eve_logs, b"11/14/2023-22:13:20 [**] [1:1:1] Example [**]\n", f"is not a Suricata EVE log: {FAST}"),
    ],
)
def test_a_log_of_another_kind_is_refused(tmp_path, open_logs, text, message, follow):
    log = append(tmp_path / "log", text)
    with pytest.raises(UserError) as error:
        open_logs([str(log)], {}, follow=follow)
    assert str(error.value) == f"{log} {message}"


@pytest.mark.parametrize(
    ("pattern", "follow", "message"),
    [
        ("absent.log", False, "no such file"),
        ("*.log", False, "found no Zeek conn log"),
        (".", False, "found no Zeek conn log"),
        ("absent/conn.log", True, "no folder"),
    ],
)
def test_a_missing_log_is_refused(tmp_path, pattern, follow, message):
    with pytest.raises(UserError, match=message):
        Reader(tmp_path / pattern, follow=follow)


def test_positions_of_a_newer_format_are_refused(tmp_path):
    reader = Reader(append(tmp_path / "log", tsv(1)))
    reader.numbers()
    reader.positions = {key: value | {"format": 99} for key, value in reader.positions.items()}
    with pytest.raises(UserError, match="newer"):
        reader.restart()


@pytest.fixture
def stdin(monkeypatch):
    read_end, write_end = os.pipe()
    with os.fdopen(read_end) as source, os.fdopen(write_end, "wb", buffering=0) as sink:
        monkeypatch.setattr(sys, "stdin", source)
        yield sink


def test_standard_input_is_followed_without_waiting(stdin):
    reader = Reader("-")
    assert reader.numbers() == []
    stdin.write(tsv(1, 2)[:-20])
    assert reader.numbers() == [1]
    stdin.write(rows(2, 3)[len(rows(2)) - 20 : -1])
    stdin.close()
    assert (reader.numbers(), reader.positions) == ([2, 3], {})


def test_standard_input_of_another_kind_is_refused(stdin):
    stdin.write(DNS_LOG)
    stdin.close()
    with pytest.raises(UserError, match="standard input is not a Zeek conn log"):
        Reader("-", follow=False).numbers()


# Not ru_maxrss, which starts at the peak of the process that runs the tests.
MEASURED_READ = """
import re, sys
from tests.logs.reading import Reader
reader = Reader(sys.argv[1], follow=False)
numbers = reader.numbers()
peak_kb = int(re.search("VmHWM:(.+)kB", open("/proc/self/status").read())[1])
print(*numbers, reader.gaps, peak_kb < 1 << 20)
"""


def gigabyte_line(log):
    os.truncate(append(log, tsv(1) + b"a"), 1 << 30)
    append(log, b"\n" + rows(2))


def bomb(filling):
    return lambda log: append(log, gzip.compress(tsv(1)) + gzip.compress(filling * (1 << 24)) * 1000)


def bomb_in_one_piece(packer):
    """Only a limit on each call's output stops this one."""

    def write(log):
        stream = packer()
        start = stream.begin() if hasattr(stream, "begin") else b""
        parts = [start, stream.compress(tsv(1)), *(stream.compress(bytes(1 << 24)) for _ in range(80))]
        append(log, b"".join([*parts, stream.flush()]))

    return write


STREAMS = [
    lambda: zlib.compressobj(wbits=31),
    zstd.ZstdCompressor,
    lambda: lzma.LZMACompressor(preset=0),
    bz2.BZ2Compressor,
]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (gigabyte_line, "1 2 0 True"),
        (bomb(b"a"), "1 1 True"),
        *(pytest.param(bomb_in_one_piece(each), "1 1 True", marks=pytest.mark.slow) for each in STREAMS),
        # lz4 cannot pack more than 255 times, so its bomb is one endless line, which is skipped.
        pytest.param(bomb_in_one_piece(lz4.frame.LZ4FrameCompressor), "1 0 True", marks=pytest.mark.slow),
        pytest.param(bomb(b"\n"), "1 1 True", marks=pytest.mark.slow),
        pytest.param(
            lambda log: append(log, line(flow(1)) + b'{"a":"bbbbbbbbbbbbbbbb"}\n' * (1 << 20)),
            "1 0 True",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_oversized_input_stays_under_a_gigabyte(tmp_path, pytestconfig, write, expected):
    write(tmp_path / "log")
    command = [sys.executable, "-c", MEASURED_READ, tmp_path / "log"]
    assert (
        subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=120).strip()
        == expected
    )


def test_blocks_that_yield_few_flows_are_read_together(tmp_path):
    count = 5 * BLOCK_BYTES // 100_000
    (tmp_path / "conn.log").write_bytes(b"".join(line(flow(n, note="x" * 100_000)) for n in range(count)))
    source = conn_logs([str(tmp_path)], {}, follow=False)
    batches = [batch.flows for batch in iter(source.read, None)]
    assert len(batches[1]) == MAX_BLOCKS * len(batches[0])
    assert [uid for flows in batches for uid in flows["uid"]] == [f"C{n}" for n in range(count)]
