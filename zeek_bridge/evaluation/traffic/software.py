"""Programs that talk to servers of their own: ordinary ones that look odd, and invented malware."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from typing import NamedTuple

from zeek_bridge.evaluation.traffic import behaviours as do
from zeek_bridge.evaluation.traffic.behaviours import GREETED, Behaviour, Spread
from zeek_bridge.evaluation.traffic.dialects import (
    BROWSER,
    MAIL_CLIENT,
    SERVICE,
    TLS_12,
    TLS_13,
    Dialect,
    filled_in,
)
from zeek_bridge.evaluation.traffic.hosts import INTERNET, Hosts
from zeek_bridge.evaluation.traffic.streams import DAY, HOUR, Signature, Stream
from zeek_bridge.logs.schema import TCP

S = Spread
LATE_SHARE = 0.3  # Of ordinary programs are installed while the world runs.
_STEADY = {"closed": 3, "server closed": 1}


def _http(name: str, sent: Spread, received: Spread, gap_s: Spread, dialect: Dialect) -> Behaviour:
    return Behaviour(
        name, (80,), "http", TCP, sent, received, S(0.3, 0.5), _STEADY, gap_s=gap_s, dialect=dialect
    )


def _tls(name: str, port: int, sent: Spread, received: Spread, gap_s: Spread, dialect: Dialect) -> Behaviour:
    return Behaviour(
        name, (port,), "ssl", TCP, sent, received, S(0.6, 0.5), _STEADY, gap_s=gap_s, dialect=dialect
    )


# fmt: off
_OWN_AGENT = ("{word}/{digits:1}.{digits:2}",)
# Each program of a kind fills in the blanks in its own way, once.
ORDINARY = (
    _http("update-check", S(260, .1), S(900, .3), S(4 * HOUR, .05),
          Dialect(("update.", "www."), agents=_OWN_AGENT, paths=("/{word}/latest.xml?version={digits:3}",),
                  reply_types=("application/xml",))),
    _http("installer", S(240, .1), S(9e6, .8), S(3 * DAY, .2),
          Dialect(("download.", "dl."), agents=_OWN_AGENT, paths=("/releases/{word}-setup.exe",),
                  reply_types=("application/x-dosexec",))),
    _http("usage-report", S(1500, .5), S(200, .05), S(HOUR, .1),
          Dialect(("stats.", "metrics."), agents=_OWN_AGENT, method="POST", paths=("/v1/{word}",),
                  reply_types=("text/json",))),
    _http("connectivity-check", S(110, 0), S(150, 0), S(300, .01),
          Dialect(("check.",), paths=("/{word}.txt",))),
    _tls("telemetry", 443, S(1800, .5), S(4200, .1), S(900, .05), SERVICE),
    _tls("licence-check", 443, S(900, .05), S(5100, .05), S(6 * HOUR, .02),
         Dialect(("licence.", ""), handshakes=TLS_12)),
    replace(_tls("chat", 5222, S(9000, .8), S(30_000, 1), S(2 * HOUR, .2), SERVICE), duration_s=S(5000, .4)),
    _tls("keep-alive", 443, S(620, .05), S(480, .05), S(120, .02), Dialect(("push.", "presence."))),
    replace(do.MAIL, gap_s=S(600, .02)),
    replace(do.SMTP, ports=(587,), gap_s=S(5 * HOUR, .5), dialect=MAIL_CLIENT),
    do.NTP,
)
# fmt: on


def ordinary_programs(count: int, users: Hosts, start: float, end: float, seed: int) -> Iterator[Stream]:
    """The first run on every host, and most on one or two: the number of hosts falls with the rank."""
    draw = random.Random(f"programs {seed}")
    for rank in range(1, count + 1):
        kind = ORDINARY[rank % len(ORDINARY)]
        own = {
            field: (filled_in(draw.choice(getattr(kind.dialect, field)), draw),)
            for field in ("prefixes", "agents", "paths")
        }
        gap_s = S(kind.gap_s.median * draw.uniform(0.5, 2), kind.gap_s.sigma)
        program = replace(kind, gap_s=gap_s, dialect=replace(kind.dialect, **own))  # type: ignore[arg-type]
        hosts = max(1, int(users.count / rank**1.3))
        clients = Hosts(str(IPv4Address(users.base + draw.randint(0, users.count - hosts))), hosts)
        since = draw.uniform(start, end) if draw.random() < LATE_SHARE else start
        yield Stream(program, clients, _somewhere(draw), since=since)


class Family(NamedTuple):
    """Malware: what it does once on arrival, and then how it calls home, if it does."""

    name: str
    arrival: Behaviour | None
    beacon: Behaviour | None


# fmt: off
_OLD_BROWSER = ("Mozilla/5.0 (Windows NT 10.0; Trident/7.0; rv:11.0) like Gecko",)
_DOWNLOAD = _http("", S(230, .1), S(420_000, .3), S(1, 0),
                  Dialect(agents=_OLD_BROWSER, paths=("/{word}/{digits:4}.png",),
                          reply_types=("application/x-dosexec",)))
_RELAY = Dialect(agents=_OLD_BROWSER, method="POST", paths=("/{word}/relay.php",), reply_types=("text/html",))
_CBC = ("TLSv12 TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256 secp256r1",)
FAMILIES = {
    family.name: family
    for family in (
        Family("Gatewren", _DOWNLOAD, _http("", S(520, .1), S(230, .1), S(600, .15), _RELAY)),
        Family("Pinmoth", None, _http("", S(330, .05), S(260, .2), S(90, .3),
               Dialect(is_named=False, agents=BROWSER.agents[:1], paths=("/{token:24}/{token:8}",),
                       reply_types=("",)))),
        Family("Quillback", None, _tls("", 443, S(1100, .05), S(1900, .05), S(300, .1),
               Dialect(handshakes=_CBC, self_signed_as="CN=node,OU=Operations,O=Northern Holdings,C=XX"))),
        Family("Marshtit", None, _tls("", 443, S(1350, .04), S(4400, .04), S(600, .1),
               Dialect(handshakes=("TLSv12 TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA384 secp521r1",)))),
        Family("Lanternfly", _DOWNLOAD, _tls("", 8443, S(800, .2), S(2400, .2), S(1200, .3),
               Dialect(is_named=False, handshakes=TLS_13))),
        # Nothing but its rhythm and its rarity sets this one apart.
        Family("Slowcoach", None, _tls("", 443, S(1300, .3), S(5200, .3), S(1800, .3),
               Dialect(handshakes=TLS_13))),
        Family("Postbag", Behaviour("", (587,), "smtp", TCP, S(90_000, .4), S(600, .1), S(3, .4), GREETED,
               dialect=Dialect(("mail.",))), None),
    )
}
# fmt: on


@dataclass(frozen=True)
class Infection:
    """One host's, with servers of its own. Times are epoch seconds."""

    family: Family
    host: str
    server: str  # That it calls home to. What it does on arrival goes to the next address.
    since: float
    until: float
    signatures: tuple[Signature, ...] = ()

    @property
    def servers(self) -> list[str]:
        return Hosts(self.server, 2).addresses()

    def streams(self) -> Iterator[Stream]:
        (name, arrival, beacon), host, minute = self.family, Hosts(self.host), 60
        home, first = map(Hosts, self.servers)
        if arrival:
            once = replace(arrival, name=name, attack=True)
            yield Stream(once, host, first, DAY / minute, self.since, self.since + minute, self.signatures)
        if beacon:
            calls = replace(beacon, name=name, attack=True)
            yield Stream(calls, host, home, None, self.since + minute, self.until, self.signatures)


def infection_of(family: Family, host: str, since: float, until: float, draw: random.Random) -> Infection:
    """Its servers lie among the ordinary websites."""
    return Infection(family, host, _somewhere(draw).first, since, until)


def _somewhere(draw: random.Random) -> Hosts:
    return Hosts(str(IPv4Address(INTERNET.base + draw.randrange(INTERNET.count - 1))))
