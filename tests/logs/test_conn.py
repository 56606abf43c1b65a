import gzip
import json
import logging
import math
import random
from contextlib import closing
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.logs.contracts import CONN_SEEDS, check_conn, mutated
from tests.logs.reading import numbers_in
from tests.logs.samples import FLOW, START, flow, header, line, row, rows, tsv
from zeek_bridge.errors import UserError
from zeek_bridge.logs.complaints import WARNINGS_PER_MINUTE
from zeek_bridge.logs.parse.conn import ConnParser, conform
from zeek_bridge.logs.schema import FLOWS
from zeek_bridge.logs.sources import conn_logs

EXPECTED = (
    *("dmz", START + 0.25, "C0", "10.0.0.1", 40000, "192.0.2.7", 443, 6, "ssl", 1.5, 100, 2000),
    *("SF", True, False, "ShADadFf", 5, 360, 4, 2208, None),
)


def scoped(separator):
    return {key.replace(".", separator): value for key, value in FLOW.items()}


def as_tsv(record, **markers):
    return header(record, **markers) + row(record, **markers)


SPELLINGS = {
    "tsv": tsv(0),
    "columns reversed": as_tsv(dict(reversed(FLOW.items()))),
    "a number last": as_tsv({key: FLOW[key] for key in list(FLOW)[:-1]}),
    "extra columns": as_tsv({"_node": "a"} | FLOW | {"label": "x"}),
    "tsv scope": as_tsv(scoped("_")),
    "other markers": as_tsv(FLOW, separator="|", unset="NULL"),
    "wide separator": as_tsv(FLOW, separator="||"),
    "empty unset marker": as_tsv(FLOW, unset=""),
    "bare names": "\t".join(FLOW).encode() + b"\n" + rows(0),
    "windows": b"\xef\xbb\xbf" + tsv(0).replace(b"\n", b"\r\n"),
    "padded with tabs": tsv(0)[:-1] + b"\t\t\t\n",
    "spaces before numbers": as_tsv(FLOW | {key: f" {FLOW[key]}" for key in ("ts", "id.orig_p", "duration")}),
    "a mark before a row": header() + b"\xef\xbb\xbf" + rows(0),
    "saved by a spreadsheet": tsv(0).replace(b"\n", b"\t\t\r\n"),
    "time as pandas writes it": line(flow(ts="2023-11-14 22:13:20.250")),
    "numbers in quotes": line(flow(orig_p="40000", orig_bytes="100")),
    "tsv iso": as_tsv(flow(ts="2023-11-14T22:13:20.25Z")),
    "tsv milliseconds": as_tsv(flow(ts=START * 1000 + 250)),
    "json": line(FLOW),
    "json windows": b"\xef\xbb\xbf" + line(FLOW).replace(b"\n", b"\r\n"),
    "json nulls": json.dumps(FLOW).encode(),
    "milliseconds": line(flow(ts=START * 1000 + 250)),
    "iso": line(flow(ts="2023-11-14T22:13:20.250000Z")),
    "exponent": line(FLOW).replace(b"1700000000.25", b"1.70000000025e9"),
    "json scope _": line(scoped("_")),
    "json scope ::": line(scoped("::")),
    "tagged": line({"conn": FLOW, "site": "a"}),
    "streaming": line({"_path": "conn", "_write_ts": "2024-01-01T00:00:00Z"} | FLOW),
    "indented": json.dumps([FLOW], indent=2).encode(),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_flow(text):
    batch = ConnParser("dmz").parse(text)
    assert (batch.flows.schema, batch.flows.rows(), batch.bad_lines) == (FLOWS, [EXPECTED], 0)


@pytest.mark.parametrize("write", [as_tsv, line])
@pytest.mark.parametrize(
    ("changes", "column", "expected"),
    [
        ({"service": None}, "service", None),
        ({"history": "(empty)"}, "history", None),
        ({"local_orig": None}, "local_orig", None),
        ({"duration": None}, "duration", None),
        ({"duration": "nan"}, "duration", None),
        ({"duration": "inf"}, "duration", None),
        ({"duration": -0.5}, "duration", None),
        ({"orig_bytes": -1}, "orig_bytes", None),
        ({"orig_bytes": 2**64 - 1}, "orig_bytes", None),
        ({"duration": 9.5367431640625e-07}, "duration", 9.5367431640625e-07),
        ({"duration": 0.00021195411682128906}, "duration", 0.00021195411682128906),
        ({"orig_bytes": 100.0}, "orig_bytes", 100),
        ({"orig_bytes": 9_007_199_254_740_993}, "orig_bytes", 9_007_199_254_740_993),
        ({"proto": "udp"}, "proto", 17),
        ({"proto": "icmp"}, "proto", 1),
        ({"proto": "icmp", "orig_h": "fe80::1"}, "proto", 58),
        ({"proto": "unknown_transport"}, "proto", 255),
        ({"proto": "unknown_transport", "ip_proto": 47}, "proto", 47),
        ({"ip_proto": 65535}, "proto", 6),
    ],
)
def test_values(write, changes, column, expected):
    assert ConnParser().parse(write(flow(**changes))).flows[column].to_list() == [expected]


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_is_read_from_a_file(text, tmp_path):
    (tmp_path / "conn.log").write_bytes(text)
    with closing(conn_logs([str(tmp_path / "conn.log")], {}, follow=False, sensor="dmz")) as source:
        assert [flow for batch in iter(source.read, None) for flow in batch.flows.rows()] == [EXPECTED]


def test_the_header_is_remembered_and_may_change():
    parser = ConnParser()
    assert numbers_in(parser.parse(header())) == []
    backwards = as_tsv(dict(reversed(flow(2).items())))
    batch = parser.parse(rows(1) + b"#close\tx\n" + backwards + line(flow(3)) + tsv(4))
    assert (numbers_in(batch), batch.bad_lines) == ([1, 2, 3, 4], 0)
    assert numbers_in(parser.parse(line(flow(5)))) == [5]


def test_the_scope_separator_may_first_show_in_a_later_block():
    batch = ConnParser().parse(line({"dns": {"ts": 1.5, "query": "a"}}), line(scoped("::")))
    assert (numbers_in(batch), batch.bad_lines) == ([0], 0)


def test_other_logs_are_passed_over():
    dns = {key: FLOW[key] for key in list(FLOW)[:7]} | {"query": "example.org"}
    others = line(dns) + line({"dns": dns}) + line({"_path": "conn_long"} | FLOW) + line({"conn_long": FLOW})
    text = others + line(flow(1)) + as_tsv(dns) + header(path="conn_long") + rows(9) + tsv(2)
    batch = ConnParser().parse(text)
    assert (numbers_in(batch), batch.bad_lines) == ([1, 2], 0)


BAD_VALUES = [
    {"ts": "nan"},
    {"ts": "inf"},
    {"ts": -1},
    {"uid": None},
    {"orig_p": 65536},
    {"orig_p": 1.5},
    {"resp_h": None},
]
RUBBISH = [b"rubbish\n", b"\xff\xfe\n", b"\x1f\x8b\x08\n", b"x\x9c\n", b"{\n", b'{"a":\n']


@pytest.mark.parametrize(
    "bad",
    [
        *(row(flow(**changes)) for changes in BAD_VALUES),
        rows(9)[:70] + b"\n",
        rows(9)[:-3] + b"\n",
        rows(9)[:70] + rows(8),
        *RUBBISH,
    ],
)
def test_a_bad_row_costs_no_other(bad):
    batch = ConnParser().parse(header() + bad + rows(1) + b"\n" + bad + rows(2))
    assert (numbers_in(batch), batch.bad_lines) == ([1, 2], 2)


@pytest.mark.parametrize(
    "bad",
    [
        *(line(flow(**changes)) for changes in BAD_VALUES),
        line(FLOW)[:70] + b"\n",
        line(FLOW).replace(b"1.5", b"1 5"),
        b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}\n",
        *RUBBISH,
    ],
    ids=lambda bad: repr(bad[:40]),
)
def test_a_bad_json_line_costs_no_other(bad):
    batch = ConnParser().parse(bad + line(flow(1)) + b"\n" + bad + line(flow(2)))
    assert (numbers_in(batch), batch.bad_lines) == ([1, 2], 2)


