"""Ready-made worlds: a story to tell, a load to time, a week to watch, and a year to learn from."""

import math
import random
from dataclasses import dataclass, replace
from typing import Any

from zeek_bridge.evaluation.traffic import behaviours as do
from zeek_bridge.evaluation.traffic.behaviours import Behaviour
from zeek_bridge.evaluation.traffic.hosts import INTERNET, Hosts
from zeek_bridge.evaluation.traffic.software import FAMILIES, Infection, infection_of, ordinary_programs
from zeek_bridge.evaluation.traffic.streams import DAY, HOUR, Signature, Stream
from zeek_bridge.evaluation.traffic.world import World

START = 1_740_960_000.0  # Monday 2025-03-03, 00:00 UTC.
CHUNK_ROWS = 250_000

RESOLVERS = Hosts("172.16.0.2", 2, skew=2)
SERVERS = Hosts("172.16.0.10", 8, skew=1.5)
MONITOR = Hosts("172.16.0.30")
EXPOSED = Hosts("172.16.1.1", 30)
WEBSITES = Hosts("198.18.0.1", 20_000, skew=5)
PROVIDERS = Hosts("192.0.2.1", 40, skew=2)
STRANGERS = Hosts("198.19.0.1", 60_000)  # Visitors, and the attackers among them.

TROJAN = "A Network Trojan was detected"
# fmt: off
NOISE = (
    Signature(2210044, "SURICATA STREAM Packet with invalid timestamp", "Generic Protocol Command Decode",
              rating=None, hostile=False, flow_share=0.002),
    Signature(9100001, "SIM INFO Cloud storage domain", "Misc activity",
              rating="Informational", hostile=False, flow_share=0.001),
    Signature(9100002, "SIM POLICY Outdated client", "Potential Corporate Privacy Violation",
              rating="Informational", hostile=False, flow_share=0.0005),
    Signature(9100003, "SIM MALWARE Loosely written rule", TROJAN, flow_share=0.0002),
)
# fmt: on


def _signature(number: int, attack: Behaviour, **reach: Any) -> Signature:
    if attack.sweeps:
        return Signature(9000000 + number, f"SIM SCAN {attack.name}", "Detection of a Network Scan", **reach)
    return Signature(9000000 + number, f"SIM MALWARE {attack.name}", TROJAN, **reach)


def _everyday(
    users: Hosts, flows_per_day: float, ipv6_share: float, *, details: bool = False
) -> list[Stream]:
    """With `details`, most of the look-ups are left for the world to add, before the connections."""
    websites, added_lookups = (INTERNET, 20) if details else (WEBSITES, 0)
    mix = (
        (30, do.WEB, users, websites),
        (6, do.PLAIN_WEB, users, websites),
        (6, do.QUIC, users, websites),
        (30 - added_lookups, do.DNS, users, RESOLVERS),
        (3, do.NTP, users, PROVIDERS),
        (3, do.MAIL, users, PROVIDERS),
        (5, do.FILE_SHARE, users, SERVERS),
        (2, do.UPDATES, users, PROVIDERS),
        (0.5, do.BACKUP, users, PROVIDERS),
        (0.7, do.ADMIN_SSH, users, EXPOSED),
        (4, do.TELEMETRY, users, PROVIDERS),
        (3, do.STALE_CLIENT, users, SERVERS),
        (1, do.SMTP, SERVERS, websites),
        (1.5, do.HEALTH_CHECK, MONITOR, SERVERS),
        (0.5, do.PING, MONITOR, SERVERS),
        (0.8, do.INVENTORY, MONITOR, EXPOSED),
        (2, do.WEB, STRANGERS, EXPOSED),
        (1, do.PLAIN_WEB, STRANGERS, EXPOSED),
    )
    unit = flows_per_day / (sum(weight for weight, *_ in mix) + added_lookups)
    return [
        Stream(
            behaviour,
            clients,
            servers,
            weight * unit,
            ipv6_share=ipv6_share,
            asks_for=websites if behaviour is do.DNS else None,
        )
        for weight, behaviour, clients, servers in mix
    ]


@dataclass(frozen=True)
class Story:
    """The demo's world, and its three infections by one family. Times are epoch seconds."""

    world: World
    earlier: Infection  # Brief, and over before anyone looks.
    first: Infection  # The only one that a signature will hit.
    second: Infection
    reviewed_at: float
    signature: Signature


