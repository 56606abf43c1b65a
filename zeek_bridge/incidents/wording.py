"""Flows and incidents in an analyst's words."""

from typing import Any

from zeek_bridge.channels.findings import Alert, Channel, Finding, Likeness
from zeek_bridge.incidents.families import family_names, without_group
from zeek_bridge.incidents.records import CRITICAL, MEDIUM, Destination, Incident
from zeek_bridge.wording import span, utc

_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}


def destination(flow: dict[str, Any]) -> str:
    """Such as "203.0.113.7 443/tcp (ssl)"."""
    proto = _PROTOCOLS.get(flow["proto"])
    if proto == "icmp":
        port = f"icmp type {flow['orig_p']}"
    else:
        port = f"{flow['resp_p']}/{proto}" if proto else f"protocol {flow['proto']}"
    return f"{flow['resp_h']} {port}" + (f" ({flow['service'][:30]})" if flow["service"] else "")


def target(shown: Destination) -> str:
    """Such as "shop.example 443/tcp (ssl)", or the same with the address where no name is known."""
    return destination(shown.flow | {"resp_h": shortened(shown.name or shown.address, 45)})


def headline(incident: Incident) -> str:
    if not incident.local:
        if incident.got_further:
            return "Attack from outside that got further than others"
        return "Persistent attack from outside" if incident.level == MEDIUM else "Attack from outside"
    doing = "is scanning" if incident.scan and not incident.lead.finding else "may be infected"
    return f"Local host {doing}{' and stays active' * (incident.level == CRITICAL)}"


def resemblance(incident: Incident, shown: Destination | None = None) -> str | None:
    """Such as "like Alpha, which Suricata saw on 10.0.0.7 on 3 March". The best founded one is chosen."""
    told = []
    for each in [shown, *incident.ranked] if shown else incident.ranked:
        told += _own_alerts(each.signatures)
        for earlier in each.finding.alerts if each.finding else ():
            sighting = _sighting(earlier.signature_id, earlier.host, earlier.ts)
            told.append((earlier.signature, f"the server of {_called(earlier.signature)}, {sighting}"))
        if each.finding and (like := each.finding.like):
            told.append((like.signature, likeness(like)))
    told += _own_alerts(incident.other_signatures)
    return max(told, key=lambda pair: bool(family_names(pair[0])), default=("", None))[1]


def seen_by(incident: Incident) -> str:
    if not (signatures := incident.signatures):
        return "model only"
    return "a list also matched" if all(map(is_from_list, signatures)) else "Suricata also alerted"


def is_from_list(signature_id: int) -> bool:
    """Whether it stands for a hit of Zeek's intel framework or of a re-scan's list, and no rule."""
    return signature_id >= 1 << 32 or signature_id in (1_989_998, 1_989_999)


def likeness(like: Likeness) -> str:
    if like.signature_id < 0:
        return f"like what an analyst confirmed on {like.host} on {_day(like.seen_at)}"
    if like.host is None:
        return f"like {_called(like.signature)}, as taught from the capture {like.capture}"
    return f"like {_called(like.signature)}, {_sighting(like.signature_id, like.host, like.seen_at)}"


def side_by_side(finding: Finding) -> list[tuple[str, str, str]]:
    """Each kind of trait, with this channel's and the taught example's. Those that match come first."""
    ours, like = finding.channel.traits, finding.like
    if not like:
        return []
    rows = []
    for kind in dict.fromkeys([*like.shared, *ours, *like.traits]):
        here, taught = ours.get(kind, "-"), like.traits.get(kind, "-")
        rows.append((kind, here, "the same" if kind in like.shared or here == taught else taught))
    return rows


def looks_like(incident: Incident) -> str:
    """In a word or two, for a table."""
    likes = [each.finding.like.signature for each in incident.ranked if each.finding and each.finding.like]
    text = without_group(next(filter(None, [*incident.signatures.values(), *likes]), ""))
    return next(iter(incident.family), text if len(text) <= 30 else f"{text[:27]}...")[:40]


def alert(earlier: Alert) -> str:
    return f"{earlier.signature} ({earlier.signature_id}), on {earlier.host} at {utc(earlier.ts)}"


def request(channel: Channel) -> str | None:
    """Such as "POST shop.example/a.php", which no terminal takes for a link."""
    if not (http := channel.http):
        return None
    return (
        f"{http.get('http_method') or ''} {http.get('hostname') or ''}{http.get('url') or ''}".strip() or None
    )


def step(channel: Channel, then: float) -> str:
    """What a host did before a given time."""
    what = request(channel) or destination(channel.flow | {"resp_h": channel.name or channel.destination})
    reply = channel.http.get("http_content_type")
    got = f", and got {volume(channel.received_bytes)}" * bool(channel.received_bytes) + f" ({reply})" * bool(
        reply
    )
    return f"{span(max(0, then - channel.first_seen))} before: {what}{got}"


def standing(incident: Incident) -> str:
    if incident.label == "normal" and not incident.covered:
        return "labelled normal in part"
    if incident.label:
        return f"labelled {incident.label}"
    if incident.covered:
        return f"allowed by entry {incident.allowed_by}" if incident.allowed_by else "covered by a label"
    if incident.by_rescan:
        return "found by a re-scan"
    return "not sent" if incident.sent_at is None else "sent"


def shortened(text: str, length: int) -> str:
    """Keeps both ends, since a name's owner shows at its end."""
    half = (length - 3) // 2
    return text if len(text) <= length else f"{text[:half]}...{text[-half:]}"


def volume(count_bytes: int) -> str:
    size, unit = next(
        (each for each in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count_bytes >= each[0]), (0, "B")
    )
    return f"{count_bytes / size:,.1f} {unit}" if size else f"{count_bytes} B"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def amount(value: float, unit: str) -> str:
    """To the precision that features are held in."""
    if unit in ("port", "type"):
        return f"{value:.0f}"
    if unit == "ms" and value >= 1000:
        value, unit = value / 1000, "s"
    number = f"{float(f'{value:.3g}'):,.0f}" if value >= 10 else f"{round(value, 1):g}"
    if unit == "%":
        return f"{number}%"
    return (
        f"{number} {unit.removesuffix('s') if number == '1' and len(unit) > 2 and '/' not in unit else unit}"
    )


def _called(message: str) -> str:
    return "/".join(family_names(message)) or f'"{message}"'


def _own_alerts(signatures: dict[int, str]) -> list[tuple[str, str]]:
    return [
        (text, f"{_called(text)}, {_sighting(id, 'this host')}") for id, text in signatures.items() if text
    ]


def _sighting(signature_id: int, host: str, at: float | None = None) -> str:
    witness = "a list of indicators matched" if is_from_list(signature_id) else "Suricata saw"
    return f"which {witness} on {host}" + ("" if at is None else f" on {_day(at)}")


def _day(at: float) -> str:
    return utc(at, "%-d %B")
