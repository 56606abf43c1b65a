"""What is told of a channel once it matters. These records are plain data, and import nothing heavy."""

from dataclasses import dataclass, field
from typing import Any, Self

from zeek_bridge import plain


@dataclass(frozen=True, kw_only=True)
class Channel:
    """One host's flows to one destination and port. Its texts come from the logs, and so are hostile."""

    sensor: str = ""
    host: str
    destination: str  # The registered domain where a name is known, or else the address.
    port: int
    name: str | None = None  # In full, as it was looked up or requested.
    flow: dict[str, Any]  # Its first flow, in the columns of FLOWS and `end`. An open one has no sizes yet.
    first_seen: float
    last_seen: float
    flows: int = 1
    sent_bytes: int = 0
    received_bytes: int = 0
    interval_s: float | None = None  # Between its flows, if they are regular.
    other_hosts: int = 0  # That use this destination, at least.
    destination_since: float | None = None  # When any host here first used it.
    dns: dict[str, Any] = field(default_factory=dict)  # These three have EVE's own field names.
    tls: dict[str, Any] = field(default_factory=dict)
    http: dict[str, Any] = field(default_factory=dict)
    traits: dict[str, str] = field(default_factory=dict)  # By kind, such as {"URL shape": "POST /a/9.php"}.
    keys: dict[str, int] = field(default_factory=dict)  # By which those traits are compared.
    signs: list[str] = field(default_factory=list)  # Names from `signs.SIGNS`.


@dataclass(frozen=True, kw_only=True)
class Likeness:
    """The taught channel that another one resembles."""

    signature_id: int  # Negative for an analyst's label.
    signature: str
    seen_at: float
    host: str | None = None  # None if it was taught from a capture,
    capture: str | None = None  # which this names.
    destination: str | None = None
    traits: dict[str, str] = field(default_factory=dict)  # All of its own,
    shared: list[str] = field(default_factory=list)  # and the kinds that match, the rarest here first.


@dataclass(frozen=True, kw_only=True)
class Alert:
    signature_id: int
    signature: str
    ts: float
    host: str


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A channel with its judgement. It may be told again, with later totals, as the channel goes on."""

    channel: Channel
    at: float  # The log time of the judgement.
    suspicion: float  # From 0 to 1.
    model_version: int = 0
    reasons: list[str] = field(default_factory=list)  # In an analyst's words, the weightiest first.
    like: Likeness | None = None
    alerts: list[Alert] = field(default_factory=list)  # On this destination, for any host.
    before: list[Channel] = field(default_factory=list)  # The host's unusual channels just before it.

    def as_json(self) -> dict[str, Any]:
        return dict(plain.to_json(self))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return plain.from_json(stored, cls)
