"""Watches one sensor's channels: details, flows and alerts in; findings and labelled channels out."""

import math
from collections import deque
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge import plain
from zeek_bridge.channels import descriptions
from zeek_bridge.channels.descriptions import Labelled
from zeek_bridge.channels.findings import Alert, Channel, Finding
from zeek_bridge.channels.following import UNJOINED, Flows, Progress, follow
from zeek_bridge.channels.judging import NOTE, Notes, as_judge
from zeek_bridge.channels.memory import MAX_SIGNATURES, Memory, take
from zeek_bridge.channels.names import networks_of
from zeek_bridge.channels.parameters import DEFAULTS, Parameters
from zeek_bridge.channels.records import RECORD, IsLocal, RecordMaker, Records
from zeek_bridge.channels.rows import Rows
from zeek_bridge.channels.signs import BIT
from zeek_bridge.features import table
from zeek_bridge.features.keys import maybe_among, number_distinct, repeats, text_keys
from zeek_bridge.features.observer import OBSERVED, Observations, rows_of
from zeek_bridge.logs.schema import Details
from zeek_bridge.model.lessons import Lessons
from zeek_bridge.model.verdicts import ATTACK
from zeek_bridge.model.version import Model
from zeek_bridge.state import State, restore_all, save_all

MAX_AHEAD = 500_000  # Records stamped later than any flow yet. Past this, the earliest are followed at once.
MAX_NOTES = 1024  # Between two pauses of the kernel.
MAX_REMEMBERED = 4096  # Signatures, alerted destinations, and hosts with odd channels.
MAX_ALERTS = 4  # For one destination.
BEFORE_S, MAX_BEFORE = 1800, 3
TELLING_LIKENESS = 0.7  # Less than this is not worth naming a lesson for.

_ROW_FIELDS = {"conn": "flow", "dns": "lookup", "ssl": "handshake", "http": "request"}
_LOCAL_ORIG, _LOCAL_RESP, _DNS = (table.INDEX[name] for name in ("local_orig", "local_resp", "dns"))
_NO_LESSONS = Lessons()

K = TypeVar("K")
V = TypeVar("V")


@cache
def _no_flows() -> Observations:
    """Not a constant, since making it starts polars' threads, after which a process cannot fork."""
    return Observations.of(OBSERVED.to_frame())


class _Hits(NamedTuple):
    rows: NDArray[np.int64]  # For each flow, its row of `signatures`.
    signatures: NDArray[np.int64]  # Of the alerts on one flow, and then zeros. The first row has none.

    @classmethod
    def none(cls, flows: int) -> "_Hits":
        return cls(np.zeros(flows, np.int64), np.zeros((1, MAX_SIGNATURES), np.int64))


@dataclass
class Judged:
    """What has been decided since it was last taken. A channel may come more than once."""

    attacks: list[Finding] = field(default_factory=list)
    leads: list[Finding] = field(default_factory=list)  # Odd, but short of the threshold.
    labelled: list[Labelled] = field(default_factory=list)


