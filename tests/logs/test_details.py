"""The dns, ssl, http and x509 logs: their values, and when they are delivered."""

import gzip
import json
import os

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.logs.reading import Reader, append
from tests.logs.samples import DETAILS, START, detail, detail_log, flow, header, line, row, rows, tsv
from zeek_bridge.errors import UserError
from zeek_bridge.logs import sources
from zeek_bridge.logs.parse.conn import ConnParser, conform_details
from zeek_bridge.logs.schema import ALERTS, Details, FlowBatch
from zeek_bridge.logs.tail.follower import Follower

OF_FLOW = ("", START + 0.25, "C0", "10.0.0.1", 40000, "192.0.2.7", 443)
EXPECTED = {
    "dns": (*OF_FLOW, "www.example.org", "A", "NOERROR", "edge.example.net,192.0.2.7"),
    "ssl": (*OF_FLOW, "TLSv12", "TLS_X", "x25519", "example.org", "h2", False, True, "aa11", *[None] * 4),
    "http": (*OF_FLOW, "GET", "example.org", "/find?user=", True, "curl/8", 0, 512, 200, "text/html"),
    "x509": ("", START + 0.25, "aa11", "CN=example.org,O=Example\\, Inc", "CN=CA", 1.6e9, 1.8e9),
}
FORMS = {
    "tsv": lambda log, record: header(record, log) + row(record),
    "tsv without a path": lambda log, record: header(record, "") + row(record),
    "json": lambda log, record: line(record),
    "spaced json": lambda log, record: json.dumps(record).encode(),
    "indented json": lambda log, record: json.dumps(record, indent=2).encode(),
    "tagged": lambda log, record: line({log: record}),
    "with a path": lambda log, record: line({"_path": log} | record),
    "underscores": lambda log, record: line({key.replace(".", "_"): value for key, value in record.items()}),
}
both_formats = pytest.mark.parametrize("form", ["tsv", "json"])


def parsed(log, form="tsv", **changes):
    return ConnParser().parse(FORMS[form](log, detail(log, **changes))).details.by_log()[log]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("log", DETAILS)
def test_every_form_gives_the_same_row(log, form):
    batch = ConnParser().parse(FORMS[form](log, detail(log)))
    assert (batch.records_read(), batch.bad_lines) == ({log: 1}, 0)
    assert batch.details.by_log()[log].rows() == [EXPECTED[log]]
    assert batch.details.by_log()[log].schema == Details().by_log()[log].schema


@pytest.mark.parametrize("log", DETAILS)
def test_a_users_frame_gives_the_same_row(log):
    details = conform_details({log: pl.DataFrame([detail(log)])})
    assert details.by_log()[log].rows() == [EXPECTED[log]]
    assert_frame_equal(conform_details(details.by_log()).by_log()[log], details.by_log()[log])


@pytest.mark.parametrize(
    ("frames", "message"),
    [({"ssh": pl.DataFrame()}, "the choices are dns"), ({"dns": pl.DataFrame({"ts": [1]})}, "have no uid")],
)
def test_unusable_frames_are_refused(frames, message):
    with pytest.raises(UserError, match=message):
        conform_details(frames)


@both_formats
def test_the_layout_before_zeek_4_1(form):
    ssl = {key: value for key, value in detail("ssl").items() if key != "cert_chain_fps"}
    ssl |= {"cert_chain_fuids": ["Fa", "Fb"], "subject": "CN=a", "issuer": "CN=b", "ja3": "3", "ja4": "4"}
    x509 = {"id" if key == "fingerprint" else key: value for key, value in detail("x509").items()}
    details = ConnParser().parse(FORMS[form]("ssl", ssl), FORMS[form]("x509", x509 | {"id": "Fa"})).details
    assert details.ssl.row(0)[-5:] == ("Fa", "CN=a", "CN=b", "3", "4")
    assert details.x509["certificate"].to_list() == ["Fa"]


@both_formats
@pytest.mark.parametrize(
    ("method", "host", "uri", "expected"),
    [
        ("GET", "A.example:8080", "/", ("a.example", "/")),
        ("GET", "[2001:db8::1]:80", "/a=b/c", ("2001:db8::1", "/a=b/c")),
        ("GET", "me:SECRET@a.example", None, ("a.example", None)),
        ("GET", None, "/?a=SECRET&b=SECRET=?SECRET&c=", (None, "/?a=&b=&c=")),
        ("GET", None, "/?SECRET", (None, "/?")),
        ("GET", None, "/?a=1&SECRET&b=2&SECRET", (None, "/?a=&b=")),
        ("GET", None, f"/?{'SECRET' * 7}==", (None, "/?")),
        ("GET", None, "/a;jsessionid=SECRET/b?c=SECRET;d=SECRET#SECRET", (None, "/a;jsessionid=/b?c=")),
        (
            "GET",
            "proxy",
            "http://me:SECRET@B.example:81/a?b=SECRET",
            ("b.example", "http://B.example:81/a?b="),
        ),
        ("GET", "a.example", "/to/http://b.example/c@d", ("a.example", "/to/http://b.example/c@d")),
        ("CONNECT", None, "me:SECRET@b.example:443", ("b.example", "b.example:443")),
        ("OPTIONS", "a.example", "*", ("a.example", "*")),
        ("GET", None, "/" + "a" * 5000 + "?b=SECRET", (None, "/" + "a" * 1023)),
    ],
)
def test_requests_keep_no_secrets(form, method, host, uri, expected):
    assert parsed("http", form, method=method, host=host, uri=uri).select("host", "uri").row(0) == expected