def test_a_flood_of_tiny_lines_costs_no_row():
    batch = ConnParser().parse(tsv(1) + b"a\n\n" * 10_000 + rows(2))
    assert (numbers_in(batch), batch.bad_lines) == ([1, 2], 10_000)


@pytest.mark.parametrize("length", range(1, 45, 4))
def test_a_lone_scrap_that_looks_compressed_is_one_bad_line(length):
    assert ConnParser().parse(header() + b"x" * length + b"\n").bad_lines == 1


def test_warnings_are_few_and_escaped(caplog):
    parser = ConnParser()
    with caplog.at_level(logging.WARNING):
        for _ in range(20):
            parser.parse(b"\x1b[2J\xe2\x80\xae" + b"a" * 5000 + b"\n")
    assert len(caplog.messages) == WARNINGS_PER_MINUTE
    assert all(text.isascii() and text.isprintable() and len(text) < 400 for text in caplog.messages)


def test_damaged_input_keeps_the_contract():
    generator = random.Random(1)
    for _ in range(100):
        check_conn(mutated(generator.choice(CONN_SEEDS), generator))


def test_conform_takes_a_typed_frame():
    typed = flow(ts=datetime.fromtimestamp(START + 0.25, UTC), duration=timedelta(seconds=1.5))
    frame = pl.DataFrame([typed, typed | {"uid": None}]).with_columns(
        pl.col("proto", "service", "id.orig_h").cast(pl.Categorical), pl.col("orig_bytes").cast(pl.Float64)
    )
    assert conform(frame, "dmz").rows() == [EXPECTED]


