"""Logs as people really keep them. Each gives its records, or a message that names the cause."""

import csv
import gzip
import io
import json
import os
import tarfile
import zipfile
from itertools import takewhile

import pytest

from tests.logs.reading import Reader, append
from tests.logs.samples import (
    FLOW,
    PACKERS,
    START,
    alert,
    alerts,
    detail,
    event,
    flow,
    header,
    line,
    row,
    rows,
    tsv,
)
from zeek_bridge.doctor.diagnosis import diagnose
from zeek_bridge.errors import UserError
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.schema import FlowBatch
from zeek_bridge.logs.sources import conn_logs, eve_flow_logs, eve_logs, logs_by_sensor
from zeek_bridge.settings import Settings

NUMBERS = [1, 2, 3]


def as_csv(records, index=False, **dialect):
    text = io.StringIO()
    table = [list(records[0]), *(each.values() for each in records)]
    csv.writer(text, **dialect).writerows([[n or ""] * index + list(cells) for n, cells in enumerate(table)])
    return text.getvalue().encode()


def in_text(record):
    return json.dumps(record)


ENVELOPES = {
    "elasticsearch": lambda record: {"_index": "a", "_source": record},
    "splunk": lambda record: {"preview": False, "result": {"_raw": in_text(record), "host": "a"}},
    "filebeat": lambda record: {"@timestamp": "2024-01-01T00:00:00Z", "message": in_text(record)},
    "docker in elasticsearch": lambda record: {"_source": {"log": in_text({"line": in_text(record)}) + "\n"}},
    "wazuh": lambda record: {"timestamp": "2024-01-01T00:00:00.000+0000", "rule": {"id": 1}, "data": record},
}
FLOWS = [flow(number, service="quic,ssl") for number in NUMBERS]
SAVED_FORMS = {
    "csv": as_csv(FLOWS),
    "csv, all quoted": as_csv(FLOWS, quoting=csv.QUOTE_ALL),
    "csv from pandas": as_csv(FLOWS, index=True, lineterminator="\n"),
    "csv with semicolons and a mark": b"\xef\xbb\xbf" + as_csv(FLOWS, delimiter=";")[:-2],
    "csv with the time last": as_csv([dict(reversed(each.items())) for each in FLOWS]),
    "csv in capitals": as_csv([{key.upper(): value for key, value in each.items()} for each in FLOWS]),
    "csv with spaces": as_csv(FLOWS, delimiter=";").replace(b";", b"; "),
    "csv with CR": as_csv(FLOWS, lineterminator="\r"),
    "tsv with CR": (header() + b"".join(map(row, FLOWS))).replace(b"\n", b"\r"),
    "json with CR": b"".join(map(line, FLOWS)).replace(b"\n", b"\r"),
    **{
        f"{per_second} a second": b"".join(
            line(each | {"ts": int(each["ts"] * 4) * per_second // 4}) for each in FLOWS
        )
        for per_second in (10**3, 10**6, 10**9)
    },
    "nested ids": b"".join(
        line(
            {key: value for key, value in each.items() if "." not in key}
            | {"id": {key[3:]: value for key, value in each.items() if "." in key}}
        )
        for each in FLOWS
    ),
    **{name: b"".join(line(wrap(each)) for each in FLOWS) for name, wrap in ENVELOPES.items()},
    **{name: pack(b"".join(map(line, FLOWS[:2]))) + pack(line(FLOWS[2])) for name, pack in PACKERS.items()},
}


def read(open_logs, *paths):
    batches = list(iter(open_logs(list(map(str, paths)), {}, follow=False).read, None))
    return batches[0].concat(batches)


def faults(zeek, eve, state):
    findings = diagnose(Settings(zeek=[str(zeek)], eve=[str(eve)], state=state), START)
    on_reading = takewhile(lambda each: each.check != "clocks", findings)
    return [each for each in on_reading if each.level != "ok" and each.check in ("logs", "formats")]


@pytest.mark.parametrize("text", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_every_saved_form_gives_the_clean_flows(tmp_path, text):
    log = append(tmp_path / "logs/dmz.13:00:00-14:00:00.txt", text)
    for path in (log, log.parent):
        batch = read(conn_logs, path)
        assert batch.bad_lines == 0
        assert batch.flows.rows() == ConnParser().parse(*map(line, FLOWS)).flows.rows()
    assert faults(log, append(tmp_path / "eve.json", alerts(1)), tmp_path) == []


@pytest.mark.parametrize("wrap", ENVELOPES.values(), ids=ENVELOPES)
def test_alerts_in_an_envelope(tmp_path, wrap):
    records = [
        {"something": "else, from the same shipper"},
        alert(1),
        alert(2, zeek_bridge={}),
        event(),
        alert(3),
    ]
    append(tmp_path / "a", b"".join(line(wrap(each)) for each in records) + alerts(4))
    batch = read(eve_logs, tmp_path)
    assert (batch.alerts["signature_id"].to_list(), batch.bad_lines) == ([1, 3, 4], 0)


@pytest.mark.parametrize("write", [line, lambda record: header(record, "suricata_corelight") + row(record)])
def test_corelights_alerts(tmp_path, write):
    rule = {"alert.signature_id": 7, "alert.signature": "Example", "alert.metadata": ["tag:a:b", "by:c"]}
    append(
        tmp_path / "suricata_corelight_20231114_22:00:00-23:00:00+0000.log",
        write(dict(list(FLOW.items())[:6]) | rule),
    )
    append(tmp_path / "conn_20231114_22:00:00-23:00:00+0000.log", tsv(1))
    packet = ("", START + 0.25, "10.0.0.1", 40000, "192.0.2.7", 443, 6)
    assert read(eve_logs, tmp_path).alerts.rows() == [
        (*packet, 7, "Example", "", ["tag=a:b", "by=c"], *[None] * 3)
    ]
    assert read(conn_logs, tmp_path).alerts.is_empty()


@pytest.mark.parametrize(
    ("fields", "proto"),
    [
        ({"id.resp_p": 53}, 17),
        ({"id.resp_p": 53, "service": "tls"}, 6),
        ({"service": "tftp"}, 17),
        ({"proto": "UDP"}, 17),
        ({"icmp_type": 8}, 1),
        ({"icmp_type": 128, "id.orig_h": "2001:db8::1"}, 58),
    ],
)
def test_the_protocol_of_a_corelight_alert(tmp_path, fields, proto):
    log = append(tmp_path / "a.log", line(dict(list(FLOW.items())[:6]) | {"alert.signature_id": 7} | fields))
    assert read(eve_logs, log).alerts["proto"].to_list() == [proto]


def as_tar(text):
    bundle, member = io.BytesIO(), tarfile.TarInfo("conn.log")
    member.size = len(text)
    with tarfile.open(fileobj=bundle, mode="w") as tar:
        tar.addfile(member, io.BytesIO(text))
    return bundle.getvalue()


def as_zip(text):
    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        archive.writestr("conn.log", text)
    return bundle.getvalue()


def without(key):
    return {name: value for name, value in FLOW.items() if name != key}


ECS = {"@timestamp": 1, "source": {"ip": "10.0.0.1"}, "zeek": {"connection": {"history": "S"}}}
REFUSED = [
    (as_tar(tsv(1)), "tar archive"),
    (gzip.compress(as_tar(tsv(1))), "tar archive"),
    (as_zip(tsv(1)), "zip archive"),
    (gzip.compress(gzip.compress(tsv(1))), "packed with gzip"),
    (tsv(1).decode().encode("utf-16"), "UTF-16"),
    (header(without("uid")) + row(without("uid")), "no uid column"),
    (as_csv([without("id.resp_p")]), "no id.resp_p column"),
    (line(without("id.orig_h") | {"src_ip": "10.0.0.1"}), "no field named id.orig_h"),
    (line(without("ts") | {"_path": "conn"}), "no field named ts"),
    (b"Exported flows\n" + as_csv(FLOWS), "delete the lines above"),
    (line(ECS), "ECS"),
    (rows(1, 2), "no #fields header"),
    (tsv(*range(20, 0, -1)), "newest first"),
    (b"".join(line(flow(2 * (n % 3 == 0) - n)) for n in range(600)), "sort it oldest first"),
]


@pytest.mark.parametrize(("text", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_what_cannot_be_read_is_refused_by_its_cause(tmp_path, caplog, text, cause):
    log, eve = append(tmp_path / "logs/export", text), append(tmp_path / "eve.json", alerts(1))
    for path in (log, log.parent):
        with pytest.raises(UserError, match=cause):
            read(conn_logs, path)
        assert any(
            each.level == "problem" and cause in each.summary + each.fix
            for each in faults(path, eve, tmp_path)
        )
    caplog.clear()
    append(tmp_path / "logs/conn.log", tsv(5))
    assert Reader(log.parent, follow=False).numbers() == [5]
    assert cause in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"".join(line(flow(n, note="x" * 2000))[:1024] + b"\n" for n in NUMBERS), "cut off at 1,024 bytes"),
        (line(flow(ts="May 1")), "ts is missing or impossible"),
        (line(flow(ts=2**64)), "ts is missing or impossible"),
        (header() + row(flow(resp_p=70_000)), "id.resp_p is missing or impossible"),
        (as_csv([flow(ts="#VALUE!")]), "ts is missing or impossible"),
        (tsv(1) + b"a\tb\n" * 30, "do not have the 21 fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_says_why(tmp_path, caplog, text, cause):
    log = append(tmp_path / "conn.log", text)
    assert cause in read(conn_logs, log).bad_because
    assert cause in caplog.text
    [fault] = faults(log, append(tmp_path / "eve.json", alerts(1)), tmp_path)
    assert (fault.level, cause in fault.summary) == ("problem", True)


@pytest.mark.parametrize(
    ("open_logs", "text", "advice"),
    [
        (conn_logs, line({"_path": "weird", "ts": 1.5, "name": "odd"}), "fields of Zeek's conn log"),
        (eve_logs, alerts(1).replace(b'"alert":', b'"zeek_bridge":{},"alert":'), "fields of Suricata's"),
        (eve_flow_logs, alerts(1), "add `flow` to the types"),
    ],
)
def test_lines_that_give_no_records_are_not_passed_in_silence(tmp_path, caplog, open_logs, text, advice):
    read(open_logs, append(tmp_path / "log", text))
    assert advice in caplog.text


def test_a_log_that_only_begins_backwards_is_read(tmp_path):
    log = append(tmp_path / "conn.log", tsv(*range(100, 0, -1), *range(101, 400)))
    assert len(read(conn_logs, log).flows) == 399


def test_a_log_whose_connections_close_in_reverse_is_read(tmp_path):
    numbers = [first + late for first in range(1, 400, 6) for late in range(5, -1, -1)]
    assert len(read(conn_logs, append(tmp_path / "conn.log", tsv(*numbers))).flows) == len(numbers)


def test_a_companion_with_renamed_fields_is_passed_over_by_cause(tmp_path, caplog):
    append(tmp_path / "conn.log", tsv(1))
    append(tmp_path / "http.log", line(detail("http")).replace(b"id.orig_h", b"src_ip"))
    assert len(read(conn_logs, tmp_path).flows) == 1
    assert "named as Zeek's http log, but has no field named id.orig_h" in caplog.text


@pytest.mark.parametrize("indent", [None, 2])
def test_the_answer_to_a_search_is_refused_by_cause(tmp_path, indent):
    answer = {"took": 3, "hits": {"total": {"value": 1}, "hits": [{"_id": "a", "_source": flow(1)}]}}
    log = append(tmp_path / "found.json", json.dumps(answer, indent=indent).encode() + b"\n")
    with pytest.raises(UserError, match="a list inside one JSON object"):
        read(conn_logs, log)


def test_a_stream_that_runs_newest_first_is_refused(tmp_path, monkeypatch):
    with append(tmp_path / "eve.json", alerts(*range(20, 0, -1))).open() as piped:
        monkeypatch.setattr("sys.stdin", piped)
        with pytest.raises(UserError, match="standard input: its records run newest first"):
            read(eve_logs, "-")


def test_the_same_records_in_several_formats_are_read_once(tmp_path):
    for name, text in {
        "a.csv": as_csv(FLOWS),
        "b.json": b"".join(map(line, FLOWS)),
        "c.log": tsv(1, 2, 3),
    }.items():
        append(tmp_path / name, text)
    reader = Reader(tmp_path)
    assert reader.numbers() == NUMBERS
    (tmp_path / "c.log").unlink()
    assert reader.restart().numbers() == []


@pytest.mark.parametrize("pattern", ["conn.log", "."])
def test_tsv_after_copytruncate_keeps_its_header(tmp_path, pattern):
    live = append(tmp_path / "conn.log", tsv(1))
    reader = Reader(tmp_path / pattern)
    assert reader.numbers() == [1]
    (tmp_path / "conn.log.1").write_bytes(tsv(1, 2))
    live.write_bytes(rows(3))
    assert reader.numbers() == [2, 3]
    assert Reader(tmp_path, follow=False).numbers() == [1, 2, 3]
    (tmp_path / "conn.log.1").unlink()  # Zeek writes a header only when it starts, so all may be gone.
    live.write_bytes(rows(4))
    assert (reader.restart().numbers(), reader.bad_lines) == ([4], 0)


@pytest.mark.parametrize(
    ("pattern", "live", "archives"),
    [
        (
            "live/spool/logger-*/conn.log",
            "live/spool/logger-1",
            ["live/logs/2023-11-14/conn.22:00:00-23:00:00.log"],
        ),
        ("live/spool/logger-*/conn*.log", "live/spool/logger-1", ["live/logs/2023-11-14/conn.1.log.gz"]),
        (
            "var/spool/zeek/logger-1/conn.log",
            "var/spool/zeek/logger-1",
            [
                "var/logs/zeek/2023-11-14/conn.21:00:00-22:00:00.log.gz",
                "var/spool/zeek/log-queue/conn__2023-11-14-22-00-00__2023-11-14-23-00-00__.log",
            ],
        ),
    ],
    ids=["malcolm", "malcolm by glob", "zeek under systemd"],
)
def test_a_platforms_archives_are_found(tmp_path, pattern, live, archives):
    for number, archive in enumerate(archives):
        append(tmp_path / archive, tsv(number))
    append(tmp_path / live / "conn.log", tsv(len(archives)))
    assert Reader(tmp_path / pattern).numbers() == list(range(len(archives) + 1))


@pytest.mark.parametrize("pattern", ["logs", "logs/conn.log", "logs/conn*"])
def test_an_unreadable_folder_is_a_warning_and_a_retry(tmp_path, monkeypatch, caplog, pattern):
    live = append(tmp_path / "logs/conn.log", tsv(1))
    reader = Reader(tmp_path / pattern)
    assert reader.numbers() == [1]
    reader.source.close()

    def barred(call):
        def guarded(path, *rest, **options):
            if str(path).startswith(str(live.parent)) and (
                str(path) != str(live.parent) or call.__name__ == "scandir"
            ):
                raise PermissionError(13, "Permission denied")
            return call(path, *rest, **options)

        return guarded

    with monkeypatch.context() as patch:
        for name in ("stat", "lstat", "scandir"):
            patch.setattr(os, name, barred(getattr(os, name)))
        assert reader.restart().numbers() == []
    assert "Permission denied" in caplog.text
    append(live, rows(2))
    assert (reader.numbers(), reader.gaps) == ([2], 0)


def test_files_name_their_sensor(tmp_path):
    log = append(tmp_path / "conn.log", tsv(1))
    reader = Reader(f"{log}?sensor=a", f"{log}?sensor=b%20c", log, follow=False)
    assert sorted(FlowBatch.concat(list(reader.batches_now())).flows["sensor"]) == ["", "a", "b c"]
    assert reader.restart().numbers() == []
    with pytest.raises(UserError, match=r"end both --zeek and --eve with \?sensor=a"):
        logs_by_sensor([f"{log}?sensor=a"], ["eve.json"])


# The flows and alerts that each case's logs hold, or words of the message that they must bring.
SHARED_CASES = [
    ("absurd-first-time", "conn.log", 12),
    ("copytruncate-tsv", "first.log", 12),
    ("corelight-alerts", "logs", 12),
    ("corelight-alerts", "logs as eve", 3),
    ("csv", "conn.csv", 12),
    ("ecs", "conn.log", "ECS"),
    ("ecs", "flat.log", "ECS"),
    ("elasticsearch-source", "conn.log", 12),
    ("elasticsearch-source", "wrapped-eve.json as eve", 3),
    ("missing-uid-column", "conn.log", "no uid column"),
    ("newest-first", "conn.log.gz", "newest first"),
    ("newest-first", "eve.json.gz as eve", "newest first"),
    ("syslog-truncated", "eve.json as eve", "cut off at 1,024 bytes"),
    *(("tar-zip", name, "tar archive") for name in ("a.tar.gz", "b.tar.gz", "c.tar")),
    ("tar-zip", "a.zip", "zip archive"),
    ("wazuh-alerts", "eve.json as eve", 3),
    ("zstd-bzip2-xz-lz4", "logs", 60),
    ("zstd-bzip2-xz-lz4", "suricata as eve", 11),
]


@pytest.mark.parametrize(("case", "name", "expected"), SHARED_CASES)
def test_reported_cases(data, caplog, case, name, expected):
    path = data.parent / "cases" / case / name.removesuffix(" as eve")
    try:
        found = read(eve_logs, path).alerts if name.endswith(" as eve") else read(conn_logs, path).flows
    except UserError as error:
        found, message = (), str(error)
    else:
        message = caplog.text
    assert expected in message if isinstance(expected, str) else len(found) == expected
