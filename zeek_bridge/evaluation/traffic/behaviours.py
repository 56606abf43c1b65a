"""What hosts do, as data. Each attack has a benign neighbour, so that no single field gives it away."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from zeek_bridge.evaluation.traffic.dialects import BROWSER, MAIL_CLIENT, SERVICE, TUNNEL, UPDATER, Dialect
from zeek_bridge.logs.schema import ICMP, TCP, UDP


class Outcome(NamedTuple):
    """One way for a connection to go, as Zeek records it."""

    conn_state: str
    history: str | None
    orig_sends: bool  # Whether there is payload.
    resp_sends: bool
    orig_bare_packets: int  # Handshake, close and the like.
    resp_bare_packets: int
    linger_s: float  # From the last packet until Zeek writes the row.


OUTCOMES = {
    "closed": Outcome("SF", "ShADadFf", True, True, 4, 3, 5),
    "server closed": Outcome("SF", "ShADadfF", True, True, 4, 3, 5),
    "server first": Outcome("SF", "ShAdDaFf", True, True, 4, 3, 5),
    "lossy": Outcome("SF", "ShADadtTFf", True, True, 6, 5, 5),
    "aborted": Outcome("RSTO", "ShADadR", True, True, 3, 2, 5),
    "dropped": Outcome("RSTR", "ShADadr", True, True, 2, 3, 5),
    "left open": Outcome("S1", "ShADad", True, True, 2, 2, 300),
    "midstream": Outcome("OTH", "DadA", True, True, 1, 1, 300),
    "unanswered": Outcome("S0", "S", False, False, 1, 0, 5),
    "retried": Outcome("S0", "S", False, False, 3, 0, 5),
    "refused": Outcome("REJ", "Sr", False, False, 1, 1, 5),
    "half open": Outcome("RSTO", "ShR", False, False, 2, 1, 5),
    "looked up": Outcome("SF", "Dd", True, True, 0, 0, 10),
    "replied": Outcome("SF", "Dd", True, True, 0, 0, 60),
    "one way": Outcome("S0", "D", True, False, 0, 0, 60),
    "echoed": Outcome("OTH", None, True, True, 0, 0, 60),
}

# How often each outcome occurs, in any unit.
ORDINARY = {
    "closed": 55, "server closed": 22, "lossy": 6, "aborted": 8, "dropped": 3, "left open": 2,
    "midstream": 1, "unanswered": 1, "retried": 1, "refused": 1,
}  # fmt: skip
GREETED = {"server first": 88, "aborted": 5, "dropped": 4, "retried": 2, "refused": 1}
FAILING = {"unanswered": 35, "retried": 35, "refused": 30}
PROBING = {"unanswered": 70, "refused": 24, "half open": 6}
LOOKUP = {"looked up": 97, "one way": 3}
DATAGRAM = {"replied": 95, "one way": 5}


@dataclass(frozen=True)
class Spread:
    """A log-normal quantity."""

    median: float
    sigma: float


@dataclass(frozen=True)
class Behaviour:
    """A client acts in sessions: bursts of flows to one server and port, unless it sweeps them."""

    name: str
    ports: tuple[int, ...] | range
    service: str | None = None
    proto: int = TCP
    sent: Spread = Spread(500, 0.5)  # Payload bytes.
    received: Spread = Spread(500, 0.5)
    duration_s: Spread = Spread(0.3, 1.0)
    outcomes: Mapping[str, float] = field(default_factory=lambda: ORDINARY)
    burst: float = 1  # Mean flows in a session.
    gap_s: Spread = Spread(2, 1.5)  # Between them. A small sigma makes a beacon.
    sweeps: Literal["hosts", "ports"] | None = None
    office_hours: bool = False
    attack: bool = False
    dialect: Dialect = BROWSER


S = Spread

# fmt: off
WEB = Behaviour("web", (443,), "ssl", TCP, S(1400, .9), S(14_000, 1.8), S(3, 1.7), burst=4, office_hours=True)
PLAIN_WEB = Behaviour("plain-web", (80, 80, 80, 8080), "http", TCP, S(450, .7), S(2500, 1.9), S(.4, 1.4),
                      burst=2.5, office_hours=True)
QUIC = Behaviour("quic", (443,), "quic,ssl", UDP, S(4000, .9), S(25_000, 1.9), S(4, 1.6), DATAGRAM, 2,
                 office_hours=True)
DNS = Behaviour("dns", (53,), "dns", UDP, S(42, .25), S(120, .6), S(.015, 1.2), LOOKUP, 3, S(.5, 2),
                office_hours=True)
NTP = Behaviour("ntp", (123,), "ntp", UDP, S(48, 0), S(48, 0), S(.02, .5), DATAGRAM, gap_s=S(1024, .01),
                dialect=Dialect(("time.", "{digits:1}.pool.")))
MAIL = Behaviour("mail", (993,), "ssl", TCP, S(1800, 1), S(9000, 1.6), S(8, 1.5), burst=1.5, gap_s=S(60, 1),
                 office_hours=True, dialect=MAIL_CLIENT)
SMTP = Behaviour("smtp", (25, 587), "smtp", TCP, S(12_000, 1.7), S(520, .3), S(1.2, .9), GREETED, 1.5)
FILE_SHARE = Behaviour("file-share", (445,), "smb", TCP, S(7000, 1.8), S(30_000, 2.2), S(12, 1.6), burst=2,
                       gap_s=S(20, 1.5), office_hours=True)
UPDATES = Behaviour("updates", (80,), "http", TCP, S(600, .6), S(900_000, 2), S(6, 1.2), burst=5,
                    dialect=UPDATER)
BACKUP = Behaviour("backup", (443,), "ssl", TCP, S(3e6, 1.7), S(9000, .9), S(40, 1.2), burst=3,
                   gap_s=S(40, 1), dialect=SERVICE)
ADMIN_SSH = Behaviour("admin-ssh", (22,), "ssh", TCP, S(3800, 1.1), S(7000, 1.6), S(20, 1.9), GREETED, 2,
                      S(30, 1.3), office_hours=True)
TELEMETRY = Behaviour("telemetry", (443,), "ssl", TCP, S(900, .3), S(3800, .3), S(.4, .5), burst=4,
                      gap_s=S(300, .03), dialect=SERVICE)
HEALTH_CHECK = Behaviour("health-check", (80,), "http", TCP, S(140, .05), S(320, .1), S(.01, .6), burst=5,
                         gap_s=S(60, .005))
PING = Behaviour("ping", (0,), None, ICMP, S(56, 0), S(56, 0), S(.002, .8), {"echoed": 1}, gap_s=S(600, .002))
STALE_CLIENT = Behaviour("stale-client", (443, 445, 631, 5222, 8080, 9100), outcomes=FAILING, burst=5,
                         gap_s=S(15, .6))
INVENTORY = Behaviour("inventory", (161,), "snmp", UDP, S(90, .2), S(160, .6), S(.005, .8),
                      {"replied": 1, "one way": 1}, 20, S(.3, .5), "hosts")

# Services that a network takes up later.
VIDEO_CALL = Behaviour("video-call", (3478, 8801), None, UDP, S(4e6, 1.4), S(6e6, 1.4), S(500, .9), DATAGRAM,
                       2, office_hours=True)
MQTT = Behaviour("mqtt", (8883,), "ssl", TCP, S(700, .2), S(3000, .1), S(1, .4), burst=15,
                 gap_s=S(120, .02))
DNS_OVER_TLS = Behaviour("dns-over-tls", (853,), "ssl", TCP, S(750, .4), S(4200, .3), S(9, .7), burst=3)
DATABASE = Behaviour("database", (5432,), "postgresql", TCP, S(900, 1), S(5000, 1.9), S(.08, 1.3), burst=12)
PEER_SYNC = Behaviour("peer-sync", (7680,), None, TCP, S(300, 1), S(40_000, 2.4), S(4, 1.3),
                      {"closed": 5, "retried": 4, "refused": 1}, 8, S(3, 1), "hosts")

SSH_GUESSING = Behaviour("ssh-guessing", (22,), "ssh", TCP, S(1500, .3), S(2600, .25), S(3.5, .5), GREETED,
                         18,
                         S(5, .5), attack=True)
SERVICE_SCAN = Behaviour("service-scan", (22, 23, 445, 1433, 3389, 8080), outcomes=PROBING, burst=20,
                         gap_s=S(.2, 1), sweeps="hosts", attack=True)
PORT_SCAN = Behaviour("port-scan", range(1, 10_000), outcomes=PROBING, burst=60, gap_s=S(.02, 1),
                      sweeps="ports", attack=True)
HTTP_BEACON = Behaviour("http-beacon", (80,), "http", TCP, S(310, .12), S(190, .3), S(.25, .5), burst=15,
                        gap_s=S(60, .1), attack=True,
                        dialect=Dialect(agents=("Mozilla/4.0",), method="POST", paths=("/{word}/poll.php",)))
TLS_BEACON = Behaviour("tls-beacon", (443,), "ssl", TCP, S(1050, .15), S(2100, .25), S(.6, .5), burst=20,
                       gap_s=S(180, .15), attack=True)
SMB_WORM = Behaviour("smb-worm", (445,), "smb", TCP, S(4200, .4), S(600, .4), S(1.5, .6),
                     {"retried": 55, "refused": 25, "aborted": 20}, 30, S(.8, .7), "hosts", attack=True)
EXFILTRATION = Behaviour("exfiltration", (443,), "ssl", TCP, S(1e6, .35), S(5200, .3), S(9, .6), burst=10,
                         gap_s=S(25, .3), attack=True, dialect=Dialect(is_named=False))
DNS_TUNNEL = Behaviour("dns-tunnel", (53,), "dns", UDP, S(170, .25), S(260, .4), S(.12, .6), LOOKUP, 35,
                       S(1, .6), attack=True, dialect=TUNNEL)
WEB_EXPLOIT = Behaviour("web-exploit", (80, 8080), "http", TCP, S(800, .7), S(480, .5), S(.15, .7), burst=12,
                        gap_s=S(.6, .8), attack=True)
RDP_GUESSING = Behaviour("rdp-guessing", (3389,), "rdp,ssl", TCP, S(1300, .15), S(1650, .1), S(1.6, .5),
                         {"aborted": 8, "dropped": 2}, 20, S(8, .5), attack=True)
SPAM = Behaviour("spam", (25,), "smtp", TCP, S(3200, .4), S(430, .4), S(2.5, .7),
                 {"server first": 5, "retried": 3, "refused": 2}, 20, S(3, 1), "hosts", attack=True)
MINER = Behaviour("miner", (3333, 14444), None, TCP, S(6000, .7), S(19_000, .7), S(280, .5), burst=8,
                  gap_s=S(330, .3), attack=True)
BACKDOOR = Behaviour("backdoor", (4782,), None, TCP, S(21_000, .2), S(96, .15), S(22, .2),
                     {"dropped": 93, "left open": 4, "retried": 3}, 20, S(480, .04), attack=True)
FLOOD = Behaviour("flood", (80,), outcomes={"unanswered": 9, "half open": 1}, burst=200, gap_s=S(.005, 1),
                  attack=True)
# fmt: on