def test_conform_names_the_missing_columns():
    with pytest.raises(UserError, match=r"no uid, id\.resp_p$"):
        conform(pl.DataFrame([FLOW]).drop("uid", "id.resp_p"))


def test_agrees_with_zat(data, tmp_path):
    zat = pytest.importorskip("zat.zeek_log_reader")
    logs = [*data.glob("pairs/*/conn.log"), *data.glob("formats/*.log*"), *data.glob("labelled/njrat*")]
    compared = 0
    for log in logs:
        text = gzip.decompress(log.read_bytes()) if log.suffix == ".gz" else log.read_bytes()
        if not text.startswith(b"#") or "cut-short" in log.name:
            continue
        (tmp_path / "conn.log").write_bytes(text)
        theirs = list(zat.ZeekLogReader(str(tmp_path / "conn.log")).readrows())
        ours = ConnParser().parse(text).flows.to_dicts()
        for expected, found in zip(theirs, ours, strict=True):
            assert math.isclose(expected.pop("ts").timestamp(), found["ts"], rel_tol=0, abs_tol=1e-6)
            assert math.isclose(expected.pop("duration").total_seconds(), found["duration"] or 0)
            assert found["proto"] in {"tcp": [6], "udp": [17], "icmp": [1, 58]}[expected.pop("proto")]
            for field, value in expected.items():
                if (name := field.removeprefix("id.")) in found:
                    # zat has no nulls: it gives "-", 0 or False for what is unset.
                    assert found[name] == value or (found[name] is None and value in ("-", 0)), (log, name)
        compared += 1
    assert compared >= 9


def test_conform_takes_zats_frame(data):
    zat = pytest.importorskip("zat.log_to_dataframe")
    log = data / "pairs/iot23-42-1/conn.log"
    theirs = zat.LogToDataFrame().create_dataframe(str(log)).reset_index()
    theirs = theirs.astype(object).where(theirs.notna(), None)
    frame = pl.DataFrame({name: theirs[name].tolist() for name in theirs})
    assert_frame_equal(conform(frame), ConnParser().parse(log.read_bytes()).flows, rel_tol=0, abs_tol=2e-6)


@pytest.mark.parametrize("name", ["milliseconds", "iso", "json scope _", "tagged", "streaming"])
@pytest.mark.parametrize("usual_lines", [1, 5000])
def test_another_spelling_may_follow_the_usual_one(name, usual_lines):
    batch = ConnParser("dmz").parse(line(FLOW) * usual_lines + SPELLINGS[name])
    assert (batch.flows.rows(), batch.bad_lines) == ([EXPECTED] * (usual_lines + 1), 0)
