"""Suricata alone: EVE's own events as flows and details."""

import polars as pl
import pytest

from tests.logs.samples import START, alert, event, line
from zeek_bridge.logs.parse.eve_flows import EveFlowParser
from zeek_bridge.logs.schema import FLOWS, Details, FlowBatch
from zeek_bridge.logs.sources import conn_logs, eve_flow_logs, flow_logs
from zeek_bridge.service.match import match_logs
from zeek_bridge.settings import Settings

OF_FLOW = ("", START + 0.25, "S7", "10.0.0.1", 40000, "192.0.2.7", 443)
COUNTS = {"pkts_toserver": 5, "pkts_toclient": 4, "bytes_toserver": 370, "bytes_toclient": 2216}
TIMES = {"start": "2023-11-14T22:13:20.250000+0000", "end": "2023-11-14T23:13:21.750000+0100"}
ASKED = {"rrname": "Example.org", "rrtype": "A"}
RECORDS = [{"rrtype": "CNAME", "rdata": "b.example"}, {"rrtype": "A", "rdata": "192.0.2.9"}]
FULL_IPV6 = "2001:0db8:0000:0000:0000:0000:0000:000a"
GROUPED = {"A": ["192.0.2.9"], "CNAME": ["b.example"]}


def ended(client="1b", server="1b", **fields):
    tcp = {"tcp_flags_ts": client, "tcp_flags_tc": server}
    return event(90, **{"flow_id": 7, "app_proto": "tls", "flow": COUNTS | TIMES, "tcp": tcp} | fields)


def dns(number=0, flow_id=7, **fields):
    return event(number, "dns", flow_id=flow_id, dest_port=53, proto="UDP", dns={"id": 1} | fields)


def parsed(*events):
    batch = EveFlowParser().parse(b"".join(map(line, events)))
    assert batch.flows.schema == FLOWS
    assert all(rows.schema == Details().by_log()[log].schema for log, rows in batch.details.by_log().items())
    return batch


def test_a_flow_comes_with_its_alert():
    batch = parsed(alert(3), ended())
    sizes = (5, 300, 4, 2160, None)
    assert batch.flows.rows() == [(*OF_FLOW, 6, "ssl", 1.5, 100, 2000, "SF", None, None, "ShADadFf", *sizes)]
    assert (batch.alerts["signature_id"].to_list(), batch.bad_lines) == ([3], 0)


@pytest.mark.parametrize(
    ("client", "server", "expected"),
    [
        ("02", "00", ("S0", "S", 0)),
        ("02", "14", ("REJ", "Sr", 0)),
        ("1e", "1a", ("RSTO", "ShADadR", 100)),
        ("1a", "1e", ("RSTR", "ShADadr", 100)),
        ("12", "12", ("S1", "ShA", 0)),
        ("18", "10", ("OTH", "ADa", 100)),
    ],
)
def test_tcp_states_are_zeeks(client, server, expected):
    assert (
        parsed(ended(client, server)).flows.select("conn_state", "history", "orig_bytes").row(0) == expected
    )


def test_other_protocols():
    ping = ended(proto="ICMP", icmp_type=8, icmp_code=0, tcp=None, app_proto=None)
    flows = parsed(ended(proto="UDP", tcp=None, app_proto="failed", vlan=[4]), ping).flows
    assert flows.select("proto", "orig_p", "resp_p", "conn_state", "service", "vlan").rows() == [
        (17, 40000, 443, "SF", None, 4),
        (1, 8, 0, "OTH", None, None),
    ]


def test_a_servers_stray_packet_keeps_it_the_server():
    stray = ended("14", "00", src_ip="192.0.2.7", src_port=443, dest_ip="10.0.0.1", dest_port=40000)
    assert parsed(stray).flows.select("resp_h", "resp_p", "resp_pkts").row(0) == ("192.0.2.7", 443, 5)


def test_a_flow_without_its_start_is_bad():
    batch = parsed(ended(flow=COUNTS))
    assert (len(batch.flows), batch.bad_lines) == (0, 1)
    assert "flow.start" in batch.bad_because


FROM_SERVER = {"src_ip": "192.0.2.7", "src_port": 53, "dest_ip": "10.0.0.1", "dest_port": 40000}
REPLIES = {
    "version 2": dns(type="answer", rcode="NOERROR", answers=RECORDS, grouped=GROUPED, **ASKED),
    "detailed only": dns(type="answer", rcode="NOERROR", answers=RECORDS, **ASKED),
    "version 3": dns(type="response", rcode="NOERROR", queries=[ASKED], grouped=GROUPED) | FROM_SERVER,
}


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_a_question_and_its_reply_are_one_look_up_even_in_two_batches(reply):
    parser = EveFlowParser()
    batches = [parser.parse(line(each)) for each in (dns(type="query", **ASKED), reply, ended())]
    expected = (*OF_FLOW[:-1], 53, "example.org", "A", "NOERROR", "b.example,192.0.2.9")
    assert FlowBatch.concat(batches).details.dns.rows() == [expected]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (
            {"grouped": {"CNAME": ["b"], "AAAA": [FULL_IPV6, FULL_IPV6[:-1] + "b"]}},
            "b,2001:db8::a,2001:db8::b",
        ),
        ({"answers": [{"rrtype": "AAAA", "rdata": FULL_IPV6}]}, "2001:db8::a"),
        ({"grouped": {"TXT": ["a:b"]}}, "a:b"),
    ],
)
def test_answers_spell_addresses_as_flows_do(answers, expected):
    assert parsed(dns(type="answer", **ASKED, **answers)).details.dns["answers"].item() == expected