class ChannelWatch:
    """Give it a batch's details before its flows. Its time is that of the flows."""

    def __init__(self, is_local: IsLocal, parameters: Parameters = DEFAULTS) -> None:
        self._parameters = parameters
        self._memory = Memory.empty()
        self._rows = {log: Rows() for log in _ROW_FIELDS}
        self._maker = RecordMaker(self._rows, is_local)
        self._ahead = Records.none()
        self._signatures: dict[int, str] = {}
        self._alerts: dict[str, list[Alert]] = {}  # By destination.
        self._recent: dict[str, deque[Channel]] = {}  # Each host's latest odd channels.
        self._judged = Judged()
        self.use(None, 0.5)

    def use(self, model: Model | None, sensitivity: float) -> None:
        """Judges with these from now on."""
        self._lessons, self._version = (model.lessons, model.version) if model else (_NO_LESSONS, 0)
        self._judge = as_judge(self._lessons, self._parameters, sensitivity)

    def add_details(self, details: Details) -> None:
        if not details:
            return
        self._ahead = self._maker.records(self._ahead, details, self._memory)
        if len(self._ahead.order) > MAX_AHEAD:
            until = self._ahead.column("ts")[-MAX_AHEAD]
            self._follow(_no_flows(), np.empty(0), np.empty(0, np.uint8), until=until)

    def add_flows(
        self,
        flows: Observations,
        times: NDArray[np.float64],
        verdicts: NDArray[np.uint8],
        matches: pl.DataFrame,
    ) -> NDArray[np.uint8]:
        """Takes the clock at each flow's arrival, the flow model's verdicts, and the MATCHES among them.

        Returns the verdict on each flow's channel as it stood then, or else UNJOINED.
        """
        return self._follow(flows, times, verdicts, self._hits_on(flows, matches), until=times[-1])

    def add_alerts(self, matches: pl.DataFrame) -> None:
        """Takes the MATCHES of flows that were added before."""
        if len(matches):
            flows, now = Observations.of(matches), self._memory.site["now"][0]
            times, verdicts = np.full(len(flows), now), np.zeros(len(flows), np.uint8)
            self._follow(flows, times, verdicts, self._hits_on(flows, matches), until=now, again=True)

    def settle(self) -> None:
        """At the end of the logs: follows the hour after the last flow, and judges all that waits."""
        site, ahead = self._memory.site, self._ahead.column("ts")
        now = site["now"][0] or (ahead[len(ahead) // 2] if len(ahead) else 0.0)
        latest = ahead[ahead < now + self._parameters.recheck_s].max(initial=now)
        self._follow(
            _no_flows(), np.empty(0), np.empty(0, np.uint8), until=latest + 2 * self._parameters.settle_s
        )
        site["now"] = latest

    def limit(self, slots: int) -> None:
        """Shrinks the tables, for a process with many sensors."""
        if slots < len(self._memory.traits) - 1:
            saved, self._memory = self._memory.saved(), Memory.empty(slots)
            self._memory.restore(saved)

    def take_judged(self) -> Judged:
        taken, self._judged = self._judged, Judged()
        return taken

    def ordinary_signs(self) -> list[int]:
        """The signs of the latest channels to destinations that have drawn no alert."""
        site = self._memory.site[0]
        return list(site["sample"][: site["sampled"]].tolist())

    def saved(self) -> State:
        return save_all({"memory": self._memory, **self._rows}) | {
            "ahead": {"records": take(*self._ahead)},
            "certificates": self._maker.certificates,
            "signatures": list(self._signatures.items()),
            "alerts": plain.to_json(list(self._alerts.items())),
        }

    def restore(self, state: State, /) -> None:
        restore_all({"memory": self._memory, **self._rows}, state)
        if (ahead := state.get("ahead", {}).get("records")) is not None and ahead.dtype == RECORD:
            self._ahead = Records(ahead.view(RECORD), np.arange(len(ahead)))
        self._maker.certificates = state.get("certificates", self._maker.certificates)
        self._signatures = dict(state["signatures"])
        self._alerts = dict(plain.from_json(state["alerts"], list[tuple[str, list[Alert]]]))

    def _hits_on(self, flows: Observations, matches: pl.DataFrame) -> _Hits:
        hits = _Hits.none(len(flows))
        if matches.is_empty():
            return hits
        ids, hit = matches["signature_id"].to_numpy(), text_keys(matches["uid"])
        for row in np.unique(ids, return_index=True)[1].tolist():
            _remember(self._signatures, int(ids[row]), matches.item(row, "signature"))
        distinct = number_distinct(hit + ids.astype(np.uint64))[1]
        ids, hit, uids = ids[distinct], hit[distinct], text_keys(flows.flows["uid"])
        rows = maybe_among(uids, hit)
        numbers, firsts = number_distinct(np.concatenate([hit, uids[rows]]))
        signatures = np.zeros((len(firsts) + 1, MAX_SIGNATURES), np.int64)
        signatures[numbers[: len(hit)] + 1, repeats(hit).clip(max=MAX_SIGNATURES - 1)] = ids
        hits.rows[rows] = numbers[len(hit) :] + 1
        return hits._replace(signatures=signatures)

    def _follow(
        self,
        flows: Observations,
        times: NDArray[np.float64],
        verdicts: NDArray[np.uint8],
        hits: _Hits | None = None,
        *,
        until: float,
        again: bool = False,
    ) -> NDArray[np.uint8]:
        hits = hits or _Hits.none(len(flows))
        rows = self._rows_to_follow(flows, hits)
        followed = _as_arrays(flows, rows, times, verdicts, hits, again)
        entries, conn = np.empty(MAX_NOTES, NOTE), self._rows["conn"]
        done = Progress(0, 0, conn.next_number)
        while True:
            notes, first = Notes(entries, entries["channel"], np.zeros(1, np.int64)), done.flows
            done = follow(self._memory, self._judge, notes, followed, self._ahead, done, float(until))
            if len(shown := rows[first : done.flows][followed.shown[first : done.flows]]):
                conn.add(rows_of(flows.flows, shown))
            for note in entries[: notes.filled[0]]:
                self._tell(note)
            if notes.filled[0] < MAX_NOTES:
                break
        self._ahead = self._ahead._replace(order=self._ahead.order[done.records :])
        for log, name in _ROW_FIELDS.items():
            # A channel may yet take the row of a record that is still ahead, or of an address's look-up.
            answered = [self._memory.addresses["lookup"]] if log == "dns" else []
            waiting = [self._ahead.entries["row"]] if log != "conn" else []
            self._rows[log].trim(self._memory.channels[name], *waiting, *answered)
        of_channels = np.full(len(flows), UNJOINED, np.uint8)
        of_channels[rows] = followed.verdicts
        return of_channels

    def _rows_to_follow(self, flows: Observations, hits: _Hits) -> NDArray[np.int64]:
        """Flows within the site matter only if they may go through a proxy, or carry an alert on a name."""
        from_local, to_local = (flows.features[:, column] > 0 for column in (_LOCAL_ORIG, _LOCAL_RESP))
        if self._maker.has_seen_proxy or self._memory.site["has_proxy"][0]:
            return np.flatnonzero(from_local)
        return np.flatnonzero(from_local & (~to_local | (hits.rows > 0)))

    def _note_alert(self, destination: str, alert: Alert) -> None:
        """Keeps the first of each signature on each host, for the latest few of those."""
        known = self._alerts.get(destination, [])
        if all((each.signature_id, each.host) != (alert.signature_id, alert.host) for each in known):
            known = [*known, alert][-MAX_ALERTS:]
        _remember(self._alerts, destination, known)

    def _alerts_on(self, channel: Channel, signatures: list[int]) -> list[Alert]:
        """Those on its destination, and then any of the channel's own that they lack."""
        alerts = self._alerts.get(channel.destination, [])
        own = {each.signature_id: each.ts for each in alerts if each.host == channel.host}
        at = max(own.values(), default=channel.first_seen)
        return alerts + [
            Alert(signature_id=id, signature=self._signatures.get(id, ""), ts=at, host=channel.host)
            for id in signatures
            if id and id not in own
        ]

    def _tell(self, note: np.void) -> None:
        entry = note["channel"]
        if not (channel := descriptions.channel_of(note, self._rows)):
            return
        if note["is_lesson"]:
            id, signature = int(entry["signature"]), self._signatures.get(int(entry["signature"]), "")
            at = max(float(note["alerted_at"]), channel.first_seen)  # An evicted destination has no time.
            self._judged.labelled.append(
                Labelled(channel, id, signature, bool(entry["is_alerted"]), bool(note["is_credible"]), at)
            )
            if entry["is_alerted"]:
                alert = Alert(signature_id=id, signature=signature, ts=at, host=channel.host)
                self._note_alert(channel.destination, alert)
        is_flagged = bool(entry["signs"] & BIT.flagged and not entry["records"])  # The flow model reports it.
        if not note["is_shown"]:
            return
        like = None
        if note["likeness"] >= TELLING_LIKENESS:
            like = descriptions.likeness_of(note, channel, self._lessons.examples[note["lesson"]])
        recent = self._recent.get(channel.host, deque(maxlen=4 * MAX_BEFORE))
        earlier = {
            other.destination: other
            for other in recent
            if 0 < channel.first_seen - other.first_seen < BEFORE_S
            and other.destination != channel.destination
        }
        recent.append(channel)
        _remember(self._recent, channel.host, recent)
        suspicion = 1 / (1 + math.exp((note["threshold"] - note["lead_score"]) / 2))
        finding = Finding(
            channel=channel,
            at=float(note["at"]),
            suspicion=max(suspicion, 0.5 * is_flagged),
            model_version=self._version,
            reasons=descriptions.reasons_of(note, channel, like),
            like=like,
            alerts=self._alerts_on(channel, entry["signatures"].tolist()),
            before=list(earlier.values())[-MAX_BEFORE:],
        )
        (self._judged.attacks if entry["verdict"] == ATTACK or is_flagged else self._judged.leads).append(
            finding
        )


def _remember(latest: dict[K, V], key: K, value: V) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > MAX_REMEMBERED:
        del latest[next(iter(latest))]


def _as_arrays(
    flows: Observations,
    rows: NDArray[np.int64],
    times: NDArray[np.float64],
    verdicts: NDArray[np.uint8],
    hits: _Hits,
    again: bool,
) -> Flows:
    frame = flows.flows
    return Flows(
        now=times[rows],
        start=frame["ts"].to_numpy()[rows],
        end=flows.end[rows],
        host=flows.orig[rows],
        address=flows.resp[rows],
        network=networks_of(rows_of(frame[["resp_h"]], rows).to_series()),
        host_port=frame["orig_p"].to_numpy()[rows],
        port=frame["resp_p"].to_numpy()[rows],
        sent=flows.sent_bytes[rows],
        received=flows.received_bytes[rows],
        features=np.ascontiguousarray(flows.features).view(table.RECORD).ravel(),
        rows=rows,
        hit=hits.rows[rows],
        signatures=hits.signatures,
        verdicts=verdicts[rows],
        shown=np.zeros(len(rows), np.bool_),
        are_repeats=again,
    )