@both_formats
def test_a_bad_request_is_not_quoted_whole(form, caplog):
    assert parsed("http", form, ts="never").is_empty()
    assert "1 bad line(s)" in caplog.text
    assert "SECRET" not in caplog.text


def test_a_row_cannot_pass_for_a_header():
    record = detail("dns", query="ts", answers=["uid"])
    assert len(ConnParser().parse(header(record, "dns"), row(record), row(record)).details.dns) == 2


@both_formats
def test_lists(form):
    assert parsed("dns", form, answers=[])["answers"].to_list() == [None]
    assert parsed("dns", form, answers=['TXT "a"'])["answers"].to_list() == ['txt "a"']
    many = parsed("dns", form, answers=["192.0.2.177"] * 500)["answers"].item()
    assert set(many.split(",")) == {"192.0.2.177"}


@pytest.mark.parametrize("form", ["tsv", "json", "tagged", "with a path"])
def test_several_logs_in_one_stream(tmp_path, form):
    sip = detail("http") | {"call_id": "a"}
    records = [
        *((log, detail(log)) for log in DETAILS),
        ("sip", sip),
        ("conn", flow()),
        ("ssl", detail("ssl")),
    ]
    batch = ConnParser().parse(b"".join(FORMS[form](log, record) for log, record in records))
    assert (batch.records_read(), batch.bad_lines) == (
        {"conn": 1, "dns": 1, "ssl": 2, "http": 1, "x509": 1},
        0,
    )


def hit(sources, **changes):
    seen = {"seen.indicator": "a.example/b?c=SECRET", "seen.indicator_type": "Intel::URL"}
    return (
        dict(list(flow().items())[:6]) | seen | {"seen.where": "HTTP::IN_URL", "sources": sources} | changes
    )


@both_formats
def test_intel_hits_are_alerts_unless_only_we_listed_them(form):
    look_up = hit(["b"], **{"seen.where": "DNS::IN_REQUEST"})
    hits = [hit(["a"]), hit(["zeek-bridge"]), hit(["zeek-bridge", "a"]), look_up]
    batch = ConnParser().parse(*(FORMS[form]("intel", each) for each in hits))
    assert (batch.records_read(), batch.bad_lines, batch.alerts.schema) == ({"intel": 3}, 0, ALERTS)
    first, second, third = batch.alerts.to_dicts()
    assert first == second
    assert (first["src_ip"], first["dest_port"], first["proto"], third["proto"]) == ("10.0.0.1", 443, 6, 17)
    assert first["signature_id"] != third["signature_id"]
    assert {"source=a", "indicator=a.example/b?c=", "where=HTTP::IN_URL"} < set(first["metadata"])


@pytest.mark.parametrize(
    ("where", "proto", "together", "apart"),
    [
        ("SSL::IN_SERVER_NAME", "udp", [17], [6, 17]),
        ("DNS::IN_REQUEST", "tcp", [6], [17, 6]),
        ("SSL::IN_SERVER_NAME", "tcp", [6], [6]),
    ],
)
def test_an_intel_hit_takes_the_protocol_of_its_flow(where, proto, together, apart):
    seen, own = line(hit(["a"], **{"seen.where": where})), line(flow(proto=proto))
    other = line(flow(proto=proto, resp_h="192.0.2.8"))
    assert ConnParser().parse(seen, own).alerts["proto"].to_list() == together
    parser = ConnParser()
    alerts = FlowBatch.concat([parser.parse(block) for block in (seen, other, own, own)]).alerts
    assert (alerts["proto"].to_list(), alerts.schema) == (apart, ALERTS)


@both_formats
@pytest.mark.parametrize("seen", [{"client_initial_dcid": "a", "server_name": "b"}, {"server_scid": "a"}])
def test_the_quic_log_passes_for_no_other(tmp_path, caplog, form, seen):
    quic = dict(list(flow().items())[:6]) | seen | {"history": "IS"}
    append(tmp_path / "quic.log", FORMS[form]("quic", quic))
    append(tmp_path / "conn.log", tsv(1))
    assert (counts(Reader(tmp_path, follow=False)), caplog.text) == ({"conn": 1}, "")


