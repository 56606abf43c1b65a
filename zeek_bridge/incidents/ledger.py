"""The fixed table of open incidents, and the kernel that decides, flow by flow, which are kept and sent.

Each decision rests only on the attack flows before it, so none depends on where batches were cut. Suricata's
alerts race with their flows, and therefore have no part in any of them.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from zeek_bridge.features.context import EPISODE_S
from zeek_bridge.features.keys import Keys, mix
from zeek_bridge.incidents.ranking import CRITICAL, DAY_S, FAIR_SAMPLES, HIGH, LOW, MEDIUM

SLOTS, WAYS = 1 << 16, 4
MAX_SIGNATURES = 4
# Of the fair samples, the latest take turns in a few places. So do flows to new ports, and to new hosts.
ROTATING_SAMPLES = 3
_FAIR, _NEW_PORT, _NEW_HOST = range(3)
PERSISTENT_SPELLS, INTENSE_FLOWS = 6, 100
ENOUGH_FLOWS, SURE = 3, 0.9  # An incident takes this many flows, or one with this much suspicion.
LARGE_FLOWS = 10  # Such incidents have room of their own, which a flood of single probes cannot fill.
# Once the day's budget is spent, each level may still send this share of it, less what its betters sent.
_RESERVE = (0.0, 0.3, 1.0, 1.0)

ENTRY = np.dtype(
    [
        ("key", np.uint64),  # Of the sensor and the originator.
        ("serial", np.int64),  # Tells this incident from the originator's others.
        ("last_seen", np.float64),
        ("first_seen", np.float64),
        ("log_time", np.float64),  # The clock at its latest flow, which no absurd timestamp moves.
        ("sent_at", np.float64),  # Negative until it has gone out.
        ("flows", np.int64),
        ("hosts", np.uint64),  # One of 64 bits for each responder,
        ("ports", np.uint64),  # and for each port.
        ("signatures", np.int64, MAX_SIGNATURES),  # Of Suricata's alerts on its flows; 0 where unused.
        ("opened_day", np.int32),
        ("spells", np.int32),  # Ten-minute periods in which it was active.
        ("samples", np.int32, 3),  # How many have been taken: fair ones, of new ports, and of new hosts.
        ("model_version", np.int32),
        ("level", np.uint8),
        ("local", np.bool_),
        ("served", np.bool_),  # A responder has sent it payload.
        ("sure", np.bool_),
        ("kept", np.bool_),
    ],
    align=True,
)
# What happened at one flow. `place` is its number among the incident's samples.
NOTE = np.dtype([("flow", np.int64), ("place", np.int32), ("send", np.bool_)], align=True)
NO_FLOW = -1  # The note holds the last state of an incident that has left the table.
# One day. Each level has two counts in `kept`, small incidents then large, and in `sent`, repeats then new.
TALLY = np.dtype([("day", np.int64), ("opened", np.int64), ("kept", np.int64, 8), ("sent", np.int64, 8)])


class Attacks(NamedTuple):
    """Flows with an attack verdict."""

    key: Keys
    responder: Keys
    port: NDArray[np.uint16]
    end: NDArray[np.float64]
    now: NDArray[np.float64]  # The clock at the flow's arrival.
    local: NDArray[np.bool_]
    served: NDArray[np.bool_]
    suspicion: NDArray[np.float32]


class Limits(NamedTuple):
    sent: int  # In a day.
    kept: int  # In a day, for each level and size.


@njit(inline="always")
def _find(table: np.ndarray, key: np.uint64) -> int:
    """The key's slot, or else the first of its set, with the bits inverted."""
    first = np.int64(key & np.uint64(SLOTS - WAYS))
    for slot in range(first, first + WAYS):
        if table[slot].key == key:
            return slot
    return ~first  # type: ignore[return-value]


@njit(inline="always")
def _weakest(table: np.ndarray, first: int, now: float) -> int:
    """A closed incident's slot, or else that of the least serious, so that a flood churns through one way."""
    weakest, least = first, np.inf
    for slot in range(first, first + WAYS):
        entry = table[slot]
        quiet_days = abs(now - entry.log_time) / DAY_S
        if entry.flows == 0 or quiet_days > 1:
            return slot
        worth = 8.0 * entry.kept + 2.0 * entry.level + (entry.flows > 1) - quiet_days
        if worth < least:
            weakest, least = slot, worth
    return weakest