@pytest.mark.parametrize(("source", "destination"), [(40000, 80), (40000, 53), (53, 40000), (5300, 40000)])
def test_a_reply_belongs_to_the_client_whichever_end_comes_first(source, destination):
    reply = dns(type="response", queries=[ASKED]) | {"src_port": source, "dest_port": destination}
    assert parsed(reply).details.dns["orig_p"].item() == 40000


@pytest.mark.parametrize("later", [ended(), event(11, "stats")])
def test_a_question_without_a_reply_is_given_up(later):
    parser = EveFlowParser()
    assert parser.parse(line(dns(type="request", queries=[ASKED], rcode="NOERROR"))).details.dns.is_empty()
    assert parser.parse(line(later)).details.dns.select("query", "rcode").rows() == [("example.org", None)]


def test_a_handshake_and_its_certificate():
    names = {"subject": "C=US, O=Example, Inc, CN=a", "issuerdn": "CN=b", "fingerprint": "aa:11"}
    tls = {"sni": "A.example", "version": "TLS 1.2", "ja3": {"hash": "3"}, "ja4": "4", "server_alpns": ["h2"]}
    dates = {"notbefore": "2020-09-13T12:26:40", "notafter": "2027-01-15T08:00:00"}
    details = parsed(event(0, "tls", flow_id=7, tls=names | tls | dates)).details
    certificate = ("aa11", "CN=a,O=Example\\, Inc,C=US", "CN=b")
    assert details.ssl.rows() == [
        (*OF_FLOW, "TLSv12", None, None, "a.example", "h2", False, None, *certificate, "3", "4")
    ]
    assert details.x509.rows() == [("", START + 0.25, *certificate, 1.6e9, 1.8e9)]


def test_a_request_counts_once_and_keeps_no_secrets():
    http = {"hostname": "a.example", "url": "/?a=SECRET", "http_method": "GET", "status": 200, "length": 5}
    batch = parsed(*(event(0, kind, flow_id=7, http=http) for kind in ("http", "fileinfo")), alert(http=http))
    assert batch.details.http.rows() == [
        (*OF_FLOW, "GET", "a.example", "/?a=", False, None, None, 5, 200, None)
    ]


def test_http_2_gives_its_requests_and_not_its_settings():
    def listed(headers):
        return [{"name": name, "value": value} for name, value in headers.items()]

    request = {"url": "/a", "http_method": "GET", "status": 200} | {
        "request_headers": listed({":path": "/a", ":authority": "A.example:81", "referer": "http://b/"}),
        "response_headers": listed({"content-type": "text/html; charset=utf-8"}),
    }
    settings = {"version": "2", "http2": {"stream_id": 0}}
    batch = parsed(*(event(0, "http", flow_id=7, http=http) for http in (settings, request)))
    assert batch.details.http.rows() == [
        (*OF_FLOW, "GET", "a.example", "/a", True, None, None, None, 200, "text/html")
    ]


def test_a_quic_handshake_is_the_clients_hello_with_or_without_a_name():
    packets = [{"sni": "a.example"}, {"ja3": {"hash": "3"}}, {"ja3s": {"hash": "5"}}, {"version": "1"}]
    ssl = parsed(*(event(0, "quic", flow_id=7, quic=quic) for quic in packets)).details.ssl
    assert ssl.select("server_name", "ja3").rows() == [("a.example", None), (None, "3")]


@pytest.mark.parametrize("capture", ["emotet", "lokibot", "trickbot"])
def test_both_sensors_see_the_same_destinations_and_names(data, capture):
    folder = data / "all-logs" / capture
    zeek, suricata = (
        FlowBatch.concat(list(iter(logs([str(folder / name)], {}, follow=False).read, None)))
        for logs, name in [(conn_logs, "zeek"), (eve_flow_logs, "eve.json")]
    )

    def seen(batch):
        dns, ssl, http, x509 = batch.details.by_log().values()
        # Zeek also logs a question that is repeated, and reads NetBIOS and multicast names as DNS.
        dns, opened = dns.drop_nulls("rcode"), batch.flows.filter(pl.col("proto").is_in([6, 17]))
        answers = dns.filter(pl.col("qtype").is_in(["A", "AAAA"]), resp_p=53).select(
            "query", pl.col("answers").str.split(",").list.sort()
        )
        certificates = x509.filter(pl.col("certificate").is_in(ssl["certificate"].implode()))
        return {
            "destinations": set(opened.select("orig_h", "resp_h", "resp_p", "proto").rows()),
            "look-ups": set(dns.filter(resp_p=53).select("orig_h", "query", "qtype", "rcode").rows()),
            "answers": set(answers.with_columns(pl.col("answers").list.join(",")).rows()),
            "handshakes": set(ssl.select("orig_p", "resp_h", "server_name", "version").rows()),
            "certificates": set(certificates.select("subject", "issuer", "not_before", "not_after").rows()),
            "requests": set(http.select("orig_p", "method", "host", "uri", "user_agent").rows()),
        }

    theirs, ours = seen(zeek), seen(suricata)
    assert {name: ours[name] ^ theirs[name] for name in ours} == {name: set() for name in ours}
    assert suricata.bad_lines == 0
    assert theirs["destinations"]


@pytest.mark.parametrize("capture", ["emotet", "lokibot", "trickbot"])
def test_both_sensors_flows_get_the_same_labels(data, capture):
    folder = data / "all-logs" / capture

    def labelled(zeek):
        settings = Settings(zeek=zeek, eve=[str(folder / "eve.json")])
        flows = FlowBatch.concat(list(iter(flow_logs(zeek, settings.eve, follow=False).read, None))).flows
        alerts = pl.concat(match_logs(settings)[0]).select("signature_id", "uid")
        return set(
            alerts.join(flows, "uid").select("signature_id", "orig_h", "orig_p", "resp_h", "resp_p").rows()
        )

    assert labelled([]) == labelled([str(folder / "zeek")]) != set()
