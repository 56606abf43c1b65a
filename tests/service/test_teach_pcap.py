"""`teach` on a generated pcap, through the real Suricata."""

import hashlib
import os
import struct
from ipaddress import IPv4Address

import pytest

from tests.service.infections import infection, office, sandbox_run
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import write_logs
from zeek_bridge.evaluation.traffic.software import FAMILIES
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.incidents import list_incidents

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("suricata")]

CLIENT, SERVER, VICTIM = "192.168.56.7", "198.51.100.77", "10.0.0.15"
FIN, SYN, ACK = 1, 2, 16
AGENT = FAMILIES["Gatewren"].beacon.dialect.agents[0]
RULE = 'alert http any any -> any any (msg:"LOCAL MALWARE Gatewren"; {}; sid:1000123;)\n'


def connection(port, request, reply):
    """Ethernet frames, without checksums."""
    ends, sent = [(IPv4Address(CLIENT).packed, port), (IPv4Address(SERVER).packed, 80)], [1000, 5000]
    steps = [(0, SYN, b""), (1, SYN | ACK, b""), (0, ACK, b""), (0, ACK, request), (1, ACK, reply)]
    for side, flags, data in [*steps, (0, FIN | ACK, b""), (1, FIN | ACK, b""), (0, ACK, b"")]:
        (source, source_port), (target, target_port) = ends[side], ends[1 - side]
        acked = sent[1 - side] if flags & ACK else 0
        tcp = struct.pack("!HHIIBBHI", source_port, target_port, sent[side], acked, 5 << 4, flags, 65535, 0)
        ip = struct.pack("!BBHIBBH4s4s", 0x45, 0, 40 + len(data), 0, 64, 6, 0, source, target)
        sent[side] += len(data) + bool(flags & (SYN | FIN))
        yield bytes(12) + b"\x08\x00" + ip + tcp + data


@pytest.fixture
def pcap(tmp_path):
    request = f"POST /desk/relay.php HTTP/1.1\r\nHost: lure.example\r\nUser-Agent: {AGENT}\r\n"
    reply = "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n"
    messages = [f"{head}Content-Length: 50\r\n\r\n{'x' * 50}".encode() for head in (request, reply)]
    packets = (
        struct.pack("<IIII", 1_600_000_000 + 60 * call, 1000 * number, len(frame), len(frame)) + frame
        for call in range(3)
        for number, frame in enumerate(connection(50_000 + call, *messages))
    )
    header = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
    (file := tmp_path / "wren.pcap").write_bytes(header + b"".join(packets))
    return file


@pytest.fixture
def rules(tmp_path):
    def write(options='http.uri; content:"/relay.php"', name="my.rules"):
        (file := tmp_path / name).parent.mkdir(exist_ok=True)
        file.write_text(RULE.format(options))
        return file

    return write


def test_a_pcap_teaches_a_site_to_find_the_family_on_other_servers(tmp_path, pcap, rules, command):
    [capture] = command("teach", pcap, "--rules", rules())["captures"]
    assert (capture["flows_read"], capture["labels"], capture["lessons"]) == (3, 3, 1)
    assert command("teach", pcap, "--rules", rules())["lessons_new"] == 0

    logs = write_logs(office(infection("Gatewren", VICTIM, "100.90.1.1", 15)), tmp_path / "site")
    command("replay", "--zeek", logs.zeek)
    with StateFolder(tmp_path / "state") as folder:
        [incident] = list_incidents(folder.db)
    likes = {to.finding.like.capture for to in incident.destinations if to.finding.like}
    assert (incident.orig_h, likes) == (VICTIM, {"wren"})


def test_a_pcap_that_no_rule_hits_changes_nothing(tmp_path, pcap, rules, command):
    report = command("teach", pcap, "--rules", rules('http.uri; content:"/other"'))
    assert (report["captures"][0]["alerts_read"], report["model_version"]) == (0, None)
    assert not (tmp_path / "state").exists()


def test_each_rule_file_finds_the_data_file_beside_it(tmp_path, pcap, rules, command):
    (first := tmp_path / "first.rules").write_text('alert tcp any any -> any 1 (msg:"None"; sid:1;)\n')
    second = rules("ip.dst; dataset:isset,bad,type ipv4,load bad.lst", "feed [1]/feed.rules")
    second.with_name("bad.lst").write_text(f"{SERVER}\n")
    assert command("teach", pcap, "--rules", first, "--rules", second)["lessons_new"] == 1


def test_a_list_of_file_hashes_is_found_beside_the_rules(pcap, rules, command):
    file = rules("filemd5:bad.md5")
    file.with_name("bad.md5").write_text(hashlib.md5(b"x" * 50).hexdigest() + "\n")
    assert command("teach", pcap, "--rules", file)["lessons_new"] == 1


@pytest.fixture
def zeek(tmp_path, monkeypatch):
    """A shell script in Zeek's place."""

    def install(script):
        (program := tmp_path / "bin/zeek").parent.mkdir()
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)

    return install


def test_the_flows_are_zeeks_where_it_is_installed(tmp_path, pcap, rules, zeek, command):
    conn = sandbox_run(tmp_path / "run") / "conn.log"
    zeek(f'test "$3" = "{pcap}" && cp "{conn}" .')
    [capture] = command("teach", pcap, "--rules", rules())["captures"]
    rows = sum(not line.startswith("#") for line in conn.read_text().splitlines())
    assert (capture["flows_read"], capture["alerts_read"]) == (rows, 3)


def test_zeeks_failure_is_named(pcap, rules, zeek, command):
    zeek("echo truncated dump file >&2; exit 1")
    with pytest.raises(UserError, match=r"Zeek could not read .*truncated dump"):
        command("teach", pcap, "--rules", rules())