def demo(seed: int = 0, start: float = START) -> Story:
    """Four days of a small office, in which an implant calls home over TLS from three hosts in turn."""
    users, end, family = Hosts("10.0.0.10", 25, skew=1.3), start + 4 * DAY, FAMILIES["Marshtit"]
    signature = Signature(
        9000100, f"SIM MALWARE {family.name} control server", TROJAN, since=start + 2.45 * DAY
    )
    earlier, first, second = (
        Infection(family, host, server, start + since * DAY, start + until * DAY, signatures)
        for host, server, since, until, signatures in (
            ("10.0.0.31", "192.0.2.200", 0.6, 0.69, ()),
            ("10.0.0.21", "203.0.113.66", 1.45, 2.7, (signature,)),
            ("10.0.0.28", "198.51.100.23", 3.4, 4, ()),
        )
    )
    streams = (
        *_everyday(users, 12_000, ipv6_share=0.1, details=True),
        *ordinary_programs(15, users, start, end, seed),
        *(stream for infection in (earlier, first, second) for stream in infection.streams()),
    )
    world = World(streams, start, end, seed, NOISE, step_s=DAY / 3, resolvers=RESOLVERS)
    return Story(world, earlier, first, second, start + 7 * DAY / 3, signature)


def busy(
    flows: int = 8_000_000,
    originators: int = 2_000_000,
    *,
    hours: float = 6,
    alerted: float = 0.01,
    ipv6_share: float = 0.05,
    long_histories: bool = False,
    details: bool = False,
    scan: int = 0,
    storm: int = 0,
    start: float = START,
    seed: int = 0,
) -> World:
    """A steady load of about `flows` flows, of which signatures hit the share `alerted`.

    Attacks are three times that share, where there is room. About `originators` hosts appear if there
    are three flows or more for each. On top of this come a `scan` of that many distinct addresses in the
    second quarter, and a `storm` of about that many alerts in the seventh tenth.
    A world that starts at another's `end` continues it, with the same hosts and attacks.
    With `details`, there is about one row of the dns, ssl, http and x509 logs for each flow.
    """
    span = hours * HOUR
    per_day = flows * DAY / span
    attacks = min(3 * alerted, (1 + alerted) / 2) or 0.03
    strangers = replace(STRANGERS, count=min(STRANGERS.count, max(1, originators // 50)))
    users = Hosts("10.0.0.1", max(1, originators - strangers.count), in_turn=True)
    infected = Hosts(users.first, max(1, users.count // 100, min(users.count, 12)))
    hostile = Hosts("203.0.113.1", 50)
    streams = [
        replace(
            stream,
            behaviour=replace(stream.behaviour, office_hours=False),
            clients=strangers if stream.clients == STRANGERS else stream.clients,
        )
        for stream in _everyday(users, per_day * (1 - attacks), ipv6_share, details=details)
    ]
    mix = (
        (do.SSH_GUESSING, strangers, EXPOSED),
        (do.SERVICE_SCAN, strangers, EXPOSED),
        (do.WEB_EXPLOIT, strangers, EXPOSED),
        (do.HTTP_BEACON, infected, hostile),
        (do.SMB_WORM, infected, Hosts(users.first, users.count)),
        (do.EXFILTRATION, infected, hostile),
    )
    for number, (attack, clients, servers) in enumerate(mix, 1):
        signatures = (_signature(number, attack, client_share=alerted / attacks),)
        rate = per_day * attacks / len(mix)
        streams.append(Stream(attack, clients, servers, rate, signatures=signatures, ipv6_share=ipv6_share))
    if scan:
        sweep = replace(do.SERVICE_SCAN, name="wide-scan", ports=(23,), burst=1)
        targets = Hosts("10.0.0.1", scan, in_turn=True)
        signatures = (_signature(20, sweep, limit_s=60),)
        since, until = start + span / 4, start + span / 2
        streams.append(
            Stream(sweep, Hosts("198.51.100.7"), targets, scan * DAY * 4 / span, since, until, signatures)
        )
    if storm:
        signatures = (_signature(21, do.FLOOD, repeats=10),)
        since, until = start + span * 0.6, start + span * 0.7
        streams.append(Stream(do.FLOOD, hostile, EXPOSED, storm * DAY / span, since, until, signatures))
    steps = math.ceil((flows + 4 * scan + 10 * storm) / CHUNK_ROWS)
    return World(
        tuple(streams),
        start,
        start + span,
        seed,
        NOISE,
        step_s=span / steps,
        stats_interval_s=8,
        long_histories=long_histories,
        resolvers=RESOLVERS if details else None,
    )


@dataclass(frozen=True)
class Site:
    world: World
    infections: list[Infection]


def week(hosts: int = 500, flows_per_day: int = 5_000_000, *, days: float = 7, seed: int = 0) -> Site:
    """An office with details, odd but harmless programs, and three infections of each family.

    A family's first infection draws alerts. The other two come later, with other servers, and draw none.
    """
    users, end = Hosts("10.0.0.10", hosts, skew=1.3), START + days * DAY
    draw, infections = random.Random(seed), []
    victims = iter(draw.sample(users.addresses(), 3 * len(FAMILIES)))
    for number, family in enumerate(FAMILIES.values(), 1):
        signature = Signature(9000100 + number, f"SIM MALWARE {family.name} check-in", TROJAN, limit_s=600)
        for earliest, latest, signatures in ((0.2, 0.4, (signature,)), (0.5, 0.7, ()), (0.7, 0.9, ())):
            since = START + draw.uniform(earliest, latest) * days * DAY
            infection = infection_of(family, next(victims), since, since + DAY / 2, draw)
            infections.append(replace(infection, signatures=signatures))
    streams = (
        *_everyday(users, flows_per_day, ipv6_share=0.1, details=True),
        *ordinary_programs(20 + hosts // 5, users, START, end, seed),
        *(stream for infection in infections for stream in infection.streams()),
    )
    step_s = min(DAY, DAY * CHUNK_ROWS / flows_per_day)
    return Site(World(streams, START, end, seed, NOISE, step_s, resolvers=RESOLVERS), infections)


def year(
    flows: int = 20_000_000,
    *,
    attack_share: float = 0.01,
    family_days: float = 180,
    coverage: float = 0.4,
    start: float = START,
    seed: int = 0,
) -> World:
    """365 days with a little over `flows` flows, drifting habits, new services and a new attack each month.

    A family lasts `family_days`. From its first day, its signature hits the share `coverage` of its
    attackers; every other signature is limited to one alert for each attacker in ten minutes.
    """
    end, month = start + 365 * DAY, 365 * DAY / 12
    users = Hosts("10.0.0.10", 400, skew=1.3)
    normal_per_day = flows * (1 - attack_share) / 365
    streams = [
        replace(stream, growth=(1.8, 1.2, 0.7)[number % 3] if stream.behaviour.sent.sigma else 1)
        for number, stream in enumerate(_everyday(users, normal_per_day, ipv6_share=0.1))
    ]
    newcomers = (
        (do.VIDEO_CALL, PROVIDERS),
        (do.MQTT, PROVIDERS),
        (do.DNS_OVER_TLS, PROVIDERS),
        (do.PEER_SYNC, users),
        (do.DATABASE, SERVERS),
    )
    for number, (service, servers) in enumerate(newcomers):
        streams.append(
            Stream(service, users, servers, normal_per_day / 100, start + (1.5 + 2 * number) * month)
        )

    inbound = (do.SSH_GUESSING, do.SERVICE_SCAN, do.WEB_EXPLOIT, do.RDP_GUESSING, do.PORT_SCAN)
    targets = {do.SMB_WORM.name: users, do.DNS_TUNNEL.name: RESOLVERS, do.SPAM.name: WEBSITES}
    families = (
        do.SSH_GUESSING, do.HTTP_BEACON, do.SERVICE_SCAN, do.DNS_TUNNEL, do.SMB_WORM, do.WEB_EXPLOIT,
        do.TLS_BEACON, do.RDP_GUESSING, do.EXFILTRATION, do.PORT_SCAN, do.SPAM, do.MINER,
    )  # fmt: skip
    births = [start + number * month for number in range(len(families))]
    rate = flows * attack_share / sum(min(family_days, (end - birth) / DAY) for birth in births)
    for number, (attack, birth) in enumerate(zip(families, births, strict=True)):
        if attack in inbound:
            clients, servers = Hosts(f"198.19.{number}.1", 200), EXPOSED
        else:
            clients = Hosts(f"10.0.0.{10 + 19 * number}", 20)
            servers = targets.get(attack.name, Hosts(f"203.0.113.{10 * number}", 6))
        signature = _signature(number + 1, attack, client_share=coverage, limit_s=600 * (number % 2))
        streams.append(Stream(attack, clients, servers, rate, birth, birth + family_days * DAY, (signature,)))
    days_per_step = min(max(CHUNK_ROWS * 365 // flows, 1), 7)
    return World(tuple(streams), start, end, seed, NOISE, step_s=days_per_step * DAY, warm_up_s=month)
