"""Small offices and sandbox runs with details, and infections to plant in them."""

from zeek_bridge.evaluation.traffic import DAY, HOUR, START, World, write_logs
from zeek_bridge.evaluation.traffic import behaviours as do
from zeek_bridge.evaluation.traffic.hosts import INTERNET, Hosts
from zeek_bridge.evaluation.traffic.software import FAMILIES, Infection
from zeek_bridge.evaluation.traffic.streams import Signature, Stream
from zeek_bridge.evaluation.traffic.worlds import RESOLVERS, TROJAN

SANDBOX_HOST, SANDBOX_SERVER = "192.168.56.7", "198.51.100.77"


def signature_of(family):
    return Signature(9000100 + list(FAMILIES).index(family), f"SIM MALWARE {family} check-in", TROJAN)


def infection(family, host, server, hour, hours=1.0, signatures=()):
    since = START + hour * HOUR
    return Infection(FAMILIES[family], host, server, since, since + hours * HOUR, signatures)


def office(*infections):
    users = Hosts("10.0.0.10", 12)
    streams = [Stream(behaviour, users, INTERNET, 4000) for behaviour in (do.WEB, do.PLAIN_WEB)]
    streams += [stream for each in infections for stream in each.streams()]
    return World(tuple(streams), START, START + DAY, resolvers=RESOLVERS)


def sandbox_run(folder, family="Gatewren", signatures=None):
    """A folder of logs, from long before the office's."""
    signatures = (signature_of(family),) if signatures is None else signatures
    run = infection(family, SANDBOX_HOST, SANDBOX_SERVER, -5000, signatures=signatures)
    write_logs(World(tuple(run.streams()), run.since, run.until, resolvers=RESOLVERS), folder)
    return folder
