"""Flows and incidents in an analyst's words."""

from typing import Any

_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}


def destination(flow: dict[str, Any]) -> str:
    """Such as "203.0.113.7 443/tcp (ssl)"."""
    proto = _PROTOCOLS.get(flow["proto"])
    if proto == "icmp":
        port = f"icmp type {flow['orig_p']}"
    else:
        port = f"{flow['resp_p']}/{proto}" if proto else f"protocol {flow['proto']}"
    return f"{flow['resp_h']} {port}" + (f" ({flow['service'][:30]})" if flow["service"] else "")


def standing(incident: dict[str, Any]) -> str:
    if incident["label"]:
        return f"labelled {incident['label']}"
    if incident["allowed_by"]:
        return f"allowed by entry {incident['allowed_by']}"
    return "held" if incident["sent_at"] is None else "sent"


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