def test_an_ssl_log_with_few_fields_is_known(tmp_path):
    append(tmp_path / "ssl.log", line(dict(list(flow().items())[:6]) | {"server_name": "a"}))
    assert counts(Reader(append(tmp_path / "conn.log", tsv(1)), follow=False)) == {"conn": 1, "ssl": 1}


def counts(reader):
    batches = list(reader.batches_now())
    return FlowBatch.concat(batches).records_read() if batches else {}


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("pattern", [".", "conn.log", "conn.*", "*.log*"])
def test_details_are_found_beside_the_conn_log_and_read_once(tmp_path, pattern, follow):
    append(tmp_path / "conn.log", tsv(1))
    append(tmp_path / "dns.log", detail_log("dns", 1, 2))
    append(tmp_path / "ssl.log.gz", gzip.compress(line(detail("ssl"))))
    reader = Reader(tmp_path / pattern, follow=follow)
    assert counts(reader) == {"conn": 1, "dns": 2, "ssl": 1}
    append(tmp_path / "dns.log", row(detail("dns", 3)))
    assert (counts(reader.restart()), counts(reader.restart())) == ({"dns": 1}, {})


def test_an_archive_brings_only_the_details_of_its_hour(tmp_path):
    conn = append(tmp_path / "conn.13:00:00-14:00:00.log.gz", gzip.compress(tsv(1)))
    append(tmp_path / "dns.13:00:07-14:00:00.log.gz", gzip.compress(detail_log("dns", 1)))
    append(tmp_path / "dns.14:00:00-15:00:00.log.gz", gzip.compress(detail_log("dns", 2, 3)))
    assert counts(Reader(conn, follow=False)) == {"conn": 1, "dns": 1}


def test_details_archived_during_downtime_are_read(tmp_path):
    live = append(tmp_path / "current/dns.log", detail_log("dns", 1))
    reader = Reader(append(tmp_path / "current/conn.log", tsv(1)))
    assert counts(reader) == {"conn": 1, "dns": 1}
    append(tmp_path / "2023-11-14/dns.22:00:00-23:00:00.log.gz", gzip.compress(detail_log("dns", 1, 2, 3)))
    live.unlink()
    assert (counts(reader.restart()), reader.gaps) == ({"dns": 2}, 0)


def test_positions_from_before_details_were_read_stay_valid_and_skip_old_archives(tmp_path):
    reader = Reader(append(tmp_path / "conn.log", tsv(1)))
    assert counts(reader) == {"conn": 1}
    reader.positions = {key: value for key, value in reader.positions.items() if "offset" in value}
    os.utime(append(tmp_path / "dns.log.1", detail_log("dns", -200_000)), (0, START - 200_000))
    append(tmp_path / "dns.log", detail_log("dns", 1, 2))
    assert (counts(reader.restart()), counts(reader.restart())) == ({"dns": 2}, {})


@pytest.mark.parametrize("restarts", [False, True])
def test_details_come_no_later_than_their_flows_and_not_long_before(tmp_path, monkeypatch, restarts):
    monkeypatch.setitem(Follower.__init__.__kwdefaults__, "block_bytes", 4000)
    monkeypatch.setattr(sources, "DETAIL_BLOCKS", 2)
    append(tmp_path / "conn.log", header() + rows(*range(1000, 3000, 10)))
    append(tmp_path / "dns.log", detail_log("dns", *range(0, 4000, 4)))
    reader, flows, looked_up = Reader(tmp_path, follow=False), [], []
    while batch := reader.source.read():
        reader.commit(batch)
        looked_up += batch.details.dns["ts"].to_list()
        flows += batch.flows["ts"].to_list()
        if len(batch.flows):
            assert flows[-1] + 1.5 <= looked_up[-1] <= flows[-1] + 400
        if restarts:
            reader.restart()
    assert (len(flows), len(set(flows)), len(looked_up), len(set(looked_up))) == (200, 200, 1000, 1000)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("emotet", {"intel", "conn", "dns", "ssl", "http", "x509"}),
        ("lokibot", {"conn", "dns", "http"}),
        ("proxy-beacon", {"conn", "dns", "ssl", "http", "x509"}),
    ],
)
def test_real_logs_are_read_whole(data, name, expected):
    def records(log):
        [path] = (data / "all-logs" / name / "zeek").glob(f"{log}.log*")
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return sum(not each.startswith(b"#") for each in text.splitlines())

    reader = Reader(data / "all-logs" / name / "zeek", follow=False)
    assert (counts(reader), reader.bad_lines) == ({log: records(log) for log in expected}, 0)
