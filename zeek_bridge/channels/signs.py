"""What analysts look for in a channel. Each sign adds to its score, or takes from it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np


class Sign(NamedTuple):
    name: str
    weight: float  # In log-odds. One that is common on a site counts for less there.
    words: str


SIGNS = (
    # From a request.
    Sign("unreferred", 1.0, "no page led to its requests"),
    Sign("post", 1.5, "it posts data, with no referrer"),
    Sign("script", 2.5, "it calls a server-side script directly"),
    Sign("no_agent", 1.5, "it sends no user agent"),
    Sign("address_host", 1.0, "its HTTP host is an address"),
    Sign("program", 1.0, "it fetched a program"),
    Sign("disguised", 2.5, "that program's URL hides what it is"),
    Sign("document", 1.0, "it fetched a kind of document that can carry code"),
    Sign("opaque", 1.0, "it fetched a large reply of no known type"),
    # From a handshake.
    Sign("no_server_name", 1.0, "its TLS handshake names no server"),
    Sign("self_signed", 3.0, "the certificate is self-signed"),
    Sign("fresh_certificate", 1.0, "the certificate is only days old"),
    # From its name.
    Sign("service_name", -2.0, "it goes to a named service within a domain, as vendors' software does"),
    Sign("random_name", 1.5, "the domain looks machine-made"),
    Sign("nameless", 0.5, "no look-up led to the address"),
    Sign("tunnel", 8.0, "it looks up many long, distinct names under one domain, as a DNS tunnel does"),
    Sign("failed_lookups", 7.0, "the host looked up many domains that do not exist"),
    # From its flows.
    Sign("unknown_protocol", 1.0, "it speaks a protocol that the sensor does not know"),
    Sign("mail_or_ftp", 3.5, "it talks mail or FTP straight to an outside server"),
    Sign("upload", 1.0, "it sends far more than it receives"),
    Sign("spray", 6.0, "the host tried many new addresses on this port at once, with no answer"),
    Sign("regular", 3.5, "it recurs at a steady interval"),
    Sign("persistent", 2.5, "it has kept that up for long"),
    Sign("long_lived", 1.5, "a connection stayed open for over an hour"),
    Sign("upkeep", -4.0, "it only keeps time or resolves names"),
    # From what the site has seen.
    Sign("new_network", 0.5, "nothing else here goes to its network"),
    Sign("rare_port", 1.5, "hardly anything else here uses its port"),
    Sign("rare_agent", 1.0, "its user agent goes to hardly any other destination"),
    Sign("rare_exchange", 0.5, "hardly any other destination gives such a reply to such a request"),
    Sign("rare_suffix", 1.0, "its domain ending is rare here"),
    Sign("shared", -2.0, "another host here uses the destination"),
    Sign("widespread", -1.5, "several hosts here use the destination"),
    Sign("established", -1.5, "the destination has been in use here for a while"),
    # From its host.
    Sign("new_host", -2.0, "the host itself is new, so everything that it does is"),
    # From the other judges.
    Sign("alerted", 3.0, "there has been an alert on the destination"),
    Sign("hit", 3.5, "that alert was on this very channel"),
    Sign("flagged", 2.0, "the flow model calls its flows attacks"),
)
WEIGHTS = np.array([sign.weight for sign in SIGNS])

# A set of signs is an integer with a bit for each. Kernels see this record as a constant.
Bits = NamedTuple("Bits", [(sign.name, int) for sign in SIGNS])  # type: ignore[misc]
BIT: Any = Bits(*(1 << place for place in range(len(SIGNS))))

# These say how a channel stands on a site, and not what its program does.
CIRCUMSTANCES = frozenset(
    {"new_network", "rare_port", "rare_agent", "rare_exchange", "rare_suffix"}
    | {"shared", "widespread", "established", "new_host", "alerted", "hit", "flagged"}
)
OF_NAME = BIT.service_name | BIT.random_name
# Plenty of harmless software has these habits. They make a lead, but count for little towards an incident.
HABITS = BIT.regular | BIT.persistent | BIT.long_lived | BIT.tunnel | BIT.failed_lookups


def signs_in(bits: int) -> list[Sign]:
    return [sign for place, sign in enumerate(SIGNS) if bits >> place & 1]


def weight_of(names: Iterable[str]) -> float:
    """Before any site has had its say."""
    present = set(names)
    return sum(sign.weight for sign in SIGNS if sign.name in present)
