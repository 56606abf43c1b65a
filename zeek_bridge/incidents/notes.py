"""Feeds the ledger's kernels, and reads their notes out as records."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.clock import stretches
from zeek_bridge.features.keys import Keys, text_keys
from zeek_bridge.features.observer import Observations
from zeek_bridge.features.table import INDEX
from zeek_bridge.incidents import ledger
from zeek_bridge.incidents.records import DAY_S, Flow, Totals, scan_pattern
from zeek_bridge.logs.schema import FLOWS
from zeek_bridge.model.verdicts import Scores
from zeek_bridge.state import State

# New hosts in a day, of each kind from outside, and local ones. The rest of a flood is only counted.
KEPT_PER_DAY, LOCAL_PER_DAY = 500, 10_000
MAX_MESSAGES = 10_000
_UNLIMITED = 2**62
_TALLIED_DAYS = 8  # The clock may return to a day that it has left.
_MAX_BYTES = 2**48  # Of one flow, so that no sum overflows.
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Note(NamedTuple):
    """A channel was listed or has grown. One without a flow has only totals, of a channel or of a host."""

    channel: int
    host: int
    at: float
    first_seen: float
    last_seen: float
    spells: int
    totals: Totals
    other_flows: int
    scan: str | None  # By all that the host has tried.
    local: bool
    served: bool
    got_further: bool
    detailed: bool
    flow: Flow | None = None
    suspicion: float = 0.0
    to_local: bool = False
    model_version: int = 0
    signatures: dict[int, str] = {}  # noqa: RUF012


class Noted(NamedTuple):
    """The kernel's notes on one batch, and for those that have one, their flows."""

    notes: np.ndarray
    flows: pl.DataFrame  # OBSERVED, and `model_version`.
    suspicion: NDArray[np.float32]
    to_local: NDArray[np.bool_]