@njit(inline="always")
def _open(entry: np.record, key: np.uint64, end: float) -> None:
    entry.key, entry.opened_day = key, np.int64(end // DAY_S)
    entry.serial = np.int64(mix(key, entry.opened_day))
    entry.first_seen = entry.last_seen = end
    entry.sent_at, entry.spells = -1, 1
    entry.flows = entry.hosts = entry.ports = 0
    entry.local = entry.served = entry.sure = entry.kept = False
    entry.signatures[:], entry.samples[:] = 0, 0


@njit(inline="always")
def _is_tentative(entry: np.record) -> bool:
    """Most false verdicts are lone and half-hearted, and a stranger's one failed connection looks just like
    a scan's first. Attacks seldom stop at two flows."""
    return entry.flows < ENOUGH_FLOWS and not (entry.sure and (entry.local or entry.served))


@njit(inline="always")
def _level(entry: np.record) -> int:
    if entry.local:
        return CRITICAL if entry.spells >= PERSISTENT_SPELLS or entry.flows >= INTENSE_FLOWS else HIGH
    return MEDIUM if entry.served and entry.spells >= PERSISTENT_SPELLS else LOW


@njit(inline="always")
def _spend(sent: NDArray[np.int64], level: int, new: bool, budget: int) -> bool:
    grade = 2 * level + new
    total = no_lower = 0
    for other in range(len(sent)):
        total += sent[other]
        no_lower += sent[other] * (other >= grade)
    granted = total < budget or no_lower < budget * _RESERVE[level]
    sent[grade] += granted
    return granted


@njit(inline="always")
def _next_place(taken: NDArray[np.int32], kind: int) -> int:
    number = taken[kind]
    taken[kind] += 1
    rotating = FAIR_SAMPLES + (kind - 1) * ROTATING_SAMPLES + number % ROTATING_SAMPLES
    return min(number, rotating) if kind == _FAIR else rotating


@njit(inline="always")
def _bit(key: np.uint64) -> np.uint64:
    return np.uint64(1) << (key & np.uint64(63))


@njit(cache=True, nogil=True, error_model="numpy")
def enter(
    table: np.ndarray,
    changed: NDArray[np.bool_],
    tallies: np.ndarray,
    attacks: Attacks,
    limits: Limits,
    model_version: int,
    notes: np.ndarray,
    states: np.ndarray,
) -> int:
    """Enters one day's flows. Fills `notes`, and `states` with their incidents as they then stood."""
    tally, count = tallies[0], 0
    for i in range(len(attacks.key)):
        key, end, now = attacks.key[i], attacks.end[i], attacks.now[i]
        slot = _find(table, key)
        known = slot >= 0
        slot = slot if known else _weakest(table, ~slot, now)
        entry = table[slot]
        follows = known and abs(end - entry.last_seen) <= DAY_S
        # A flow that the clock disbelieves counts towards an open incident, but neither ends nor extends it.
        stray = known and abs(end - now) > DAY_S and abs(now - entry.last_seen) <= DAY_S
        if follows:
            entry.spells += np.int64(end * (1 / EPISODE_S)) > np.int64(entry.last_seen * (1 / EPISODE_S))
            entry.first_seen, entry.last_seen = min(entry.first_seen, end), max(entry.last_seen, end)
        elif not stray:
            if changed[slot]:
                notes[count].flow, notes[count].send, states[count] = NO_FLOW, False, entry
                count += 1
            _open(entry, key, end)

        ports = entry.ports | _bit(mix(np.uint64(1), attacks.port[i]))
        hosts = entry.hosts | _bit(attacks.responder[i])
        novelty = _NEW_PORT if ports != entry.ports else _NEW_HOST if hosts != entry.hosts else _FAIR
        was_tentative = entry.flows == 0 or _is_tentative(entry)
        entry.ports, entry.hosts = ports, hosts
        entry.flows += 1
        entry.local |= attacks.local[i]
        entry.served |= attacks.served[i]
        entry.sure |= attacks.suspicion[i] >= SURE
        entry.level, entry.log_time, entry.model_version = _level(entry), now, model_version
        if _is_tentative(entry):
            continue
        tally.opened += was_tentative

        new = entry.sent_at < 0
        due = new or entry.last_seen >= entry.sent_at + DAY_S
        send = due and _spend(tally.sent, entry.level, new, limits.sent)
        shelf = 2 * entry.level + (entry.flows >= LARGE_FLOWS)
        admitted = not entry.kept and (send or tally.kept[shelf] < limits.kept)
        if send:
            entry.sent_at = entry.last_seen
        if admitted:
            entry.kept = True
            tally.kept[shelf] += 1
        changed[slot] = entry.kept

        fair = send or admitted or entry.flows & (entry.flows - 1) == 0
        if entry.kept and (fair or novelty != _FAIR):
            place = _next_place(entry.samples, _FAIR if fair else novelty)
            notes[count].flow, notes[count].place, notes[count].send, states[count] = i, place, send, entry
            count += 1
    return count


@njit(cache=True, nogil=True)
def mark_alerted(
    table: np.ndarray,
    changed: NDArray[np.bool_],
    keys: Keys,
    ends: NDArray[np.float64],
    signatures: NDArray[np.int64],
) -> None:
    for i, key in enumerate(keys):
        slot = _find(table, key)
        if slot < 0 or not table[slot].first_seen <= ends[i] <= table[slot].last_seen:
            continue
        known = table[slot].signatures
        for place in range(MAX_SIGNATURES):
            if known[place] == 0:
                known[place], changed[slot] = signatures[i], table[slot].kept
            if known[place] == signatures[i]:
                break