class Ledger:
    def __init__(self) -> None:
        self._tables = ledger.Tables.empty()
        self._tallies: dict[int, np.ndarray] = {}
        self._messages: dict[int, str] = {}  # Of the signatures in the tables.

    def enter(
        self,
        flows: Observations,
        rows: NDArray[np.int64],
        scores: Scores,
        times: NDArray[np.float64],
        model_version: int,
        budget: int,
    ) -> Iterator[Noted]:
        """Takes the rows of one sensor's flows that have an attack verdict."""
        room = np.array([KEPT_PER_DAY] * 3 + [LOCAL_PER_DAY]).clip(min(budget or _UNLIMITED, _UNLIMITED))
        for start, stop in stretches(times[rows], DAY_S):
            part = rows[start:stop]
            notes = np.empty(ledger.NOTES_PER_FLOW * len(part), ledger.NOTE)
            tally = self._tally(int(times[part[0]] // DAY_S))
            count = ledger.enter(self._tables, tally, _attacks(flows, part, scores, times), room, notes)
            if count:
                notes = notes[:count].copy()
                noted = part[notes["row"][notes["row"] != ledger.NO_FLOW]]
                samples = flows.take(noted).hstack(
                    [pl.Series("model_version", np.full(len(noted), model_version))]
                )
                yield Noted(
                    notes, samples, scores.suspicion[noted], flows.features[noted, INDEX["local_resp"]] > 0
                )

    def mark_alerted(self, matches: pl.DataFrame) -> None:
        ends, ids = (matches[name].to_numpy(writable=True) for name in ("end", "signature_id"))
        ports = matches["resp_p"].cast(pl.UInt16).to_numpy()
        sensors, originators, responders = map(text_keys, matches["sensor", "orig_h", "resp_h"])
        hosts, channels, _ = _keys(sensors, originators, responders, ports)
        ledger.mark_alerted(self._tables, hosts, channels, ends, ids)
        distinct, firsts = np.unique(ids, return_index=True)
        for id, message in zip(distinct.tolist(), matches["signature"].gather(firsts), strict=True):
            self._messages.pop(id, None)
            self._messages[id] = (message or "")[:200]
        while len(self._messages) > MAX_MESSAGES:
            del self._messages[next(iter(self._messages))]

    def read(self, noted: Noted) -> Iterator[Note]:
        """With the alerts that have been marked by now."""
        notes, channels = noted.notes, self._tables.channels
        slots = ledger.slots_of(channels, notes["channel"].copy())
        signatures = (channels["signatures"][slots] * (slots >= 0)[:, None]).tolist()
        flows = zip(
            noted.flows[[*FLOWS, "end"]].to_dicts(),
            noted.suspicion.astype(np.float64).round(3).tolist(),
            noted.to_local.tolist(),
            noted.flows["model_version"].to_list(),
            strict=True,
        )
        for row, note, ids in zip(notes["row"].tolist(), _plain(notes), signatures, strict=True):
            of_flow = () if row == ledger.NO_FLOW else (*next(flows), self._named(ids))
            yield Note(*(note + of_flow))

    def changed(self) -> Iterator[tuple[int, dict[int, str]]]:
        """The key and the signatures of each listed entry that has changed since it was published."""
        for table in self._tables[:2]:
            slots = np.flatnonzero(table["changed"])
            slots = slots[table["listed"][slots]]
            signatures = map(self._named, table["signatures"][slots].tolist())
            yield from zip(table["key"][slots].tolist(), signatures, strict=True)

    def unnoted(self, keys: Sequence[int]) -> Iterator[Note]:
        """What these hosts and channels have had since their last notes."""
        notes = np.empty(2 * len(keys), ledger.NOTE)
        count = ledger.preview(self._tables, np.array(keys, np.uint64), notes)
        return (Note(*note) for note in _plain(notes[:count]))

    def days(self) -> list[dict[str, int]]:
        return [
            {"day": day * DAY_S, "opened": int(tally["opened"].sum()), "kept": int(tally["kept"].sum())}
            for day, tally in self._tallies.items()
        ]

    def not_kept(self, day: int) -> int:
        tally = self._tallies.get(day)
        return 0 if tally is None else max(0, int(tally["opened"].sum() - tally["kept"].sum()))

    def mark_published(self) -> None:
        for table in self._tables[:2]:
            table["changed"][np.flatnonzero(table["changed"])] = False  # Unused pages stay untouched.
        self._tallies = dict(list(self._tallies.items())[-_TALLIED_DAYS:])

    def saved(self) -> State:
        arrays = {"tallies": np.concatenate([np.empty(0, ledger.TALLY), *self._tallies.values()])}
        for name, table in self._tables._asdict().items():
            slots = np.flatnonzero(table["flows"] if table.dtype.names else table)
            arrays |= {f"{name}_slots": slots, name: table.view(f"V{table.itemsize}")[slots].view(np.uint8)}
        messages = pl.DataFrame(
            list(self._messages.items()), {"id": pl.Int64, "text": pl.String}, orient="row"
        )
        return {"tables": arrays, "messages": messages}

    def restore(self, state: State, /) -> None:
        self._messages = dict(state["messages"].iter_rows()) if "messages" in state else {}
        if arrays := state.get("tables"):
            for name, table in self._tables._asdict().items():
                table[arrays[f"{name}_slots"]] = arrays[name].view(table.dtype)
            self._tallies = {int(tally["day"][0]): tally.copy() for tally in arrays["tallies"].reshape(-1, 1)}

    def _named(self, ids: list[int]) -> dict[int, str]:
        return {id: self._messages.get(id, "") for id in ids if id}

    def _tally(self, day: int) -> np.ndarray:
        if day not in self._tallies:
            self._tables.largest_replies[:] /= 2  # Or one large reply would hide all later ones.
        tally = self._tallies[day] = self._tallies.pop(day, np.zeros(1, ledger.TALLY))
        tally["day"] = day
        return tally


def _plain(notes: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Each note's fields, up to its flow."""

    def columns(*names: str) -> list[list[Any]]:
        return [notes[name].tolist() for name in names]

    responders, ports = (np.bitwise_count(notes[name]).tolist() for name in ("responders", "ports"))
    return zip(
        *columns("channel", "host", "now", "first_seen", "last_seen", "spells"),
        map(Totals, *columns(*Totals._fields)),
        *columns("other_flows"),
        map(scan_pattern, responders, ports),
        *columns("local", "served", "got_further", "detailed"),
        strict=True,
    )


def _attacks(
    flows: Observations, rows: NDArray[np.int64], scores: Scores, times: NDArray[np.float64]
) -> ledger.Attacks:
    ports = flows.flows["resp_p"].to_numpy()[rows]
    sent, received = (sizes[rows].clip(0, _MAX_BYTES) for sizes in (flows.sent_bytes, flows.received_bytes))
    keys = _keys(text_keys(flows.flows["sensor"].head(1)), flows.orig[rows], flows.resp[rows], ports)
    local = flows.features[rows, INDEX["local_orig"]] > 0
    return ledger.Attacks(
        *keys, ports, flows.end[rows], times[rows], local, sent, received, scores.suspicion[rows]
    )


def _keys(
    sensors: Keys, originators: Keys, responders: Keys, ports: NDArray[np.uint16]
) -> tuple[Keys, Keys, Keys]:
    """Of the hosts, the channels and the responders."""
    hosts = originators + sensors * np.uint64(3)
    return hosts, (hosts + ports) * _ODD + responders, responders
